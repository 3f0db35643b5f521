"""Parquet files, decoded a few pages at a time however large their row groups are."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow.parquet as pq

from bfr_gpu.sources.arrow import describe, rows_per_block, to_blocks
from bfr_gpu.sources.batching import Blocks, skip_rows
from bfr_gpu.sources.columns import Header, Layout
from bfr_gpu.sources.files import FileShard
from bfr_gpu.sources.shards import MIB

_READ_BUFFER = 1 << 16  # for each column
_PAGE_BYTES = MIB  # what writers aim at


class ParquetShard(FileShard):
    @contextmanager
    def _open(self) -> Iterator[pq.ParquetFile]:
        with self.file.open_for_arrow() as stream:
            yield pq.ParquetFile(
                stream, pre_buffer=False, buffer_size=_READ_BUFFER, page_checksum_verification=True
            )

    def inspect(self) -> None:
        with self._open() as file:
            columns = describe(
                file.schema_arrow,
                lambda name: (batch[name] for batch in file.iter_batches(256, columns=[name])),
            )
            self.header = Header(columns, n_rows=file.metadata.num_rows)

    def blocks(self, layout: Layout, start: int, block_bytes: int) -> Blocks:
        step = rows_per_block(layout, block_bytes)
        with self._open() as file:
            row = 0
            for group in range(file.num_row_groups):
                count = file.metadata.row_group(group).num_rows
                if row + count > start:
                    batches = file.iter_batches(step, [group], layout.needed)
                    blocks = to_blocks(batches, layout, self.name, row, step)
                    yield from skip_rows(blocks, max(0, start - row))
                row += count
