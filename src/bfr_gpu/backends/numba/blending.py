"""The kernel that shares each row among the centres, for expectation-maximisation."""

import numpy as np

from bfr_gpu.backends.numba.assign import ROW_SCRATCH, gather_tile, tile_candidates
from bfr_gpu.backends.numba.compiling import Pointer, Vector, inlined, inner, kernel
from bfr_gpu.backends.numba.direct import score_all, transpose
from bfr_gpu.backends.numba.exact import by_width
from bfr_gpu.backends.numba.machine import address, advance, first_bit
from bfr_gpu.backends.numba.simd import (
    LANE_NUMBERS,
    bits,
    convert,
    filled,
    fma,
    lane_count,
    load,
    load_like,
    maximum,
    minimum,
    select,
    store,
    total,
    view,
)
from bfr_gpu.backends.numba.tables import Direct, Exact
from bfr_gpu.backends.numba.tiles import TILE, Rows, fetch_tile, next_block, present
from bfr_gpu.backends.numba.totals import COST, WEIGHTS, Totals, add_row, open_line, plus_row

_LEAST_SHARE = 3e-4


@inlined
def _half_power(exponent: Vector) -> Vector:
    """2**-exponent for exponents that are not negative, good to 1e-5."""
    exponent = minimum(exponent, 100.0)
    whole = convert(exponent + 0.5, np.int32)
    x = (convert(whole, np.float32) - exponent) * np.log(2.0)
    series = fma(fma(fma(fma(fma(x, 1 / 120, 1 / 24), x, 1 / 6), x, 0.5), x, 1.0), x, 1.0)
    return view(view(series, np.int32) - (whole << 23), np.float32)


@inlined
def _log(values: Vector) -> Vector:
    """The natural logarithm of values from 1 up, good to 1e-7."""
    whole = (view(values * np.sqrt(2.0), np.int32) >> 23) - 127
    near_one = view(view(values, np.int32) - (whole << 23), np.float32)
    x = (near_one - 1.0) / (near_one + 1.0)
    series = fma(fma(fma(x * x, 2 / 7, 2 / 5), x * x, 2 / 3), x * x, 2.0)
    return fma(convert(whole, np.float32), np.log(2.0), series * x)


@inner
def _to_shares(scores: Pointer, count: int, n_ids: int, unit: float, weights: Pointer) -> float:
    """Replace scores by shares relative to the row's best, dropping the negligible.

    Divides `weights` by each row's sum of shares, and returns the tile's cost.
    """
    cost = filled(load(weights, 0, 16), 0.0)
    for first in range(0, count, 16):
        best = load(scores, first, 16)
        for i in range(1, n_ids):
            best = minimum(load(scores, i * TILE + first, 16), best)
        added = filled(best, 0.0)
        for at in range(first, n_ids * TILE, TILE):
            # A score that overflowed leaves NaN here, and `maximum` turns that into an even share.
            behind = maximum((load(scores, at, 16) - best) * (0.5 / np.log(2.0) / unit), 0.0)
            share = _half_power(behind)
            share = select(share > _LEAST_SHARE, share, 0.0)
            store(scores, at, share)
            added = added + share
        weight, wide = load(weights, first, 16), np.float64
        costs = weight * fma(convert(best, wide), 1 / unit, convert(_log(added), wide) * -2.0)
        cost = cost + select(load(address(LANE_NUMBERS), 0, 16) < count - first, costs, 0.0)
        store(weights, first, weight / convert(added, wide))
    return total(cost)


@by_width
def _share_out(
    width: int,
    like: Vector,
    exact: Exact,
    values: Pointer,
    count: int,
    d: int,
    ids: Pointer,
    n_ids: int,
    shares: Pointer,
    weights: Pointer,
    line: Pointer,
    moments_at: int,
) -> None:
    for i in range(n_ids):
        sharing, taken = bits(load(shares, i * TILE, TILE) > 0.0) & present(count), 0.0
        centre = advance(address(exact.centres), ids[i] * width)
        moments = advance(line, moments_at + 2 * ids[i] * width)
        # Sums that fit in registers stay there, since every row would wait for the last one's.
        in_registers, zero = width == lane_count(like), filled(like, 0.0)
        first, second, home = zero, zero, load_like(centre, 0, like)
        while sharing:
            row = first_bit(sharing)
            share, at = weights[row] * shares[i * TILE + row], advance(values, row * d)
            if in_registers:
                first, second = plus_row(first, second, at, home, share)
            else:
                add_row(moments, at, centre, share, width, like)
            sharing, taken = sharing & sharing - 1, taken + share
        if in_registers:
            store(moments, 0, load_like(moments, 0, like) + first)
            store(moments, width, load_like(moments, width, like) + second)
        line[WEIGHTS + 2 * ids[i]] += taken


@kernel
def blend_blocks(
    tickets: np.ndarray,
    rows: Rows,
    exact: Exact,
    direct: Direct,
    groups: np.ndarray,
    candidates: np.ndarray,
    row_weights: np.ndarray,
    totals: Totals,
    stage: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """Add shared-out moments and the cost to a line of `totals` per block."""
    weights, d, n_ids = view(address(scratch), np.float64), rows.d, candidates.shape[1]
    scores = advance(address(scratch), ROW_SCRATCH)
    columns = advance(scores, (n_ids + 4) * TILE)
    while True:
        block, first_tile, last_tile = next_block(tickets, rows.n_tiles)
        if block < 0:
            return
        line = open_line(totals, block)
        for tile in range(first_tile, last_tile):
            values, start, count = fetch_tile(rows, tile, address(stage))
            ids = tile_candidates(rows, start, groups, candidates)
            transpose(values, count, d, direct, columns)
            score_all(columns, count, d, direct, ids, n_ids, scores)
            gather_tile(row_weights, rows, start, count, weights)
            line[COST] += _to_shares(scores, count, n_ids, direct.unit, weights)
            _share_out(
                exact, values, count, d, ids, n_ids, scores, weights, line, totals.moments_at
            )
