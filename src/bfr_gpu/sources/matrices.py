"""Two-dimensional arrays as shards: dense, sparse, mapped or stored in chunks."""

import hashlib
import mmap
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from bfr_gpu.sources.batching import Block, Blocks, load_dtype
from bfr_gpu.sources.columns import Column, Header, Layout
from bfr_gpu.sources.copying import copy_matrix
from bfr_gpu.sources.shards import MIB, Shard

MOST_COLUMNS = 1 << 18
_HASHED_BYTES = 256 * MIB


def matrix_header(shape: tuple[int, ...], dtype: np.dtype, name: str) -> Header:
    """The header of a stored array. A vector is read as one column."""
    if dtype.kind not in "biuf":
        raise ValueError(f"{name} holds values of type {dtype}. Save it as real numbers.")
    if len(shape) not in (1, 2):
        raise ValueError(f"{name} has shape {shape}. Reshape it to rows by columns.")
    if len(shape) == 2 and shape[1] > MOST_COLUMNS:
        raise ValueError(
            f"{name} has {shape[1]:,} columns, and the limit is {MOST_COLUMNS:,}, since rows are "
            "clustered dense. Reduce the columns first, with TruncatedSVD for example."
        )
    columns = _numbered_columns(shape[1] if len(shape) == 2 else 1, load_dtype(dtype))
    return Header(columns, named=False, n_rows=shape[0])


@lru_cache(maxsize=8)
def _numbered_columns(width: int, dtype: np.dtype) -> tuple[Column, ...]:
    kind = pa.from_numpy_dtype(dtype)
    return tuple(Column(str(i), kind) for i in range(width))


def takes_all(layout: Layout, width: int) -> bool:
    """Whether the layout is every column of a matrix, in order, with none kept."""
    names = [column.name for column in _numbered_columns(width, np.dtype(np.float64))]
    return not layout.kept.names and list(layout.widths) == names


def matrix_block(rows: np.ndarray, layout: Layout) -> Block:
    kept = None
    dtype = load_dtype(rows.dtype)
    if layout.kept.names:
        kept = pa.table({n: rows[:, int(n)].astype(dtype) for n in layout.kept.names})
        kept = kept.cast(layout.kept)
    if not takes_all(layout, rows.shape[1]):
        rows = rows.take([int(name) for name in layout.widths], axis=1)

    def fill(out: np.ndarray, first: int) -> None:
        copy_matrix(out, rows[first : first + len(out)])

    return Block(len(rows), dtype, fill, kept, rows if is_loadable(rows) else None)


def is_loadable(rows: np.ndarray) -> bool:
    return rows.flags.c_contiguous and rows.flags.aligned and rows.dtype == load_dtype(rows.dtype)


def sliced_blocks(matrix: Any, layout: Layout, start: int, block_bytes: int) -> Blocks:
    """Slices that end where stored chunks do, so that no chunk is decoded twice."""
    step = slice_rows(matrix, block_bytes)
    for low in range(start - start % step, matrix.shape[0], step):
        rows = _dense(matrix[max(low, start) : low + step])
        yield matrix_block(rows.reshape(len(rows), -1), layout)
        release_pages(matrix)


def _dense(rows: Any) -> np.ndarray:
    return rows.toarray() if hasattr(rows, "toarray") else np.asarray(rows)


def row_bytes(matrix: Any) -> int:
    return max(1, int(np.prod(matrix.shape[1:])) * matrix.dtype.itemsize)


def slice_rows(matrix: Any, block_bytes: int) -> int:
    chunk_rows = int(np.max((getattr(matrix, "chunks", None) or [1])[0]))
    return max(1, block_bytes // row_bytes(matrix) // max(1, chunk_rows)) * max(1, chunk_rows)


def shared_mapping(array: Any) -> mmap.mmap | None:
    """The file mapping behind an array, unless it is copy-on-write and so holds changes."""
    while isinstance(array, np.ndarray):
        if isinstance(array, np.memmap) and isinstance(array.base, mmap.mmap):
            return None if array.mode == "c" else array.base
        array = array.base
    return None


def release_pages(array: Any) -> None:
    """Take a mapped file's pages out of resident memory. They stay in the page cache."""
    mapping = shared_mapping(array)
    if mapping is not None and hasattr(mmap, "MADV_DONTNEED"):
        mapping.madvise(mmap.MADV_DONTNEED)


def hash_rows(matrix: Any) -> str:
    """A hash of a small array, or of evenly spaced slices of a large one."""
    digest = hashlib.sha256()
    step = max(1, MIB // row_bytes(matrix))
    spacing = 1 + matrix.shape[0] * row_bytes(matrix) // _HASHED_BYTES
    for low in range(0, matrix.shape[0], step * spacing):
        rows = matrix[low : low + step]
        digest.update(_dense(rows).astype(load_dtype(rows.dtype), copy=False).tobytes())
        release_pages(matrix)
    return digest.hexdigest()


class MatrixShard(Shard):
    """An object with a shape and a dtype whose row slices are, or convert to, NumPy arrays."""

    def __init__(self, matrix: Any) -> None:
        self._matrix = matrix
        self.header = matrix_header(matrix.shape, matrix.dtype, self.name)
        self.in_memory = not hasattr(matrix, "chunks")
        self.reads_ahead = not isinstance(matrix, np.ndarray)

    def blocks(self, layout: Layout, start: int, block_bytes: int) -> Blocks:
        matrix = self._matrix
        if (
            isinstance(matrix, np.ndarray)
            and shared_mapping(matrix) is None
            and takes_all(layout, matrix.shape[1])
        ):
            yield matrix_block(matrix[start:], layout)
        else:
            yield from sliced_blocks(matrix, layout, start, block_bytes)

    def fingerprint(self, layout: Layout) -> str:
        return f"{self._matrix.shape} {self._matrix.dtype}, hash {hash_rows(self._matrix)}"

    def working_bytes(self, layout: Layout, block_bytes: int) -> int:
        return 5 * slice_rows(self._matrix, block_bytes) * row_bytes(self._matrix)
