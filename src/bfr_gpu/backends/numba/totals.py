"""What the kernels add up: costs, weights and moments, in a line for each block of rows."""

from functools import reduce
from operator import iadd
from typing import NamedTuple

import numpy as np

from bfr_gpu.backends.numba.compiling import Pointer, Vector, inlined
from bfr_gpu.backends.numba.exact import by_width
from bfr_gpu.backends.numba.machine import address, advance, count_bits, keep_rolled
from bfr_gpu.backends.numba.padding import aligned_empty, round_up
from bfr_gpu.backends.numba.simd import (
    LANE_NUMBERS,
    bits,
    convert,
    filled,
    fma,
    highest,
    lane_count,
    load,
    load_like,
    maximum,
    select,
    store,
    total,
)
from bfr_gpu.backends.numba.tables import Exact, Layouts
from bfr_gpu.backends.numba.threads import block_count
from bfr_gpu.backends.numba.tiles import TILE
from bfr_gpu.backends.protocol import INVALID, Moments

# A line holds cost, peak cost and invalid rows; then accepted and rejected weight per centre;
# then, on a cache line, first and second moments: per centre, and last those of rejected rows.
COST, PEAK, N_INVALID, _SPARE, WEIGHTS = 0, 1, 2, 3, 8
_MOST_BYTES = 16 << 20
_ROWS_PER_MOMENTS = 8192  # fewer rows do not repay clearing and adding up a block's moments
_COPIES = 4
_MOST_COPIED = 800  # values in frequent use, so that their copies stay in the nearest cache


class Totals(NamedTuple):
    lines: np.ndarray  # (blocks, size); each block clears its own
    moments_at: int  # 0 if no moments are kept
    sorts_rejected: bool  # their moments are kept per centre; else all go to one unread place
    # In ordered data each row waits for the last one's sums, so rows take turns at copies.
    spread: int = 0  # from one copy to the next; 0 if there are none


def empty_totals(
    layouts: Layouts, n: int, cycles: float, *, moments: bool, sorts_rejected: bool = False
) -> Totals:
    k = layouts.k
    start = WEIGHTS + round_up(2 * k, 8)
    size = start + moments * 2 * layouts.exact.width * (k + (k if sorts_rejected else 1))
    most = _MOST_BYTES // (8 * size)
    if size > _ROWS_PER_MOMENTS:
        most = min(most, n // _ROWS_PER_MOMENTS)
    lines = aligned_empty(block_count(cycles, max(most, 2)) * size).reshape(-1, size)
    return Totals(lines, start if moments else 0, sorts_rejected)


def with_copies(totals: Totals, n: int) -> Totals:
    """The totals, with copies if `n` rows repay them. A thread then needs `copy_room`."""
    size = totals.lines.shape[1]
    busy = size // (1 + totals.sorts_rejected)
    return totals._replace(spread=size) if busy <= _MOST_COPIED and n >= 256 * busy else totals


def copy_room(totals: Totals) -> np.ndarray:
    return aligned_empty(_COPIES * totals.spread)


class Sums(NamedTuple):
    line: np.ndarray
    weight: np.ndarray  # of all rows
    accepted: Moments
    rejected_first: np.ndarray  # of use only with `sorts_rejected`, and with no invalid row


def add_up(totals: Totals, layouts: Layouts) -> Sums:
    lines, k, d = totals.lines, layouts.k, layouts.d
    line = reduce(iadd, lines) if len(lines) <= 4 else lines.sum(axis=0)
    accepted, rejected = line[WEIGHTS : WEIGHTS + 2 * k].reshape(-1, 2).T
    sums = line[totals.moments_at or len(line) :].reshape(-1, 2, layouts.exact.width)
    moments = Moments(accepted.copy(), sums[:k, 0, :d], sums[:k, 1, :d])
    return Sums(line, accepted + rejected, moments, sums[k:, 0, :d])


@inlined
def _clear(values: Pointer, count: int) -> Pointer:
    for at in range(0, count, 8):
        store(values, at, filled(load(values, at, 8), 0.0))
    return values


@inlined
def open_line(totals: Totals, block: int) -> Pointer:
    size = totals.lines.shape[1]
    return _clear(advance(address(totals.lines), block * size), size)


@inlined
def open_copies(totals: Totals, line: Pointer, room: np.ndarray) -> Pointer:
    """Where to add up a block, until `fold_copies`."""
    return _clear(address(room), len(room)) if totals.spread else line


@inlined
def fold_copies(totals: Totals, line: Pointer, copies: Pointer) -> None:
    for at in range(0, totals.spread, 8):
        sums = load(copies, at, 8)
        for copy in range(1, _COPIES):
            sums = sums + load(copies, copy * totals.spread + at, 8)
        store(line, at, sums)


@inlined
def plus_row(
    first: Vector, second: Vector, row: Pointer, centre: Vector, weight: float
) -> tuple[Vector, Vector]:
    apart = convert(load_like(row, 0, centre), np.float64) - centre
    return fma(apart, weight, first), fma(apart * weight, apart, second)


@inlined
def add_row(
    sums: Pointer, row: Pointer, centre: Pointer, weight: float, width: int, like: Vector
) -> None:
    """Add a row to one centre's moments. The padding collects rubbish, which nobody reads."""
    for j in range(0, width, lane_count(like)):
        keep_rolled()
        first, second = load_like(sums, j, like), load_like(sums, width + j, like)
        first, second = plus_row(first, second, advance(row, j), load_like(centre, j, like), weight)
        store(sums, j, first)
        store(sums, width + j, second)


@by_width
def add_rows(
    width: int,
    like: Vector,
    exact: Exact,
    values: Pointer,
    count: int,
    d: int,
    labels: Pointer,
    weights: Pointer,
    line: Pointer,
    totals: Totals,
    scratch: Pointer,
) -> None:
    """Add rows to the moments that their labels name. Takes 2 * TILE int64 of scratch."""
    centres, moments, k = address(exact.centres), advance(line, totals.moments_at), len(exact.bias)
    homes, places = scratch, advance(scratch, TILE)
    copies = (load(address(LANE_NUMBERS), 0, 16) & _COPIES - 1) * totals.spread
    for i in range(0, count, 16):
        label = load(labels, i, 16)
        picked = maximum(maximum(label, filled(label, -2) - label), 0)
        slot = select(label < 0, picked * totals.sorts_rejected + k, picked)
        store(homes, i, convert(picked, np.int64) * width)
        store(places, i, convert(slot, np.int64) * (2 * width) + copies)
    for i in range(count):
        sums, centre = advance(moments, places[i]), advance(centres, homes[i])
        add_row(sums, advance(values, i * d), centre, weights[i], width, like)


@inlined
def accept_tile(labels: Pointer, cost: float, line: Pointer, spread: int) -> None:
    """Add up a full tile of valid, accepted rows of weight 1."""
    line[COST] += cost
    for i in range(TILE):
        line[WEIGHTS + 2 * labels[i] + (i & _COPIES - 1) * spread] += 1.0


@inlined
def judge(
    count: int,
    labels: Pointer,
    weights: Pointer,
    near: Pointer,
    scaled: Pointer,
    cutoff: float,
    line: Pointer,
    spread: int,
    slots: Pointer,
) -> None:
    """Turn picks into labels, and add up weights and costs."""
    cost = peak = filled(load(near, 0, 16), 0.0)
    copies = convert((load(address(LANE_NUMBERS), 0, 16) & _COPIES - 1) * spread, np.int32)
    all_valid = count == TILE and total(load(near, 0, TILE)) < np.inf
    for i in range(0, count, 16):
        picked, distance, tested = load(labels, i, 16), load(near, i, 16), load(scaled, i, 16)
        rejected = filled(tested, cutoff) <= tested
        label = select(rejected, filled(picked, -2) - picked, picked)
        slot = picked + picked + select(rejected, filled(picked, WEIGHTS + 1), WEIGHTS)
        costs = distance * load(weights, i, 16)
        if not all_valid:
            valid = (distance < np.inf) & (load(address(LANE_NUMBERS), 0, 16) < count - i)
            label, slot = select(valid, label, INVALID), select(valid, slot, _SPARE)
            costs = select(valid, costs, 0.0)
            store(near, i, select(valid, distance, np.nan))
            store(scaled, i, select(valid, tested, np.nan))
            line[N_INVALID] += min(count - i, 16) - count_bits(bits(valid))
        store(labels, i, label)
        store(slots, i, slot + copies)
        cost, peak = cost + costs, maximum(costs, peak)
    for i in range(count):
        line[slots[i]] += weights[i]
    line[COST] += total(cost)
    line[PEAK] = max(line[PEAK], highest(peak))
