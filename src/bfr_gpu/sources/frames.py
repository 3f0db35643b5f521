"""Data frames as shards: pandas, and whatever else converts to an Arrow table."""

import hashlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from bfr_gpu.sources.arrow import describe, rows_per_block, to_blocks
from bfr_gpu.sources.batching import Blocks
from bfr_gpu.sources.columns import INDEX, Column, Header, Layout, choose_layout
from bfr_gpu.sources.options import spell
from bfr_gpu.sources.shards import MIB, Shard

_TYPED_ROWS = 1000  # of a pandas object column, looked at to find its type


class FrameShard(Shard):
    in_memory = True

    def working_bytes(self, layout: Layout, block_bytes: int) -> int:
        return 5 * block_bytes + 8 * MIB

    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        numeric = [c.name for c in self.header.columns if c.reason is None]
        layout = choose_layout([(self.name, self.header)], numeric, (), ())
        for block in self.blocks(layout, 0, MIB):
            rows = np.empty((block.n_rows, len(layout.features)))
            block.fill(rows, 0)
            digest.update(rows.data)
        return f"{self.header.n_rows} rows, hash {digest.hexdigest()}"


class TableShard(FrameShard):
    def __init__(self, table: pa.Table) -> None:
        self._table = table
        columns = describe(table.schema, lambda name: table.column(name).chunks)
        self.header = Header(columns, n_rows=table.num_rows)

    def blocks(self, layout: Layout, start: int, block_bytes: int) -> Blocks:
        batches = self._table.select(layout.needed).slice(start).to_batches()
        return to_blocks(batches, layout, self.name, start, rows_per_block(layout, block_bytes))


class PandasShard(FrameShard):
    """Converted a block at a time, since converting a whole frame may copy it."""

    def __init__(self, frame: Any) -> None:
        named = all(isinstance(label, str) for label in frame.columns)
        names = list(frame.columns) if named else [str(i) for i in range(frame.shape[1])]
        series = [values for _, values in frame.items()]
        columns = [_describe_series(*pair) for pair in zip(names, series, strict=True)]
        self._series = dict(zip(names, series, strict=True))
        for name in frame.index.names:
            if named and isinstance(name, str) and name not in self._series:
                self._series[name] = frame.index.get_level_values(name).to_series()
                column = _describe_series(name, self._series[name])
                columns.append(column._replace(reason=column.reason or INDEX))
        self.header = Header(columns, named, len(frame))

    def blocks(self, layout: Layout, start: int, block_bytes: int) -> Blocks:
        step = rows_per_block(layout, block_bytes)
        return to_blocks(self._batches(layout.needed, start, step), layout, self.name, start, step)

    def _batches(self, names: list[str], start: int, step: int) -> Iterator[pa.RecordBatch]:
        for low in range(start, self.header.n_rows or 0, step):
            arrays = {}
            for name in names:
                try:
                    arrays[name] = _to_arrow(self._series[name].iloc[low : low + step])
                except pa.ArrowException as error:
                    raise _mixed_column(name, error) from None
            yield from pa.table(arrays).to_batches()


def _to_arrow(series: Any) -> pa.Array:
    return pa.array(series.sparse.to_dense() if hasattr(series, "sparse") else series)


def _mixed_column(name: str, error: Exception) -> ValueError:
    return ValueError(
        f"Column {name!r} mixes types ({error.args[0]}). Convert it, or leave it out with "
        f"{spell('exclude', name)}."
    )


def _describe_series(name: str, series: Any) -> Column:
    if series.dtype.kind == "c":
        return Column(name, pa.null(), "complex numbers")
    head = series.dropna().iloc[:_TYPED_ROWS] if series.dtype == object else series.iloc[:1]
    try:
        table = pa.table({name: _to_arrow(head)})
    except pa.ArrowException:
        # Numbers with an odd cell stay a feature, so that reading them reports the cell.
        mostly_numbers = sum(isinstance(value, int | float) for value in head) > len(head) / 2
        return Column(name, pa.string(), None if mostly_numbers else "mixed types")
    is_object = series.dtype == object
    return describe(table.schema, lambda _: table[0].chunks if is_object else _parts(series))[0]


def _parts(series: Any) -> Iterator[pa.Array]:
    for low in range(0, len(series), _TYPED_ROWS):
        yield from pa.chunked_array(_to_arrow(series.iloc[low : low + _TYPED_ROWS])).chunks
