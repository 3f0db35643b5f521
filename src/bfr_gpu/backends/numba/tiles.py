"""Bring rows of any stored type to the kernels, a tile at a time."""

from typing import NamedTuple

import numpy as np

from bfr_gpu.backends.numba.compiling import Pointer, Vector, inlined, inner, kernel
from bfr_gpu.backends.numba.machine import address, advance, prefetch, take_ticket, view_like
from bfr_gpu.backends.numba.simd import convert, load, select, store, view

TILE = 64
# Vector loads run up to this many values past a row's end, and mask what they do not need.
SLACK = 16
_TYPES = ("f4", "f8", "f2", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8")
_CODES = {np.dtype(name): code for code, name in enumerate(_TYPES)} | {np.dtype(bool): 3}
_NONE = np.empty(0, np.int64)


class Rows(NamedTuple):
    """Rows as raw bytes, so that one compiled kernel serves many types."""

    data: np.ndarray
    code: int
    itemsize: int
    n: int
    d: int
    native: bool  # already in the working type
    n_tiles: int
    # With a shortlist, tile t is rows order[starts[t]:starts[t + 1]], all of one group.
    order: np.ndarray
    starts: np.ndarray


def working_type(rows: np.ndarray) -> np.dtype:
    """The smaller of float32 and float64 that holds the rows."""
    return np.promote_types(rows.dtype, np.float32)


def as_tiles(rows: np.ndarray, groups: np.ndarray | None = None, n_groups: int = 0) -> Rows:
    n, d = rows.shape
    data = rows.reshape(-1).view(np.uint8)
    data.flags.writeable = False  # one signature for writable and read-only input
    order, starts, n_tiles = _NONE, _NONE, -(-n // TILE)
    if groups is not None:
        order, starts = np.empty(n, np.int64), np.empty(n_tiles + n_groups + 1, np.int64)
        n_tiles = _sort_into_tiles(groups, np.zeros(n_groups + 1, np.int64), order, starts)
    code = _CODES[rows.dtype]
    return Rows(data, code, rows.itemsize, n, d, code < 2, n_tiles, order, starts)


@kernel
def _sort_into_tiles(
    groups: np.ndarray, ends: np.ndarray, order: np.ndarray, starts: np.ndarray
) -> int:
    for i in range(len(groups)):
        ends[groups[i] + 1] += 1
    n_tiles = 0
    for group in range(len(ends) - 1):
        ends[group + 1] += ends[group]
        for start in range(ends[group], ends[group + 1], TILE):
            starts[n_tiles] = start
            n_tiles += 1
    starts[n_tiles] = len(groups)
    for i in range(len(groups)):
        order[ends[groups[i]]] = i
        ends[groups[i]] += 1
    return n_tiles


@inlined
def next_block(tickets: np.ndarray, n_tiles: int) -> tuple[int, int, int]:
    """An unclaimed block and its range of tiles; the block is -1 when none is left."""
    ticket, n_blocks = take_ticket(address(tickets)), tickets[1]
    if ticket >= n_blocks:
        return -1, 0, 0
    # Threads in neighbouring blocks would each clear the same fresh huge page of an output.
    block = ticket * (n_blocks * 3 // 8 | 1) % n_blocks
    return block, n_tiles * block // n_blocks, n_tiles * (block + 1) // n_blocks


@inlined
def present(count: int) -> int:
    """A bit for each of a tile's rows."""
    return -1 if count == TILE else (1 << count) - 1


@inlined
def prefetch_more(values: Pointer, fetched: int, more: int, most: int) -> int:
    """Ask for `more` of the `most` values to be brought into the cache."""
    until = min(fetched + more, most)
    while fetched < until:
        prefetch(values, fetched)
        fetched += 16
    return fetched


@inlined
def _copy(source: Pointer, target: Pointer, count: int) -> None:
    whole = count - count % 8
    for i in range(0, whole, 8):
        store(target, i, load(source, i, 8))
    for i in range(whole, count):
        store(target, i, load(source, i, 1))


@inlined
def _from_half(halves: Vector) -> Vector:
    """Move float16 bits into float32's fields, then correct the exponent by multiplying."""
    wide = convert(halves, np.uint32)
    size = (wide & 0x7FFF) << 13
    finite = view(view(size, np.float32) * 2.0**112, np.uint32)
    return view(select(size < 0x0F800000, finite, 0x7FC00000) | (wide >> 15 << 31), np.float32)


@inner
def widen(rows: Rows, first: int, n_rows: int, target: Pointer) -> None:
    """Copy consecutive rows to `target`, in its type."""
    source = advance(address(rows.data), first * rows.d * rows.itemsize)
    count, code = n_rows * rows.d, rows.code
    if rows.native:
        _copy(view_like(source, target), target, count)
    elif code == 0:
        _copy(view(source, np.float32), target, count)
    elif code == 2:
        halves, whole = view(source, np.uint16), count - count % 16
        for i in range(0, whole, 16):
            store(target, i, _from_half(load(halves, i, 16)))
        for i in range(whole, count):
            store(target, i, _from_half(load(halves, i, 1)))
    elif code == 3:
        _copy(source, target, count)
    elif code == 4:
        _copy(view(source, np.int8), target, count)
    elif code == 5:
        _copy(view(source, np.uint16), target, count)
    elif code == 6:
        _copy(view(source, np.int16), target, count)
    elif code == 7:
        _copy(view(source, np.uint32), target, count)
    elif code == 8:
        _copy(view(source, np.int32), target, count)
    elif code == 9:
        _copy(view(source, np.uint64), target, count)
    else:
        _copy(view(source, np.int64), target, count)


@inlined
def copy_row(rows: Rows, row: int, target: Pointer) -> None:
    """May write up to SLACK values too many."""
    at = row * rows.d
    if rows.native and at + rows.d + SLACK <= rows.n * rows.d:
        for j in range(0, rows.d, 8):
            store(target, j, load(view_like(address(rows.data), target), at + j, 8))
    else:
        widen(rows, row, np.int64(1), target)


@inlined
def fetch_tile(rows: Rows, tile: int, stage: Pointer) -> tuple[Pointer, int, int]:
    """A tile's values in the type of `stage`, its first position and its number of rows.

    A whole tile and SLACK more values can be read from the result, whatever that number is.
    """
    if len(rows.order):
        start = rows.starts[tile]
        count = rows.starts[tile + 1] - start
        for i in range(count):
            copy_row(rows, rows.order[start + i], advance(stage, i * rows.d))
        return stage, start, count
    start = tile * TILE
    count = min(TILE, rows.n - start)
    if rows.native and (start + TILE) * rows.d + SLACK <= rows.n * rows.d:
        return advance(view_like(address(rows.data), stage), start * rows.d), start, count
    widen(rows, start, count, stage)
    return stage, start, count
