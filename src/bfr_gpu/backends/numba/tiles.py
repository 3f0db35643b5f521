"""Bring rows of any stored type to the kernels, a tile at a time."""

from typing import NamedTuple

import numpy as np

from bfr_gpu.backends.numba.compiling import Pointer, inlined, kernel
from bfr_gpu.backends.numba.machine import (
    address,
    advance,
    call_copier,
    keep_rolled,
    prefetch,
    take_ticket,
    view_like,
)
from bfr_gpu.backends.numba.simd import load, store
from bfr_gpu.backends.numba.widening import widener

TILE = 64
# Vector loads run up to this many values past a row's end, and mask what they do not need.
SLACK = 16
_NONE = np.empty(0, np.int64)


class Rows(NamedTuple):
    """Rows as raw bytes, so that one compiled kernel serves many types."""

    data: np.ndarray
    widener: int  # an address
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


def as_tiles(
    rows: np.ndarray, working: np.dtype, groups: np.ndarray | None = None, n_groups: int = 0
) -> Rows:
    n, d = rows.shape
    data = rows.reshape(-1).view(np.uint8)
    data.flags.writeable = False  # one signature for writable and read-only input
    order, starts, n_tiles = _NONE, _NONE, -(-n // TILE)
    if groups is not None:
        order, starts = np.empty(n, np.int64), np.empty(n_tiles + n_groups + 1, np.int64)
        n_tiles = _sort_into_tiles(groups, np.zeros(n_groups + 1, np.int64), order, starts)
    widens = widener(rows.dtype, working).address
    return Rows(data, widens, rows.itemsize, n, d, rows.dtype == working, n_tiles, order, starts)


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
        keep_rolled()
        prefetch(values, fetched)
        fetched += 16
    return fetched


@inlined
def widen(rows: Rows, first: int, n_rows: int, target: Pointer) -> None:
    """Copy consecutive rows to `target`, in the working type."""
    source = advance(address(rows.data), first * rows.d * rows.itemsize)
    call_copier(rows.widener, source, target, n_rows * rows.d)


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
