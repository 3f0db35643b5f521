"""Kernels that go over an assignment's labels and distances."""

import numpy as np

from bfr_gpu.backends.hashing import scramble
from bfr_gpu.backends.numba.compiling import Pointer, Vector, inlined, kernel
from bfr_gpu.backends.numba.exact import WEIGHTS, add_rows
from bfr_gpu.backends.numba.machine import address, advance, first_bit
from bfr_gpu.backends.numba.simd import (
    bits,
    convert,
    filled,
    fma,
    gather,
    load,
    load_like,
    maximum,
    select,
    store,
    total,
)
from bfr_gpu.backends.numba.tables import Exact
from bfr_gpu.backends.numba.tiles import TILE, Rows, next_block, widen

_scramble = inlined(scramble)
_LANE_NUMBERS = np.arange(16)


@inlined
def _weights_at(weights: np.ndarray, at: int, like: Vector) -> Vector:
    return load_like(address(weights), at, like) if len(weights) else filled(like, 1.0)


@inlined
def _clip(distances: np.ndarray, weights: np.ndarray, at: int, cap: float, like: Vector) -> Vector:
    costs = load_like(address(distances), at, like) * _weights_at(weights, at, like)
    return select(costs < cap, costs, 0.0), select(filled(like, cap) <= costs, filled(like, 1), 0)


@kernel
def clip_costs(distances: np.ndarray, weights: np.ndarray, cap: float) -> tuple[float, float]:
    whole = len(distances) - len(distances) % 16
    below = above = 0.0
    if whole:
        sums = counts = filled(load(address(distances), 0, 16), 0.0)
        for at in range(0, whole, 16):
            costs, clipped = _clip(distances, weights, at, cap, sums)
            sums, counts = sums + costs, counts + clipped
        below, above = total(sums), total(counts)
    for at in range(whole, len(distances)):
        cost, one = _clip(distances, weights, at, cap, load(address(distances), at, 1))
        below, above = below + total(cost), above + total(one)
    return below, above


@inlined
def _draw_lanes(
    at: int,
    distances: Vector,
    labels: Pointer,
    weights: np.ndarray,
    per_weight: Pointer,
    terms: tuple[float, int, int, int, bool],
    drawn: Pointer,
) -> int:
    """Mark the rows that are drawn, and return a bit for each that belongs to a fringe."""
    per_cost, key_low, key_high, first_row, isolate_all = terms
    label, weight = load_like(labels, at, distances), _weights_at(weights, at, distances)
    picked = maximum(maximum(label, filled(label, -2) - label), 0)
    chance = weight * fma(distances, per_cost, gather(per_weight, picked))
    rejected = (label < -1) & (weight > 0.0)
    if isolate_all:
        chance = select(rejected, filled(chance, 1.0), chance)
    numbers = load_like(address(_LANE_NUMBERS), 0, distances) + (first_row + at)
    low, high = convert(numbers, np.uint32), convert(numbers >> 32, np.uint32)
    random = (convert(_scramble(low, high, key_low, key_high), np.float64) + 0.5) * 2.0**-32
    store(drawn, at, select(random < chance, filled(label, 1), 0))
    return bits(rejected & (chance < 1.0))


@kernel
def draw_blocks(
    tickets: np.ndarray,
    rows: Rows,
    exact: Exact,
    labels: np.ndarray,
    distances: np.ndarray,
    weights: np.ndarray,
    per_weight: np.ndarray,
    terms: tuple[float, int, int, int, bool],
    drawn: np.ndarray,
    totals: np.ndarray,
    moments_at: int,
    stage: np.ndarray,
    members: np.ndarray,
    member_weights: np.ndarray,
) -> None:
    """Mark drawn rows, and add the fringe's moments to a line of `totals` per block."""
    given = (address(labels), weights, address(per_weight), terms, address(drawn))
    while True:
        block, first_tile, last_tile = next_block(tickets, rows.n_tiles)
        if block < 0:
            return
        sums = advance(address(totals), block * totals.shape[1])
        for start in range(first_tile * TILE, last_tile * TILE, TILE):
            fringe, count = 0, 0
            if start + TILE <= rows.n:
                for i in range(0, TILE, 16):
                    lanes = load(address(distances), start + i, 16)
                    fringe |= _draw_lanes(start + i, lanes, *given) << i
            else:
                for i in range(rows.n - start):
                    lane = load(address(distances), start + i, 1)
                    fringe |= _draw_lanes(start + i, lane, *given) << i
            while fringe:
                row = start + first_bit(fringe)
                fringe &= fringe - 1
                widen(rows, row, np.int64(1), advance(address(stage), count * rows.d))
                members[count] = -2 - labels[row]
                member_weights[count] = weights[row] if len(weights) else 1.0
                sums[WEIGHTS + 2 * members[count]] += member_weights[count]
                count += 1
            if count:
                values, moments = address(stage), advance(sums, moments_at)
                ids, shares = address(members), address(member_weights)
                add_rows(values, count, rows.d, ids, shares, exact, moments)
