"""Arrow record batches as blocks of numbers. Every tabular format ends up here."""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bfr_gpu.sources.batching import Block, Blocks
from bfr_gpu.sources.columns import EMPTY, INDEX, Column, Layout
from bfr_gpu.sources.copying import copy_parts
from bfr_gpu.sources.options import spell

# The usual types are told by a look-up, since every column of every batch is tested.
_PLAIN = {kind.id for kind in (pa.float32(), pa.float64(), pa.int32(), pa.int64())}
_MANY_COLUMNS = 48


def describe(schema: pa.Schema, read: Callable[[str], Iterable[pa.Array]]) -> list[Column]:
    """The columns of a table. `read` gives a column's values, to find a vector's length."""
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    columns = []
    for name, kind in zip(schema.names, schema.types, strict=True):
        reason, width = _reason(kind), None
        if reason is None and _is_list(kind):
            width = kind.list_size if pa.types.is_fixed_size_list(kind) else _width(read(name))
            reason = None if width else EMPTY
        if reason is None and (name in index or is_index_name(name)):
            reason = INDEX
        kept_as = pa.large_string() if pa.types.is_string_view(kind) else kind
        columns.append(Column(name, kept_as, reason, width or None))
    return columns


def is_index_name(name: str) -> bool:
    """Whether pandas or Dask made this name up for an index."""
    return name in ("Unnamed: 0", "__null_dask_index__") or name.startswith("__index_level_")


def _storage(kind: pa.DataType) -> pa.DataType:
    return kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind


def _is_list(kind: pa.DataType) -> bool:
    return isinstance(_storage(kind), pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _is_number(kind: pa.DataType) -> bool:
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
    return any(test(kind) for test in tests)


def _reason(kind: pa.DataType) -> str | None:
    if _is_number(kind) or (_is_list(kind) and _is_number(_storage(kind).value_type)):
        return None
    if pa.types.is_null(kind) or (_is_list(kind) and pa.types.is_null(_storage(kind).value_type)):
        return EMPTY
    if kind in (pa.string(), pa.large_string(), pa.string_view()):
        return "text"
    if pa.types.is_temporal(kind):
        return "date or time"
    return "categorical" if pa.types.is_dictionary(kind) else f"of type {kind}"


def _plain(array: pa.Array) -> pa.Array:
    return array.storage if isinstance(array, pa.ExtensionArray) else array


def _width(arrays: Iterable[pa.Array]) -> int | None:
    for array in arrays:
        lengths = pc.list_value_length(_plain(array)).drop_null()
        if len(lengths):
            return pc.mode(lengths)[0]["mode"].as_py()
    return None


def rows_per_block(layout: Layout, block_bytes: int) -> int:
    values = sum(width or 1 for width in layout.widths.values()) + 4 * len(layout.kept)
    return max(1, block_bytes // (8 * values))


def to_blocks(
    batches: Iterable[pa.RecordBatch], layout: Layout, shard: str, row: int, max_rows: int
) -> Blocks:
    """Convert at most `max_rows` at a time. `row` is the first row's number, for messages."""
    schema, as_matrix = pa.schema([]), False
    for batch in batches:
        if not batch.schema.equals(schema):
            schema, as_matrix = batch.schema, _is_wide_and_uniform(batch.schema, layout)
        for first in range(0, batch.num_rows, max_rows):
            part = batch if batch.num_rows <= max_rows else batch.slice(first, max_rows)
            yield _to_block(part, layout, as_matrix, shard, row)
            row += part.num_rows


def _is_wide_and_uniform(schema: pa.Schema, layout: Layout) -> bool:
    """Whether one more copy, made by Arrow, is cheaper than taking the columns one by one."""
    if len(layout.widths) < _MANY_COLUMNS or any(layout.widths.values()):
        return False
    kinds = {schema.field(name).type for name in layout.widths}
    return kinds in ({pa.float32()}, {pa.float64()})


def _to_block(
    batch: pa.RecordBatch, layout: Layout, as_matrix: bool, shard: str, row: int
) -> Block:
    kept = None
    if layout.kept.names:
        kept = pa.Table.from_batches([batch.select(layout.kept.names)]).cast(layout.kept)
    features = batch.select(list(layout.widths))
    if as_matrix:
        parts = [features.to_tensor(null_to_nan=True, row_major=False).to_numpy()]
    else:
        parts = [
            _numbers(column)
            if width is None and (column.type.id in _PLAIN or not _is_list(column.type))
            else _vectors(_plain(column), width or 1, name, shard, row)
            for column, (name, width) in zip(features.columns, layout.widths.items(), strict=True)
        ]
    return parts_block(parts, layout, kept)


def parts_block(parts: list[np.ndarray], layout: Layout, kept: pa.Table | None = None) -> Block:
    """`parts` holds the values of each of the layout's feature columns."""
    dtype = np.result_type(*{part.dtype for part in parts})
    return Block(len(parts[0]), dtype, partial(_fill, parts, layout.order), kept)


def _fill(parts: list[np.ndarray], order: list[int] | None, out: np.ndarray, first: int) -> None:
    if len(out) < len(parts[0]):
        parts = [part[first : first + len(out)] for part in parts]
    if order is None:
        copy_parts(out, parts)
    else:
        out[:] = np.column_stack(parts)[:, order]


def _numbers(array: pa.Array) -> np.ndarray:
    """The values in their own type, or in floats with NaN if any is null."""
    if array.type.id in _PLAIN:
        return array.to_numpy(zero_copy_only=False)
    if pa.types.is_decimal(array.type):
        # Arrow's direct cast is not always the nearest float, as parsing the digits is.
        array = array.cast(pa.string()).cast(pa.float64())
    elif not _is_number(array.type) or (array.null_count and pa.types.is_boolean(array.type)):
        array = array.cast(pa.float32())
    return array.to_numpy(zero_copy_only=False)


def _check_lengths(array: pa.Array, width: int, name: str, shard: str, row: int) -> None:
    lengths = pc.list_value_length(array) if _is_list(array.type) else pa.repeat(1, len(array))
    ragged = pc.index(pc.not_equal(lengths, width), True).as_py()
    if ragged >= 0:
        raise ValueError(
            f"{shard}: row {row + ragged} of column {name!r} has {lengths[ragged]} values, where "
            f"other rows have {width}. Give its vectors one length, or leave it out with "
            f"{spell('exclude', name)}."
        )


def _vectors(array: pa.Array, width: int, name: str, shard: str, row: int) -> np.ndarray:
    if array.null_count == len(array):
        return np.broadcast_to(np.float32(np.nan), (len(array), width))
    if getattr(array.type, "list_size", None) != width:
        _check_lengths(array, width, name, shard, row)
    present = array.flatten() if _is_list(array.type) else array.drop_null()
    values = _numbers(present).reshape(-1, width)
    if not array.null_count:
        return values
    rows = np.full((len(array), width), np.nan, np.promote_types(values.dtype, np.float16))
    rows[array.is_valid().to_numpy(zero_copy_only=False)] = values
    return rows
