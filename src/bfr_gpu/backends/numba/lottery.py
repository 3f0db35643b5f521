"""Kernels that go over an assignment's labels and distances."""

import numpy as np

from bfr_gpu.backends.hashing import scramble
from bfr_gpu.backends.numba.compiling import Pointer, Vector, inlined, inner, kernel
from bfr_gpu.backends.numba.exact import WEIGHTS, add_rows
from bfr_gpu.backends.numba.machine import address, advance, first_bit, prefetch
from bfr_gpu.backends.numba.simd import (
    LANE_NUMBERS,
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
    view,
)
from bfr_gpu.backends.numba.tables import Exact
from bfr_gpu.backends.numba.tiles import TILE, Rows, copy_row, next_block

# The lottery's numbers: per cost, the most per weight, the key's halves, first row, isolate all.
Terms = tuple[float, float, int, int, int, bool]
_scramble = inlined(scramble)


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
    terms: Terms,
    drawn: Pointer,
) -> int:
    """Mark the rows that are drawn, and return a bit for each that belongs to a fringe."""
    per_cost, most_per_weight, key_low, key_high, first_row, isolate_all = terms
    label, weight = load_like(labels, at, distances), _weights_at(weights, at, distances)
    numbers = load_like(address(LANE_NUMBERS), 0, distances) + (first_row + at)
    low, high = convert(numbers, np.uint32), convert(numbers >> 32, np.uint32)
    random = (convert(_scramble(low, high, key_low, key_high), np.float64) + 0.5) * 2.0**-32
    rejected = (label < -1) & (weight > 0.0)
    # Few rows come near being drawn, and looking up each one's cluster is slow.
    chance = weight * fma(distances, per_cost, most_per_weight)
    if bits(random < chance):
        picked = maximum(maximum(label, filled(label, -2) - label), 0)
        chance = weight * fma(distances, per_cost, gather(per_weight, picked))
    if isolate_all:
        chance = select(rejected, filled(chance, 1.0), chance)
    store(drawn, at, select(random < chance, filled(label, 1), 0))
    return bits(rejected & (chance < 1.0))


@inner
def _add_fringe(
    rows: Rows,
    exact: Exact,
    labels: np.ndarray,
    weights: np.ndarray,
    queue: Pointer,
    count: int,
    sums: Pointer,
    moments_at: int,
    stage: Pointer,
) -> None:
    """Add up the rows whose numbers are queued. The queue's far end serves as scratch."""
    members, shares = (
        view(advance(queue, TILE), np.int32),
        view(advance(queue, 2 * TILE), np.float64),
    )
    for i in range(count):
        row = queue[i]
        copy_row(rows, row, advance(stage, i * rows.d))
        members[i], shares[i] = -2 - labels[row], weights[row] if len(weights) else 1.0
        sums[WEIGHTS + 2 * members[i]] += shares[i]
    add_rows(stage, count, rows.d, members, shares, exact, advance(sums, moments_at))


@kernel
def draw_blocks(
    tickets: np.ndarray,
    rows: Rows,
    exact: Exact,
    labels: np.ndarray,
    distances: np.ndarray,
    weights: np.ndarray,
    per_weight: np.ndarray,
    terms: Terms,
    drawn: np.ndarray,
    totals: np.ndarray,
    moments_at: int,
    stage: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """Mark drawn rows, and add the fringe's moments to a line of `totals` per block."""
    given = (address(labels), weights, address(per_weight), terms, address(drawn))
    queue, adding = address(scratch), (rows, exact, labels, weights)
    while True:
        block, first_tile, last_tile = next_block(tickets, rows.n_tiles)
        if block < 0:
            return
        sums, count = advance(address(totals), block * totals.shape[1]), np.int64(0)
        for start in range(first_tile * TILE, last_tile * TILE, TILE):
            fringe = 0
            if start + TILE <= rows.n:
                for i in range(0, TILE, 16):
                    lanes = load(address(distances), start + i, 16)
                    fringe |= _draw_lanes(start + i, lanes, *given) << i
            else:
                for i in range(rows.n - start):
                    lane = load(address(distances), start + i, 1)
                    fringe |= _draw_lanes(start + i, lane, *given) << i
            # Fringe rows are scattered, so they queue while memory delivers them.
            while fringe:
                queue[count] = start + first_bit(fringe)
                prefetch(address(rows.data), queue[count] * rows.d * rows.itemsize)
                fringe, count = fringe & fringe - 1, count + 1
                if count == TILE:
                    _add_fringe(*adding, queue, count, sums, moments_at, address(stage))
                    count = np.int64(0)
        _add_fringe(*adding, queue, count, sums, moments_at, address(stage))
