"""HDF5 and Zarr: named arrays, stored in chunks."""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from importlib import import_module
from typing import Any

import numpy as np

from bfr_gpu.sources.batching import Block, Blocks, load_dtype, read_ahead
from bfr_gpu.sources.columns import Layout
from bfr_gpu.sources.files import FileShard
from bfr_gpu.sources.matrices import matrix_header, row_bytes, slice_rows, sliced_blocks, takes_all
from bfr_gpu.sources.options import spell
from bfr_gpu.sources.paths import is_url
from bfr_gpu.sources.shards import MIB


class ChunkedShard(FileShard):
    @abstractmethod
    def _open(self) -> AbstractContextManager[dict[str, Any]]:
        """Every array in the file, by name."""

    def inspect(self) -> None:
        with self._open() as arrays:
            self._dataset = self._choose(arrays)
            array = arrays[self._dataset]
            self.header = matrix_header(array.shape, array.dtype, self.name)
            if len(arrays) > 1 and self.file.options.dataset is None:
                self.header = replace(self.header, notes=[f"Read the array {self._dataset!r}."])
            self.dtype = load_dtype(array.dtype)
            self._chunk_bytes = slice_rows(array, 1) * row_bytes(array)

    def _choose(self, arrays: dict[str, Any]) -> str:
        wanted = self.file.options.dataset
        if wanted is not None:
            choices = [name for name in arrays if name == wanted.strip("/")]
        else:
            matrices = [n for n, a in arrays.items() if a.ndim == 2 and a.dtype.kind in "biuf"]
            choices = matrices or list(arrays)
        if len(choices) == 1:
            return choices[0]
        listed = ", ".join(f"{name!r} {array.shape}" for name, array in list(arrays.items())[:20])
        raise ValueError(
            f"{self.name} holds these arrays: {listed or 'none'}. "
            f"Name one with {spell('dataset')}" + (f", instead of {wanted!r}." if wanted else ".")
        )

    def blocks(self, layout: Layout, start: int, block_bytes: int) -> Blocks:
        with self._open() as arrays:
            array = arrays[self._dataset]

            def fill(out: np.ndarray, first: int) -> None:
                with self.reading():
                    self._read_into(array, np.s_[first : first + len(out)], out)

            is_whole = array.ndim == 2 and takes_all(layout, array.shape[1])
            if is_whole and self._is_read_by_load(array, block_bytes):
                yield Block(array.shape[0], load_dtype(array.dtype), fill).after(start)
            else:
                yield from self._slices(array, layout, start, block_bytes)

    @abstractmethod
    def _is_read_by_load(self, array: Any, block_bytes: int) -> bool:
        """Whether to read straight into a load's buffer, wherever that begins and ends."""

    @abstractmethod
    def _read_into(self, array: Any, rows: slice, out: np.ndarray) -> None: ...

    def _slices(self, array: Any, layout: Layout, start: int, block_bytes: int) -> Blocks:
        return sliced_blocks(array, layout, start, block_bytes)

    def working_bytes(self, layout: Layout, block_bytes: int) -> int:
        return 28 * MIB + 8 * max(block_bytes, self._chunk_bytes)

    def _library(self, module: str, extra: str) -> Any:
        try:
            return import_module(module)
        except ImportError as error:
            raise ValueError(
                f"Reading {self.name} needs {module}: pip install 'bfr-gpu[{extra}]'."
            ) from error


class Hdf5Shard(ChunkedShard):
    def _is_read_by_load(self, array: Any, block_bytes: int) -> bool:
        return not array.chunks and array.dtype == load_dtype(array.dtype)

    def _read_into(self, array: Any, rows: slice, out: np.ndarray) -> None:
        if out.dtype == array.dtype:
            array.read_direct(out, rows)
        else:
            out[:] = array[rows]

    @contextmanager
    def _open(self) -> Iterator[dict[str, Any]]:
        h5py = self._library("h5py", "hdf5")
        with ExitStack() as stack:
            path = self.file.path
            source = stack.enter_context(self.file.open()) if is_url(path) else path
            file = stack.enter_context(h5py.File(source, "r"))
            if "pandas_type" in {key for item in file.values() for key in item.attrs}:
                raise ValueError(
                    f"{self.name} is a pandas store, which splits a table over several arrays. "
                    "Save the table as Parquet."
                )
            names: list[str] = []
            file.visit_links(names.append)
            yield {n: file[n] for n in names if isinstance(file.get(n), h5py.Dataset)}


class ZarrShard(ChunkedShard):
    def _is_read_by_load(self, array: Any, block_bytes: int) -> bool:
        """Zarr decodes ten chunks at once, and a chunk that two loads share is decoded twice."""
        size = self._chunk_bytes * max(12 // array.dtype.itemsize, 3)
        return not array.shards and block_bytes >= max(size, MIB)

    def _read_into(self, array: Any, rows: slice, out: np.ndarray) -> None:
        buffers = import_module("zarr.core.buffer").default_buffer_prototype().nd_buffer
        array.get_basic_selection(rows, out=buffers.from_numpy_array(out))

    def _slices(self, array: Any, layout: Layout, start: int, block_bytes: int) -> Blocks:
        return read_ahead(sliced_blocks(array, layout, start, block_bytes))

    @contextmanager
    def _open(self) -> Iterator[dict[str, Any]]:
        zarr = self._library("zarr", "zarr")
        options = self.file.options.storage_options if is_url(self.file.path) else None
        root = zarr.open(store=self.file.path, mode="r", storage_options=options)
        members = [("", root)] if isinstance(root, zarr.Array) else root.members(max_depth=None)
        yield {name: item for name, item in sorted(members) if isinstance(item, zarr.Array)}

    @contextmanager
    def reading(self) -> Iterator[None]:
        with super().reading():
            try:
                yield
            except RuntimeError as error:  # from a codec
                raise OSError(error) from error
