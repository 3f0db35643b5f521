"""Data frames as shards: pandas, and whatever else converts to an Arrow table."""

import hashlib
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from bfr_gpu.sources.arrow import describe, parts_block, rows_per_block, to_blocks
from bfr_gpu.sources.batching import Blocks, load_dtype
from bfr_gpu.sources.columns import INDEX, Column, Header, Layout
from bfr_gpu.sources.options import spell
from bfr_gpu.sources.shards import MIB, Shard

_TYPED_ROWS = 1000  # of a pandas object column, looked at to find its type


class FrameShard(Shard):
    in_memory = True

    def working_bytes(self, layout: Layout, block_bytes: int) -> int:
        return 5 * block_bytes + 8 * MIB

    def fingerprint(self, layout: Layout) -> str:
        digest = hashlib.sha256()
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
        values = [_values(series) for _, series in frame.items()]
        columns = [_describe_values(*pair) for pair in zip(names, values, strict=True)]
        self._values = dict(zip(names, values, strict=True))
        for name in frame.index.names:
            if named and isinstance(name, str) and name not in self._values:
                self._values[name] = _values(frame.index.get_level_values(name))
                column = _describe_values(name, self._values[name])
                columns.append(column._replace(reason=column.reason or INDEX))
        self.header = Header(columns, named, len(frame))

    def blocks(self, layout: Layout, start: int, block_bytes: int) -> Blocks:
        step = rows_per_block(layout, block_bytes)
        columns = [self._values[name] for name in layout.widths]
        if layout.kept.names or layout.order is not None or not all(map(_is_ready, columns)):
            yield from to_blocks(self._batches(layout, start, step), layout, self.name, start, step)
            return
        # These blocks hold no copies, so they can be larger, and each column is handled less often.
        for low in range(start, self.header.n_rows or 0, 4 * step):
            yield parts_block([values[low : low + 4 * step] for values in columns], layout)

    def _batches(self, layout: Layout, start: int, step: int) -> Iterator[pa.RecordBatch]:
        kept = set(layout.kept.names)
        for low in range(start, self.header.n_rows or 0, step):
            arrays = {}
            for name in layout.needed:
                try:
                    arrays[name] = _to_arrow(self._values[name][low : low + step], name in kept)
                except pa.ArrowException as error:
                    raise ValueError(
                        f"Column {name!r} mixes types ({error.args[0]}). Convert it, or leave it "
                        f"out with {spell('exclude', name)}."
                    ) from None
            yield from pa.table(arrays).to_batches()


def _values(series: Any) -> Any:
    """What a series or an index holds, in the form that is quickest to slice."""
    is_plain = isinstance(series.dtype, np.dtype) and series.dtype.kind in "biufcO"
    return series.to_numpy() if is_plain else series.array


def _is_ready(values: Any) -> bool:
    is_numeric = isinstance(values, np.ndarray) and values.dtype.kind in "iuf"
    return is_numeric and values.dtype == load_dtype(values.dtype)


def _to_arrow(values: Any, nan_as_null: bool = True) -> pa.ChunkedArray:
    """Looking for NaN in floats takes longer than clustering them, and features need not."""
    if hasattr(values, "to_dense"):
        values = values.to_dense()
    is_plain = isinstance(values, np.ndarray) and values.dtype.kind in "iuf"
    if is_plain:
        values = values.astype(load_dtype(values.dtype), copy=False)
    array = pa.array(values, from_pandas=nan_as_null or not is_plain)
    return array if isinstance(array, pa.ChunkedArray) else pa.chunked_array([array])


def _describe_values(name: str, values: Any) -> Column:
    if values.dtype.kind == "c":
        return Column(name, pa.null(), "complex numbers")
    if isinstance(values, np.ndarray) and values.dtype == object:
        present = (value for value in values if value is not None and value is not np.nan)
        values = np.fromiter(islice(present, _TYPED_ROWS), object)
    try:
        head = _to_arrow(values[:_TYPED_ROWS])
    except pa.ArrowException:
        # Numbers with an odd cell stay a feature, so that reading them reports the cell.
        numbers = [isinstance(value, int | float) for value in values[:_TYPED_ROWS]]
        return Column(name, pa.string(), None if np.mean(numbers) > 0.5 else "mixed types")
    return describe(pa.schema({name: head.type}), lambda _: _to_arrow(values).chunks)[0]
