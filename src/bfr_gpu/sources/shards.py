"""An input made of one or more shards, whatever their formats."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace

import numpy as np

from bfr_gpu.sources.base import Empty, Source
from bfr_gpu.sources.batching import Blocks, Loads, read_ahead, rebatch, skip_rows
from bfr_gpu.sources.columns import Header, Layout, choose_layout

MIB = 1 << 20


class Shard(ABC):
    """One file, table or stream. It holds no open file between reads."""

    name = "The input"
    path: str | None = None
    header: Header
    rereadable = True
    in_memory = False
    reads_ahead = True
    dtype: np.dtype | None = None  # of every block, where that is known

    @abstractmethod
    def blocks(self, layout: Layout, start: int, block_bytes: int) -> Blocks:
        """The rows from `start` on, decoded about `block_bytes` at a time.

        `start` is 0 unless the header gives the number of rows.
        """

    @abstractmethod
    def fingerprint(self, layout: Layout) -> str:
        """Changes when the content does, as far as can be told cheaply."""

    def working_bytes(self, layout: Layout, block_bytes: int) -> int:
        """The most memory that `blocks` takes."""
        return 4 * block_bytes

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Surrounds every read, for a shard that explains its library's errors."""
        yield


class ShardedSource(Source):
    """Shards end to end, with their columns matched by name."""

    def __init__(
        self,
        shards: Sequence[Shard],
        columns: Sequence[str] | None = None,
        exclude: Sequence[str] = (),
        keep: Sequence[str] = (),
        notes: Sequence[str] = (),
        settings: str = "",
    ) -> None:
        # Writers give an empty shard any schema, or none.
        self._shards = [shard for shard in shards if shard.header.n_rows != 0] or [
            max(shards, key=lambda shard: len(shard.header.columns))
        ]
        self._counts = [shard.header.n_rows for shard in self._shards]
        self._settings = settings
        self.n_rows = None if None in self._counts else sum(n or 0 for n in self._counts)
        self.keep = tuple(keep)
        self.paths = [shard.path for shard in shards if shard.path]
        self.notes: list[str] = [
            *notes,
            *dict.fromkeys(n for shard in shards for n in shard.header.notes),
        ]
        self.rereadable = all(shard.rereadable for shard in shards)
        self.in_memory = all(shard.in_memory for shard in shards)
        self._choose(columns, exclude)

    def _choose(self, columns: Sequence[str] | None, exclude: Sequence[str]) -> None:
        headers = [(shard.name, shard.header) for shard in self._shards]
        self._layout = choose_layout(headers, columns, exclude, self.keep)
        self._names = tuple(feature.name for feature in self._layout.features)
        self.columns = self._names if self._shards[0].header.named else None
        self.n_features = len(self._names)
        self.left_out = self._layout.left_out

    def select(self, columns: Sequence[str]) -> Source:
        selected = copy.copy(self)
        selected._choose([str(name) for name in columns], ())
        if selected.n_features != len(columns):
            raise ValueError(
                f"The {len(columns)} names give {selected.n_features} features in "
                f"{self._shards[0].name}: one is repeated, or is a vector column there."
            )
        return selected

    def frugal(self) -> Source:
        frugal = copy.copy(self)
        frugal._layout = replace(self._layout, frugal=True)
        return frugal

    def loads(
        self, batch_size: int, start: int = 0, *, kept: bool = False, empty: Empty = np.empty
    ) -> Loads:
        layout = self._layout if kept else self._layout.without_kept()
        blocks = self._blocks(layout, start, self._block_bytes(batch_size))
        capacity = self._capacity(batch_size)
        if self._n_buffers(batch_size) == 1:
            return rebatch(blocks, capacity, self.n_features, empty)
        loads = rebatch(blocks, capacity, self.n_features, empty, n_buffers=2)
        return read_ahead(loads, patience=None if self.rereadable else 1.0)

    def _blocks(self, layout: Layout, start: int, block_bytes: int) -> Blocks:
        for i, shard in enumerate(self._shards):
            count = self._counts[i]
            if count is None or start < count:
                seek = 0 if shard.header.n_rows is None else start
                yield from skip_rows(self._read(i, layout, seek, block_bytes), start - seek)
            start = max(0, start - (self._counts[i] or 0))

    def _read(self, i: int, layout: Layout, start: int, block_bytes: int) -> Blocks:
        shard, count = self._shards[i], start
        with shard.reading(), closing(shard.blocks(layout, start, block_bytes)) as blocks:
            for block in blocks:
                count += block.n_rows
                yield block
        if self._counts[i] not in (None, count):
            raise ValueError(
                f"{shard.name} gave {count} rows where {self._counts[i]} were expected. "
                "It is damaged, or it changed after it was opened."
            )
        self._counts[i] = count
        self.notes += [note for note in shard.header.notes if note not in self.notes]

    def locate(self, row: int, column: int) -> str:
        name = self._names[column]
        where = f"row {row}, column {f'{column} ({name!r})' if self.columns else name}"
        for shard, count in zip(self._shards, self._counts, strict=True):
            if count is None or row < count:
                if shard.path is None:
                    break
                within = f"row {row} of " if len(self._shards) > 1 else ""
                return f"{where}, in {within}{shard.name}"
            row -= count
        return where

    def fingerprint(self) -> dict[str, str]:
        facts = {"columns": ", ".join(self._names), "reading options": self._settings}
        layout = self._layout.without_kept()
        for i, shard in enumerate(self._shards):
            facts[f"input {i}"] = shard.fingerprint(layout)
        return facts

    def reader_bytes(self, batch_size: int) -> int:
        dtype, *others = {shard.dtype for shard in self._shards}
        itemsize = 8 if dtype is None or others else dtype.itemsize
        # A kept value is taken to be a short text, and is held by two loads and a block.
        row_bytes = self.n_features * itemsize + 48 * len(self.keep)
        block_bytes = self._block_bytes(batch_size)
        working = max(shard.working_bytes(self._layout, block_bytes) for shard in self._shards)
        return self._n_buffers(batch_size) * self._capacity(batch_size) * row_bytes + working

    def _capacity(self, batch_size: int) -> int:
        if batch_size < 1:
            raise ValueError(f"batch_size must be at least 1, got {batch_size}.")
        return min(batch_size, self.n_rows or batch_size)

    def _n_buffers(self, batch_size: int) -> int:
        one_load = self.n_rows is not None and self.n_rows <= batch_size
        return 1 if one_load or not self._shards[0].reads_ahead else 2

    def _block_bytes(self, batch_size: int) -> int:
        return min(max(batch_size * self.n_features, MIB // 2), 8 * MIB)
