"""Arrow files, Feather files and Arrow streams."""

import mmap
from collections import Counter
from contextlib import closing
from functools import cache, partial
from typing import Any

import pyarrow as pa

from bfr_gpu.sources.arrow import describe, rows_per_block, to_blocks
from bfr_gpu.sources.batching import Blocks
from bfr_gpu.sources.columns import Header, Layout
from bfr_gpu.sources.files import FileShard
from bfr_gpu.sources.formats.bands import Batches, cut_into_bands, largest_band, read_bands
from bfr_gpu.sources.paths import is_url
from bfr_gpu.sources.shards import MIB

Mapped = mmap.mmap | None


class ArrowFileShard(FileShard):
    """A local file is mapped, so that a huge record batch is resident only a block at a time."""

    def inspect(self) -> None:
        from pyarrow.dataset import IpcFileFormat

        source, _ = self._map()
        reader = pa.ipc.open_file(source)
        batches = range(reader.num_record_batches)
        columns = describe(reader.schema, lambda n: (reader.get_batch(i)[n] for i in batches))
        # Unlike the reader, this counts rows without decompressing them.
        self.header = Header(columns, n_rows=IpcFileFormat().make_fragment(source).count_rows())
        allocated = pa.total_allocated_bytes()
        first = reader.get_batch(0) if batches else pa.record_batch({})
        self._batch_bytes = first.nbytes
        # A column that is read apart is mapped, copied and unpacked, beside the one before.
        self._held = Counter(
            {name: 4 * first[i].nbytes for i, name in enumerate(first.schema.names)}
        )
        is_compressed = pa.total_allocated_bytes() - allocated > first.nbytes // 2
        self._is_copied = is_compressed or is_url(self.file.path)

    def _map(self) -> tuple[Any, Mapped]:
        """Both close when the last batch that points into them goes."""
        if is_url(self.file.path):
            return self.file.open(), None
        with self.file.open() as stream:
            mapping = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
        return pa.py_buffer(mapping), mapping

    def blocks(self, layout: Layout, start: int, block_bytes: int) -> Blocks:
        source, mapping = self._map()
        step = rows_per_block(layout, block_bytes)
        batches = self._batches(source, mapping, self._bands(layout, block_bytes), start, step)
        for block in to_blocks(batches, layout, self.name, start, step):
            yield block
            _release(mapping)

    def _batches(
        self, source: Any, mapping: Mapped, bands: list[list[str]], start: int, step: int
    ) -> Batches:
        @cache
        def reader(names: frozenset[str]) -> Any:
            fields = [i for i, column in enumerate(self.header.columns) if column.name in names]
            # Arrow copies a choice of fields, but not all of them, which an empty list asks for.
            some = self._is_copied and len(fields) < len(self.header.columns)
            options = pa.ipc.IpcReadOptions(included_fields=fields * some)
            return pa.ipc.open_file(source, options=options)

        def read(number: int, first: int, names: list[str]) -> Batches:
            if len(bands) > 1:  # Arrow puts each band in its own part of room for the whole batch
                pa.default_memory_pool().release_unused()
            batch = reader(frozenset(names)).get_batch(number).select(names)
            _release(mapping)
            return (batch.slice(at, step) for at in range(first, batch.num_rows, step))

        counter = reader(frozenset(bands[-1][:1]))
        for i in range(counter.num_record_batches):
            if (start or len(bands) > 1) and (count := counter.get_batch(i).num_rows) <= start:
                start -= count
            else:
                yield from read_bands(bands, partial(read, i, start), self.name)
                start = 0

    def _bands(self, layout: Layout, block_bytes: int) -> list[list[str]]:
        bands = cut_into_bands(layout, self._held, block_bytes)
        return min([layout.needed], bands, key=self._batch_memory)

    def _batch_memory(self, bands: list[list[str]]) -> int:
        if len(bands) > 1:  # `inspect` held one whole batch, packed and unpacked
            return max(largest_band(bands, self._held), 2 * self._batch_bytes * self._is_copied)
        # The kernel maps up to a huge page around each column's slice.
        mapped = min(4 * MIB * len(bands[0]), self._batch_bytes + 4 * MIB)
        return mapped + 3 * self._batch_bytes * self._is_copied

    def working_bytes(self, layout: Layout, block_bytes: int) -> int:
        return 32 * MIB + 3 * block_bytes + self._batch_memory(self._bands(layout, block_bytes))


def _release(mapping: Mapped) -> None:
    if mapping is not None and hasattr(mmap, "MADV_DONTNEED"):
        mapping.madvise(mmap.MADV_DONTNEED)


class OldFeatherShard(ArrowFileShard):
    """Version 1, which is never compressed."""

    def inspect(self) -> None:
        table = self._table(self._map()[0])
        self.header = Header(describe(table.schema, lambda _: ()), n_rows=table.num_rows)
        self._batch_bytes, self._is_copied = table.nbytes, is_url(self.file.path)

    def _table(self, source: Any) -> pa.Table:
        from pyarrow import feather

        return feather.read_table(source)

    def _bands(self, layout: Layout, block_bytes: int) -> list[list[str]]:
        return [layout.needed]

    def _batches(
        self, source: Any, mapping: Mapped, bands: list[list[str]], start: int, step: int
    ) -> Batches:
        return iter(self._table(source).select(bands[0]).slice(start).to_batches())


class ArrowStreamShard(FileShard):
    def inspect(self) -> None:
        with self.file.open() as stream:
            schema = pa.ipc.open_stream(stream).schema
        self.header = Header(describe(schema, lambda name: (b[name] for b in self._batches())))
        with closing(self._batches()) as batches:
            self._batch_bytes = next((batch.nbytes for batch in batches if batch.num_rows), 0)

    def _batches(self, last: bool = False) -> Any:
        with self.file.open(last=last) as stream:
            yield from pa.ipc.open_stream(stream)

    def blocks(self, layout: Layout, start: int, block_bytes: int) -> Blocks:
        with closing(self._batches(last=True)) as batches:
            yield from to_blocks(batches, layout, self.name, 0, rows_per_block(layout, block_bytes))

    def working_bytes(self, layout: Layout, block_bytes: int) -> int:
        return 32 * MIB + 3 * block_bytes + 4 * self._batch_bytes
