"""Arrow files, Feather files and Arrow streams."""

import mmap
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import pyarrow as pa

from bfr_gpu.sources.arrow import describe, rows_per_block, to_blocks
from bfr_gpu.sources.batching import Blocks
from bfr_gpu.sources.columns import Header, Layout
from bfr_gpu.sources.files import FileShard
from bfr_gpu.sources.paths import is_url
from bfr_gpu.sources.shards import MIB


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
        is_compressed = pa.total_allocated_bytes() - allocated > first.nbytes // 2
        self._is_copied = is_compressed or is_url(self.file.path)

    def _map(self) -> tuple[Any, mmap.mmap | None]:
        """Both close when the last batch that points into them goes."""
        if is_url(self.file.path):
            return self.file.open(), None
        with self.file.open() as stream:
            mapping = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
        return pa.py_buffer(mapping), mapping

    def blocks(self, layout: Layout, start: int, block_bytes: int) -> Blocks:
        source, mapping = self._map()
        batches = self._batches(source, layout.needed, start)
        step = rows_per_block(layout, block_bytes)
        for block in to_blocks(batches, layout, self.name, start, step):
            yield block
            if mapping is not None and hasattr(mmap, "MADV_DONTNEED"):
                mapping.madvise(mmap.MADV_DONTNEED)

    def _batches(self, source: Any, names: list[str], start: int) -> Iterator[pa.RecordBatch]:
        fields = [i for i, column in enumerate(self.header.columns) if column.name in names]
        # Arrow copies a choice of fields, but not all of them, which an empty list asks for.
        chosen = fields if self._is_copied and len(fields) < len(self.header.columns) else []
        reader, counter = (
            pa.ipc.open_file(source, options=pa.ipc.IpcReadOptions(included_fields=included))
            for included in (chosen, fields[:1] if self._is_copied else [])
        )
        for i in range(reader.num_record_batches):
            if start and (count := counter.get_batch(i).num_rows) <= start:
                start -= count
            else:
                yield reader.get_batch(i).slice(start)
                start = 0

    def working_bytes(self, layout: Layout, block_bytes: int) -> int:
        # The kernel maps up to a huge page around each column's slice.
        mapped = min(4 * MIB * len(layout.needed), self._batch_bytes + 4 * MIB)
        return 32 * MIB + 3 * block_bytes + mapped + 3 * self._batch_bytes * self._is_copied


class OldFeatherShard(ArrowFileShard):
    """Version 1, which is never compressed."""

    def inspect(self) -> None:
        table = self._table(self._map()[0])
        self.header = Header(describe(table.schema, lambda _: ()), n_rows=table.num_rows)
        self._batch_bytes, self._is_copied = table.nbytes, is_url(self.file.path)

    def _table(self, source: Any) -> pa.Table:
        from pyarrow import feather

        return feather.read_table(source)

    def _batches(self, source: Any, names: list[str], start: int) -> Iterator[pa.RecordBatch]:
        return iter(self._table(source).select(names).slice(start).to_batches())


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
