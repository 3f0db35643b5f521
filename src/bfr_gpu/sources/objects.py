"""Python objects as shards: one array or frame, or an iterator of them."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from bfr_gpu.sources.batching import Blocks
from bfr_gpu.sources.columns import Header, Layout, check_header
from bfr_gpu.sources.device import is_on_device
from bfr_gpu.sources.frames import PandasShard, TableShard
from bfr_gpu.sources.matrices import MatrixShard
from bfr_gpu.sources.shards import Shard


def _is_instance(X: Any, module: str, name: str) -> bool:
    """`isinstance` without an import: an object's own module is loaded already."""
    return isinstance(X, getattr(sys.modules.get(module), name, ()))


def is_sparse(X: Any) -> bool:
    return _is_instance(X, "scipy.sparse", "spmatrix") or _is_instance(X, "scipy.sparse", "sparray")


def is_stream(X: Any) -> bool:
    """Whether `X` is something to iterate over for chunks, as opposed to being one."""
    if isinstance(X, Iterator | pa.RecordBatchReader):
        return True
    is_container = isinstance(X, str | bytes | list | tuple | range | set | Mapping)
    is_array = hasattr(X, "shape") or hasattr(X, "__array__")
    return isinstance(X, Iterable) and not is_container and not is_array


def as_shard_or_array(X: Any) -> Shard | np.ndarray:
    """A checked two-dimensional NumPy array where `X` is a dense one, else a shard."""
    if _is_instance(X, "pandas", "DataFrame"):
        return PandasShard(X)
    if hasattr(X, "__arrow_c_stream__") and len(getattr(X, "shape", ())) == 2:
        return TableShard(pa.table(X))
    if is_sparse(X):
        return MatrixShard(_checked(X))
    if all(hasattr(X, name) for name in ("chunks", "shape", "dtype")):
        return MatrixShard(X)
    if isinstance(X, np.ma.MaskedArray):
        X = np.ma.filled(X.astype(np.promote_types(X.dtype, np.float16)), np.nan)
    elif isinstance(X, np.ndarray):
        X = np.asarray(X)
    elif hasattr(X, "__dlpack__"):
        X = np.from_dlpack(X)
    is_plain = isinstance(X, np.ndarray) and X.ndim == 2 and X.shape[1] and X.dtype.kind in "biuf"
    return X if is_plain else _checked(X)


def _checked(X: Any) -> Any:
    from sklearn.utils import check_array

    checked = check_array(X, accept_sparse="csr", ensure_all_finite=False, ensure_min_samples=0)
    # A list that holds None comes back as objects the first time.
    return checked if checked.dtype.kind in "biuf" else checked.astype(np.float64)


def as_shard(X: Any) -> Shard:
    if is_on_device(X):
        raise ValueError("A device array follows host arrays. Keep all chunks in one place.")
    opened = as_shard_or_array(X)
    return opened if isinstance(opened, Shard) else MatrixShard(opened)


def _is_empty(chunk: Any) -> bool:
    shape = getattr(chunk, "shape", None)
    return shape[0] == 0 if shape else isinstance(chunk, list | tuple) and not chunk


def peek(chunks: Iterable[Any]) -> tuple[Any, Iterator[Any]]:
    """The first chunk with rows, or else the last one, and all chunks from there on."""
    rest = iter(chunks)
    first = None
    for first in rest:
        if not _is_empty(first):
            break
    if first is None:
        raise ValueError("The iterator gave no chunks. It is empty, or has been read already.")
    return first, chain(iter([first]), rest)


class StreamShard(Shard):
    """Chunks from an iterator, which runs in the caller's thread and may reuse its buffer."""

    rereadable = False
    reads_ahead = False

    def __init__(self, first: Any, chunks: Iterator[Any]) -> None:
        header = as_shard(first).header
        self.header = Header(header.columns, header.named)
        self._chunks: Iterator[Any] | None = chunks

    def blocks(self, layout: Layout, start: int, block_bytes: int) -> Blocks:
        chunks, self._chunks = self._chunks, None
        if chunks is None:
            raise ValueError("The iterator has been read already, and can be read only once.")
        row = 0
        for chunk in chunks:
            if _is_empty(chunk):
                continue
            shard = as_shard(chunk)
            shard.name = f"The chunk that starts at row {row}"
            if shard.header.columns is not self.header.columns:
                check_header(shard.name, shard.header, layout, self.header)
            yield from shard.blocks(layout, 0, block_bytes)
            row += shard.header.n_rows or 0

    def fingerprint(self, layout: Layout) -> str:
        return "an iterator"
