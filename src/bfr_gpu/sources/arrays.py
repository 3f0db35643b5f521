"""One dense array on the host, sliced without a copy where its layout allows."""

from collections.abc import Sequence

import numpy as np

from bfr_gpu.sources.base import Empty, Load, Source
from bfr_gpu.sources.batching import Loads, load_dtype
from bfr_gpu.sources.copying import copy_matrix
from bfr_gpu.sources.matrices import hash_rows, is_loadable, release_pages, shared_mapping
from bfr_gpu.sources.shards import MIB


class NamelessSource(Source):
    """An input whose columns have positions only."""

    def select(self, columns: Sequence[str]) -> Source:
        raise ValueError(f"The input has no column names, so {list(columns)} cannot be matched.")

    def locate(self, row: int, column: int) -> str:
        return f"row {row}, column {column}"


class ArraySource(NamelessSource):
    in_memory = True

    def __init__(self, array: np.ndarray) -> None:
        self._array = array
        self.n_rows, self.n_features = array.shape

    def loads(
        self, batch_size: int, start: int = 0, *, kept: bool = False, empty: Empty = np.empty
    ) -> Loads:
        array = self._array
        buffer = None
        if not is_loadable(array):
            shape = (min(batch_size, len(array)), self.n_features)
            buffer = empty(shape, load_dtype(array.dtype))
        for low in range(start, len(array), batch_size):
            rows = array[low : low + batch_size]
            if buffer is not None:
                copy_matrix(buffer[: len(rows)], rows)
                rows = buffer[: len(rows)]
            yield Load(rows)
            release_pages(array)

    def fingerprint(self) -> dict[str, str]:
        array = self._array
        return {"shape": str(array.shape), "dtype": str(array.dtype), "content": hash_rows(array)}

    def reader_bytes(self, batch_size: int) -> int:
        array = self._array
        rows = min(batch_size, len(array))
        copied = 0 if is_loadable(array) else rows * self.n_features * array.itemsize
        if shared_mapping(array) is None:
            return copied
        # The kernel maps up to a huge page on either side of each contiguous run.
        runs = self.n_features if abs(array.strides[1]) > abs(array.strides[0]) else 1
        return copied + min(array.nbytes, runs * (rows * abs(array.strides[0]) + 4 * MIB))
