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
    highest,
    load,
    load_like,
    maximum,
    select,
    store,
    total,
    view,
)
from bfr_gpu.backends.numba.tables import Exact
from bfr_gpu.backends.numba.tiles import TILE, Rows, copy_row, next_block, present
from bfr_gpu.backends.numba.totals import WEIGHTS, Totals, add_rows, open_line
from bfr_gpu.backends.protocol import INVALID

# The lottery's numbers: per cost, the most per weight, the key's halves, first row, isolate all.
Terms = tuple[float, float, int, int, int, bool]
_AHEAD = 8 * TILE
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
def _random_numbers(start: int, terms: Terms) -> Vector:
    """The random uint32 of each row in a tile."""
    _, _, key_low, key_high, first_row, _ = terms
    lanes = convert(load(address(LANE_NUMBERS), 0, TILE), np.uint32)
    low, high = lanes + (first_row + start), filled(lanes, (first_row + start) >> 32)
    return _scramble(low, select(low < lanes, high + 1, high), key_low, key_high)


@inlined
def _contenders(
    start: int,
    numbers: Vector,
    labels: Pointer,
    distances: Pointer,
    weights: np.ndarray,
    terms: Terms,
) -> int:
    """A bit for each row of a full tile that is rejected, or that the best chance would draw."""
    per_cost, most_per_weight = terms[:2]
    best = filled(load(distances, start, 16), 0.0)
    for at in range(start, start + TILE, 16):
        prefetch(labels, at + _AHEAD)
        prefetch(distances, at + _AHEAD)
        prefetch(distances, at + _AHEAD + 8)
        chance = fma(load(distances, at, 16), per_cost, most_per_weight)
        best = maximum(chance * _weights_at(weights, at, chance), best)
    limit = np.uint32(min(highest(best) * 2.0**32, 2.0**32 - 1))
    return bits(numbers <= limit) | bits(load(labels, start, TILE) < INVALID)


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
    add_rows(exact, stage, count, rows.d, members, shares, line, totals, advance(queue, 3 * TILE))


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
    per_cost, isolate_all = terms[0], terms[-1]
    found, near, odds = address(labels), address(distances), address(per_weight)
    random, queue = view(address(scratch), np.uint32), advance(address(scratch), TILE)
    adding = (rows, exact, labels, weights)
    while True:
        block, first_tile, last_tile = next_block(tickets, rows.n_tiles)
        if block < 0:
            return
        line, count = open_line(totals, block), np.int64(0)
        for tile in range(first_tile, last_tile):
            start, won, numbers = tile * TILE, 0, _random_numbers(tile * TILE, terms)
            store(random, 0, numbers)
            if start + TILE <= rows.n:
                left = _contenders(start, numbers, found, near, weights, terms)
            else:
                left = present(rows.n - start)
            while left:
                i, left = first_bit(left), left & left - 1
                row, label = start + i, found[start + i]
                weight = address(weights)[row] if len(weights) else 1.0
                rejected = label < INVALID and weight > 0
                chance = weight * (per_cost * near[row] + odds[max(label, -2 - label, 0)])
                chance = 1.0 if rejected and isolate_all else chance
                won |= ((random[i] + 0.5) * 2.0**-32 < chance) << i
                if rejected and chance < 1:
                    # Fringe rows are scattered, so they queue while memory delivers them.
                    prefetch(address(rows.data), row * rows.d * rows.itemsize)
                    queue[count], count = row, count + 1
                    if count == TILE:
                        _add_fringe(*adding, queue, count, line, totals, address(stage))
                        count = np.int64(0)
            drawn[tile] = won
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
