"""Kernels that go over an assignment's labels and distances."""

import numpy as np

from bfr_gpu.backends.hashing import scramble
from bfr_gpu.backends.numba.compiling import Pointer, Vector, inlined, inner, kernel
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
    total,
    view,
)
from bfr_gpu.backends.numba.tables import Exact
from bfr_gpu.backends.numba.tiles import TILE, Rows, copy_row, next_block
from bfr_gpu.backends.numba.totals import WEIGHTS, Totals, add_rows, line_of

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
) -> tuple[int, int]:
    """A bit for each row that is drawn, and one for each that belongs to a fringe."""
    per_cost, most_per_weight, key_low, key_high, first_row, isolate_all = terms
    label, weight = load_like(labels, at, distances), _weights_at(weights, at, distances)
    lanes = convert(load_like(address(LANE_NUMBERS), 0, distances), np.uint32)
    low, high = lanes + (first_row + at), filled(lanes, (first_row + at) >> 32)
    high = select(low < lanes, high + 1, high)
    random = fma(convert(_scramble(low, high, key_low, key_high), np.float64), 2.0**-32, 2.0**-33)
    rejected = (label < -1) & (weight > 0.0)
    # Few rows come near being drawn, and looking up each one's cluster is slow.
    chance = weight * fma(distances, per_cost, most_per_weight)
    if not (isolate_all or bits(random < chance)):
        return 0, bits(rejected & (chance < 1.0))
    picked = maximum(maximum(label, filled(label, -2) - label), 0)
    chance = weight * fma(distances, per_cost, gather(per_weight, picked))
    if isolate_all:
        chance = select(rejected, filled(chance, 1.0), chance)
    return bits(random < chance), bits(rejected & (chance < 1.0))


@inner
def _add_fringe(
    rows: Rows,
    exact: Exact,
    labels: np.ndarray,
    weights: np.ndarray,
    queue: Pointer,
    count: int,
    line: Pointer,
    totals: Totals,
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
        line[WEIGHTS + 2 * members[i]] += shares[i]
    add_rows(exact, stage, count, rows.d, members, shares, line, totals)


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
    totals: Totals,
    stage: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """Set a bit in each tile's word of `drawn`, and add up the fringe in `totals`."""
    given = (address(labels), weights, address(per_weight), terms)
    queue, adding = address(scratch), (rows, exact, labels, weights)
    while True:
        block, first_tile, last_tile = next_block(tickets, rows.n_tiles)
        if block < 0:
            return
        line, count = line_of(totals, block), np.int64(0)
        for tile in range(first_tile, last_tile):
            start, won, fringe = tile * TILE, 0, 0
            if start + TILE <= rows.n:
                for i in range(0, TILE, 16):
                    found = _draw_lanes(start + i, load(address(distances), start + i, 16), *given)
                    won, fringe = won | found[0] << i, fringe | found[1] << i
            else:
                for i in range(rows.n - start):
                    found = _draw_lanes(start + i, load(address(distances), start + i, 1), *given)
                    won, fringe = won | found[0] << i, fringe | found[1] << i
            drawn[tile] = won
            # Fringe rows are scattered, so they queue while memory delivers them.
            while fringe:
                queue[count] = start + first_bit(fringe)
                prefetch(address(rows.data), queue[count] * rows.d * rows.itemsize)
                fringe, count = fringe & fringe - 1, count + 1
                if count == TILE:
                    _add_fringe(*adding, queue, count, line, totals, address(stage))
                    count = np.int64(0)
        _add_fringe(*adding, queue, count, line, totals, address(stage))


@kernel
def list_bits(words: np.ndarray, positions: np.ndarray) -> None:
    """Write the number of each bit that is set."""
    count = 0
    for tile in range(len(words)):
        word = words[tile]
        while word:
            positions[count] = tile * TILE + first_bit(word)
            word, count = word & word - 1, count + 1
