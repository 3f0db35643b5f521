"""From whatever the user has to a `Source`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bfr_gpu.sources.arrays import ArraySource
from bfr_gpu.sources.base import Source
from bfr_gpu.sources.device import DeviceSource, is_on_device
from bfr_gpu.sources.files import File, Pipe
from bfr_gpu.sources.formats import open_shard
from bfr_gpu.sources.matrices import MatrixShard
from bfr_gpu.sources.objects import StreamShard, as_shard, as_shard_or_array, is_stream, peek
from bfr_gpu.sources.options import FormatOptions, Names, as_names
from bfr_gpu.sources.paths import find_files, given_paths, is_paths, is_pipe
from bfr_gpu.sources.shards import Shard, ShardedSource

_NO_OPTIONS = FormatOptions()


def open_source(
    X: Any,
    columns: Names = None,
    exclude: Names = None,
    keep: Names = None,
    *,
    delimiter: str | None = None,
    decimal: str | None = None,
    thousands: str | None = None,
    header: bool | None = None,
    skip_rows: int | None = None,
    encoding: str | None = None,
    na_values: str | Sequence[str] | None = None,
    dataset: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Source:
    """Open an input for reading in loads.

    Parameters
    ----------
    X
        An array, a sparse matrix or a data frame; a list or an iterator of those; a path, folder,
        glob or fsspec URL, or a list of them; or "-" for standard input.
    columns
        The features, in order. By default the numeric and vector columns that are neither kept
        nor a row index. Columns without names go by their positions, from 0.
    exclude
        Columns that are not features.
    keep
        Columns to pass through to the labels, unchanged.
    delimiter
        What separates the cells of a text file. " " stands for any run of spaces and tabs.
    decimal, thousands
        The marks inside the numbers of a text file.
    header
        Whether a text file's table starts with a row of names.
    skip_rows
        The number of lines above a text file's table.
    encoding
        Of a text file; UTF-8 by default.
    na_values
        Further spellings of a missing cell in a text file.
    dataset
        The array to read from an HDF5 file or a Zarr group that holds several.
    storage_options
        Passed to the fsspec file system of a URL.
    """
    options = FormatOptions(
        delimiter="\t" if delimiter == "\\t" else delimiter,
        decimal=decimal,
        thousands=thousands,
        header=header,
        skip_rows=skip_rows,
        encoding=encoding or "utf-8",
        na_values=as_names(na_values),
        dataset=dataset,
        storage_options=storage_options,
    )
    choice = (None if columns is None else as_names(columns), as_names(exclude), as_names(keep))
    if is_paths(X):
        shards, notes = _open_files(X, options)
        # Storage options may hold secrets, and fingerprints are saved.
        return ShardedSource(shards, *choice, notes, repr(replace(options, storage_options=None)))
    if options != _NO_OPTIONS:
        raise ValueError(f"Format options apply to files, but the input is a {type(X).__name__}.")
    opened = X if isinstance(X, Source) else _open_object(X)
    if isinstance(opened, list):
        return ShardedSource(opened, *choice)
    if choice == (None, (), ()):
        return ArraySource(opened) if isinstance(opened, np.ndarray) else opened
    if isinstance(opened, np.ndarray):
        return ShardedSource([MatrixShard(opened)], *choice)
    raise ValueError(
        "columns, exclude and keep apply neither to device arrays, which you can slice, nor to "
        "an opened source, which takes them when it is opened."
    )


def is_read_once(X: Any) -> bool:
    """Whether reading `X` uses it up. Nothing is read to find out."""
    if isinstance(X, Source):
        return not X.rereadable
    return any(map(is_pipe, given_paths(X))) if is_paths(X) else is_stream(X)


def _open_files(X: Any, options: FormatOptions) -> tuple[list[Shard], list[str]]:
    paths, ignored = find_files(X, options.storage_options)
    shards: list[Shard] = [
        open_shard((Pipe if is_pipe(path) else File)(path, options)) for path in paths
    ]
    more = f" and {len(ignored) - 3} more" if len(ignored) > 3 else ""
    notes = [f"Not read, for lack of a data suffix: {', '.join(ignored[:3])}{more}."]
    return shards, notes if ignored else []


def _open_object(X: Any) -> Source | np.ndarray | list[Shard]:
    if is_stream(X):
        first, chunks = peek(X)
        return DeviceSource(first, chunks) if is_on_device(first) else [StreamShard(first, chunks)]
    if isinstance(X, list | tuple) and X and len(getattr(X[0], "shape", ())) == 2:
        return DeviceSource(X[0], X) if is_on_device(X[0]) else _open_chunks(X)
    if is_on_device(X):
        return DeviceSource(X, [X])
    opened = as_shard_or_array(X)
    return [opened] if isinstance(opened, Shard) else opened


def _open_chunks(chunks: Sequence[Any]) -> list[Shard]:
    shards = [as_shard(chunk) for chunk in chunks]
    for i, shard in enumerate(shards):
        shard.name = f"Chunk {i}"
    return shards
