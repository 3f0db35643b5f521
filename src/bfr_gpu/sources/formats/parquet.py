"""Parquet files, decoded a few pages at a time however large their row groups are."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq

from bfr_gpu.sources.arrow import describe, rows_per_block, to_blocks
from bfr_gpu.sources.batching import Blocks, read_ahead, skip_rows
from bfr_gpu.sources.columns import Header, Layout
from bfr_gpu.sources.files import FileShard
from bfr_gpu.sources.formats.bands import Batches, cut_into_bands, largest_band, read_bands
from bfr_gpu.sources.shards import MIB

_READ_BUFFER = 1 << 16  # for each column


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
            self._page_bytes = _page_bytes(file.metadata)
            self._footer_bytes = file.metadata.serialized_size

    def blocks(self, layout: Layout, start: int, block_bytes: int) -> Blocks:
        # The next block is decoded while this one is turned into rows.
        return read_ahead(self._decode(layout, start, block_bytes))

    def _decode(self, layout: Layout, start: int, block_bytes: int) -> Blocks:
        row, step = 0, rows_per_block(layout, block_bytes)
        bands = cut_into_bands(layout, self._page_bytes, block_bytes)
        with self._open() as file:
            for group in range(file.num_row_groups):
                count = file.metadata.row_group(group).num_rows
                if row + count > max(start, row):
                    batches = read_bands(bands, partial(_read_group, file, group, step), self.name)
                    blocks = to_blocks(batches, layout, self.name, row, step)
                    yield from skip_rows(blocks, max(0, start - row))
                row += count

    def working_bytes(self, layout: Layout, block_bytes: int) -> int:
        bands = cut_into_bands(layout, self._page_bytes, block_bytes)
        pages = largest_band(bands, self._page_bytes)
        return 36 * MIB + 8 * block_bytes + pages + 12 * self._footer_bytes


def _read_group(file: pq.ParquetFile, group: int, step: int, names: list[str]) -> Batches:
    threaded = len(names) > 1  # Arrow gives a column one thread
    yield from file.iter_batches(step, [group], names, threaded)
    if threaded and file.metadata.row_group(group).num_rows > step:
        pa.default_memory_pool().release_unused()  # else the threads' heaps grow with each group


def _page_bytes(metadata: pq.FileMetaData) -> Counter[str]:
    """What each column's decoder holds: a page, stored and decompressed, and a dictionary."""
    sizes: Counter[str] = Counter()
    groups = [metadata.row_group(i) for i in range(metadata.num_row_groups)]
    if not groups:
        return sizes
    group = max(groups, key=lambda group: group.total_byte_size)
    # The footer gives no page sizes, so these are the writers' own limits.
    is_duckdb = (metadata.created_by or "").startswith("DuckDB")
    page, slack = (100 * MIB, 1.5) if is_duckdb else (MIB, 1.125)
    for chunk in map(group.column, range(group.num_columns)):
        held = min(chunk.total_compressed_size, page) + min(chunk.total_uncompressed_size, page)
        if chunk.has_dictionary_page:
            held += min(chunk.total_uncompressed_size, MIB)
        sizes[re.sub(r"\.list\.\w+$", "", chunk.path_in_schema)] += int(held * slack) + _READ_BUFFER
    return sizes
