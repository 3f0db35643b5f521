"""Dask arrays, Dask data frames and shard files as ordered, lazy partitions."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed

from bfr_gpu.reading import check_weights
from bfr_gpu.sources import Source, is_read_once, open_source
from bfr_gpu.sources.paths import is_paths
from bfr_gpu.sources.shards import ShardedSource


@dataclass(frozen=True)
class Partitions:
    parts: Sequence[Delayed]  # each becomes something that `open_source` takes
    sizes: Sequence[int] | None  # rows in each, if all are known
    like: Any  # an empty array of the kind that a worker returns: NumPy's, or the device's
    are_files: bool = False


def is_frame(X: Any) -> bool:
    return isinstance(X, getattr(sys.modules.get("dask.dataframe"), "DataFrame", ()))


def is_partitioned(X: Any) -> bool:
    """Whether workers can read `X`. Anything else is read by this process."""
    if isinstance(X, da.Array) or is_frame(X):
        return True
    is_files = bool(X.paths) if isinstance(X, Source) else is_paths(X)
    return is_files and not is_read_once(X)


def outline(X: Any) -> Source:
    """A source with the columns of `X`, which are chosen here once for every partition."""
    if isinstance(X, da.Array):
        if X.ndim != 2 or np.isnan(X.shape[1]):
            raise ValueError(
                f"X has shape {X.shape}; give a 2-D array of rows by columns. If the number of "
                "columns is unknown, call compute_chunk_sizes first."
            )
        return open_source(np.empty((0, X.shape[1]), X.dtype))
    if not is_frame(X):
        return open_source(X)
    if not any(dtype == np.dtype(object) for dtype in X.dtypes):
        return open_source(X._meta)
    # Only its values tell whether a column of objects holds numbers, vectors or text.
    heads = (part.head(1000) for part in X.partitions)
    return open_source(next((head for head in heads if len(head)), X._meta))


def split(X: Any, source: Source) -> Partitions:
    """`source` is the outline of `X`, with the columns to use."""
    if isinstance(X, da.Array):
        parts = list(X.rechunk({1: -1}).to_delayed()[:, 0])
        return Partitions(parts, None if np.isnan(X.shape[0]) else X.chunks[0], X._meta)
    if is_frame(X):
        return Partitions(X.to_delayed(), None, np.empty(0))
    if not isinstance(source, ShardedSource):
        raise TypeError(f"Workers cannot share a {type(source).__name__}. Use open_source.")
    names, shards = source._names, source._shards
    parts = [task(ShardedSource, [shard], names)() for shard in shards]
    sizes = None if source.n_rows is None else [shard.header.n_rows or 0 for shard in shards]
    return Partitions(parts, sizes, np.empty(0), are_files=True)


def split_weights(sample_weight: Any, partitions: Partitions) -> Sequence[Any]:
    """For each partition None, a number or its lazy weights."""
    count, sizes = len(partitions.parts), partitions.sizes
    if not dask.is_dask_collection(sample_weight):
        if sample_weight is None or np.ndim(sample_weight) == 0:
            return [sample_weight] * count
        if sizes is not None:
            sample_weight = da.from_array(check_weights(sample_weight, sum(sizes)), (tuple(sizes),))
    elif isinstance(sample_weight, da.Array) and sizes and sample_weight.shape == (sum(sizes),):
        sample_weight = sample_weight.rechunk((tuple(sizes),))
    if getattr(sample_weight, "npartitions", None) != count or sample_weight.ndim != 1:
        raise ValueError(
            f"sample_weight cannot be lined up with the {count} partitions of X. Give a 1-D Dask "
            "array or series with the same partitions."
        )
    return list(sample_weight.to_delayed())


def task(function: Any, *fixed: Any) -> Any:
    """A delayed function whose `fixed` arguments Dask neither searches nor hashes."""
    return dask.delayed(partial(function, *fixed), pure=False)
