"""What the kernels add up: costs, weights and moments, in a line for each block of rows."""

from functools import reduce
from operator import iadd
from typing import NamedTuple

import numpy as np

from bfr_gpu.backends.numba.compiling import Pointer, Vector, inlined
from bfr_gpu.backends.numba.exact import by_width
from bfr_gpu.backends.numba.machine import address, advance, count_bits, keep_rolled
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
from bfr_gpu.backends.numba.tables import Exact, Layouts, aligned_zeros, round_up
from bfr_gpu.backends.numba.threads import block_count
from bfr_gpu.backends.numba.tiles import TILE
from bfr_gpu.backends.protocol import INVALID, Moments

# A line holds cost, peak cost and invalid rows; then accepted and rejected weight per centre;
# then, on a cache line, first and second moments per centre.
COST, PEAK, N_INVALID, _SPARE, WEIGHTS = 0, 1, 2, 3, 8
_MOST_BYTES = 16 << 20
_ROWS_PER_MOMENTS = 8192  # fewer rows do not repay clearing and adding up a block's moments
_COPIES = 4
_MOST_COPIED = 800  # values in a line, so that its copies stay in the nearest cache


class Totals(NamedTuple):
    """In ordered data each row waits for the last one's sums, so rows take turns at copies."""

    lines: np.ndarray  # (blocks, copies, size)
    moments_at: int  # 0 if no moments are kept
    spread: int  # from one copy to the next; 0 if there is only one


def empty_totals(layouts: Layouts, n: int, cycles: float, *, moments: bool) -> Totals:
    start = WEIGHTS + round_up(2 * layouts.k, 8)
    size = start + (2 * layouts.k * layouts.exact.width if moments else 0)
    most = _MOST_BYTES // (8 * size)
    if size > _ROWS_PER_MOMENTS:
        most = min(most, n // _ROWS_PER_MOMENTS)
    copied = size <= _MOST_COPIED and n >= 256 * size
    shape = block_count(cycles, max(most, 2)), _COPIES if copied else 1, size
    lines = aligned_zeros(shape[0] * shape[1] * size).reshape(shape)
    return Totals(lines, start if moments else 0, size if copied else 0)


def add_up(totals: Totals, layouts: Layouts) -> tuple[np.ndarray, np.ndarray, Moments]:
    """The summed line, the weight of all rows, and the moments of the accepted ones."""
    lines = totals.lines.reshape(-1, totals.lines.shape[2])
    line = reduce(iadd, lines) if len(lines) <= _COPIES else lines.sum(axis=0)
    accepted, rejected = line[WEIGHTS : WEIGHTS + 2 * layouts.k].reshape(-1, 2).T
    sums = line[totals.moments_at or len(line) :].reshape(-1, 2, layouts.exact.width)
    first, second = sums[:, 0, : layouts.d], sums[:, 1, : layouts.d]
    return line, accepted + rejected, Moments(accepted.copy(), first, second)


@inlined
def line_of(totals: Totals, block: int) -> Pointer:
    return advance(address(totals.lines), block * totals.lines.shape[1] * totals.lines.shape[2])


@inlined
def add_row(
    sums: Pointer, row: Pointer, centre: Pointer, weight: float, width: int, like: Vector
) -> None:
    """Add a row to one centre's moments. The padding collects rubbish, which nobody reads."""
    for j in range(0, width, lane_count(like)):
        keep_rolled()
        apart = convert(load_like(row, j, like), np.float64) - load_like(centre, j, like)
        weighted = apart * weight
        store(sums, j, load_like(sums, j, like) + weighted)
        store(sums, width + j, fma(weighted, apart, load_like(sums, width + j, like)))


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
) -> None:
    """Add the rows whose label is not negative to their centres' moments."""
    centres, moments = address(exact.centres), advance(line, totals.moments_at)
    for i in range(count):
        at = labels[i] * width
        if at >= 0:
            sums = advance(moments, 2 * at + (i & _COPIES - 1) * totals.spread)
            add_row(sums, advance(values, i * d), advance(centres, at), weights[i], width, like)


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
    for i in range(0, count, 16):
        picked, distance, tested = load(labels, i, 16), load(near, i, 16), load(scaled, i, 16)
        valid = (distance < np.inf) & (load(address(LANE_NUMBERS), 0, 16) < count - i)
        rejected = filled(tested, cutoff) <= tested
        label = select(rejected, filled(picked, -2) - picked, picked)
        store(labels, i, select(valid, label, INVALID))
        store(near, i, select(valid, distance, np.nan))
        store(scaled, i, select(valid, tested, np.nan))
        slot = picked + picked + select(rejected, filled(picked, WEIGHTS + 1), WEIGHTS)
        store(slots, i, select(valid, slot, _SPARE) + copies)
        costs = select(valid, distance * load(weights, i, 16), 0.0)
        cost, peak = cost + costs, maximum(costs, peak)
        line[N_INVALID] += min(count - i, 16) - count_bits(bits(valid))
    for i in range(count):
        line[slots[i]] += weights[i]
    line[COST] += total(cost)
    line[PEAK] = max(line[PEAK], highest(peak))
