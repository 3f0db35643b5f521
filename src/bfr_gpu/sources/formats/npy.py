"""NumPy's .npy files, read straight into the load buffers."""

from functools import partial
from typing import Any

import numpy as np
from numpy.lib import format as npy

from bfr_gpu.sources.batching import Block, Blocks, load_dtype
from bfr_gpu.sources.columns import Layout
from bfr_gpu.sources.files import FileShard
from bfr_gpu.sources.matrices import matrix_block, matrix_header, takes_all
from bfr_gpu.sources.shards import MIB


class NpyShard(FileShard):
    def inspect(self) -> None:
        with self.file.open() as stream:
            try:
                is_first_version = npy.read_magic(stream) == (1, 0)
                read = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
                shape, self._fortran, self._dtype = read(stream)
            except ValueError as error:
                raise EOFError(error) from error
            self.header = matrix_header(shape, self._dtype, self.name)
            self._n_rows, self._width = shape[0], len(self.header.columns)
            self._offset = stream.tell()
            self._row_bytes = self._width * self._dtype.itemsize
            size, expected = stream.seek(0, 2), self._offset + self._n_rows * self._row_bytes
        if size < expected:
            raise EOFError(f"it has {size} bytes, and its shape {shape} takes {expected}")
        if size > expected:
            raise ValueError(
                f"{self.name} has {size - expected} bytes after its array of shape {shape}. "
                "Save each array to a file of its own."
            )
        self.dtype = load_dtype(self._dtype)

    def blocks(self, layout: Layout, start: int, block_bytes: int) -> Blocks:
        step = max(1, block_bytes // self._row_bytes)
        with self.file.open() as stream:
            if not self._fortran and takes_all(layout, self._width):
                fill = partial(self._fill, stream, step)
                yield Block(self._n_rows, load_dtype(self._dtype), fill).after(start)
                return
            for low in range(start, self._n_rows, step):
                yield matrix_block(self._read(stream, low, min(step, self._n_rows - low)), layout)

    def _fill(self, stream: Any, step: int, out: np.ndarray, first: int) -> None:
        with self.reading():
            if out.dtype == self._dtype:
                self._read_values(stream, out, first * self._width)
                return
            for low in range(0, len(out), step):
                part = out[low : low + step]
                part[:] = self._read(stream, first + low, len(part))

    def _read(self, stream: Any, first: int, count: int) -> np.ndarray:
        rows = np.empty((count, self._width), self._dtype, order="F" if self._fortran else "C")
        if self._fortran:
            for i, column in enumerate(rows.T):
                self._read_values(stream, column, i * self._n_rows + first)
        else:
            self._read_values(stream, rows, first * self._width)
        return rows

    def _read_values(self, stream: Any, out: np.ndarray, position: int) -> None:
        offset = self._offset + position * self._dtype.itemsize
        self.file.read_into(stream, out.reshape(-1).view(np.uint8), offset)

    def working_bytes(self, layout: Layout, block_bytes: int) -> int:
        is_direct = not self._fortran and takes_all(layout, self._width)
        return MIB + (2 if is_direct else 5) * max(block_bytes, self._row_bytes)
