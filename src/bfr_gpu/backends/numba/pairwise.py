"""Kernels that need more of a row's scores than the best."""

import numpy as np

from bfr_gpu.backends.numba.assign import ROW_SCRATCH, gather_tile, tile_candidates
from bfr_gpu.backends.numba.compiling import Pointer, Vector, inlined, inner, kernel
from bfr_gpu.backends.numba.direct import score_all, transpose
from bfr_gpu.backends.numba.machine import address, advance, first_bit
from bfr_gpu.backends.numba.simd import (
    bits,
    convert,
    filled,
    fma,
    four_columns,
    lane_count,
    load,
    maximum,
    minimum,
    root,
    select,
    store,
    view,
)
from bfr_gpu.backends.numba.tables import Direct, Exact
from bfr_gpu.backends.numba.tiles import TILE, Rows, fetch_tile, next_block, present, widen
from bfr_gpu.backends.numba.totals import COST, WEIGHTS, Totals, add_row, line_of

CHUNK = 64  # centres scored at once, so that their scores stay in the cache
_LEAST_SHARE = 3e-4


@inner
def _write_scores(
    scores: Pointer, count: int, size: int, unit: float, take_root: bool, out: Pointer, k: int
) -> None:
    """Transpose a chunk of scores into the output's rows."""
    for at in range(0, size * TILE, 8):
        values = load(scores, at, 8) * (1 / unit)
        store(scores, at, root(values) if take_root else values)
    step = lane_count(four_columns(scores, 0, 0)[0])
    whole_rows, whole = count - count % 4, size - size % step
    for row in range(0, whole_rows, 4):
        for i in range(0, whole, step):
            a, b, c, e = four_columns(scores, i * TILE + row, TILE)
            store(out, row * k + i, a)
            store(out, (row + 1) * k + i, b)
            store(out, (row + 2) * k + i, c)
            store(out, (row + 3) * k + i, e)
    for row in range(count):
        for i in range(whole if row < whole_rows else 0, size):
            out[row * k + i] = scores[i * TILE + row]


@kernel
def score_blocks(
    tickets: np.ndarray,
    rows: Rows,
    direct: Direct,
    ids: np.ndarray,
    take_root: bool,
    out: np.ndarray,
    stage: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """Fill `out` with every score, in float64 throughout."""
    scores, k, d = address(scratch), len(ids), rows.d
    columns = advance(scores, (CHUNK + 4) * TILE)
    while True:
        block, first_tile, last_tile = next_block(tickets, rows.n_tiles)
        if block < 0:
            return
        for start in range(first_tile * TILE, last_tile * TILE, TILE):
            count = min(TILE, rows.n - start)
            widen(rows, start, count, address(stage))
            transpose(address(stage), count, d, direct, columns)
            for first in range(0, k, CHUNK):
                size, target = min(CHUNK, k - first), advance(address(out), start * k + first)
                score_all(columns, count, d, direct, advance(address(ids), first), size, scores)
                _write_scores(scores, count, size, direct.unit, take_root, target, k)


@inlined
def _insert(distances: Pointer, indices: Pointer, count: int, distance: float, index: int) -> None:
    at = count - 1
    while at > 0 and distances[at - 1] > distance:
        distances[at], indices[at] = distances[at - 1], indices[at - 1]
        at -= 1
    distances[at], indices[at] = distance, index


@kernel
def neighbour_blocks(
    tickets: np.ndarray,
    rows: Rows,
    direct: Direct,
    ids: np.ndarray,
    indices: np.ndarray,
    distances: np.ndarray,
    stage: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """Keep each row's lowest scores, in order. `distances` starts out infinite."""
    worst, wanted, d = address(scratch), indices.shape[1], rows.d
    scores = advance(worst, TILE)
    columns = advance(scores, (CHUNK + 4) * TILE)
    while True:
        block, first_tile, last_tile = next_block(tickets, rows.n_tiles)
        if block < 0:
            return
        for tile in range(first_tile, last_tile):
            values, start, count = fetch_tile(rows, tile, address(stage))
            transpose(values, count, d, direct, columns)
            store(worst, 0, filled(load(worst, 0, TILE), np.inf))
            for first in range(0, len(ids), CHUNK):
                size = min(CHUNK, len(ids) - first)
                score_all(columns, count, d, direct, advance(address(ids), first), size, scores)
                for i in range(size):
                    line = minimum(load(scores, i * TILE, TILE), 3e38)
                    closer = bits(line < load(worst, 0, TILE)) & present(count)
                    while closer:
                        row = first_bit(closer)
                        closer &= closer - 1
                        at, score = (start + row) * wanted, min(scores[i * TILE + row], 3e38)
                        kept = advance(address(distances), at)
                        _insert(kept, advance(address(indices), at), wanted, score, first + i)
                        worst[row] = kept[wanted - 1]


@inlined
def _half_power(exponent: Vector) -> Vector:
    """2**-exponent for exponents that are not negative, good to 1e-5."""
    exponent = minimum(exponent, 100.0)
    whole = convert(exponent + 0.5, np.int32)
    x = (convert(whole, np.float32) - exponent) * np.log(2.0)
    series = fma(fma(fma(fma(fma(x, 1 / 120, 1 / 24), x, 1 / 6), x, 0.5), x, 1.0), x, 1.0)
    return view(view(series, np.int32) - (whole << 23), np.float32)


@inner
def _to_shares(scores: Pointer, n_ids: int, unit: float, least: Pointer, sums: Pointer) -> None:
    """Replace scores by shares relative to the row's best, dropping the negligible."""
    for first in range(0, TILE, 16):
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
        store(least, first, best)
        store(sums, first, added)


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
    weights, d, n_ids, width = (
        view(address(scratch), np.float64),
        rows.d,
        candidates.shape[1],
        exact.width,
    )
    least, scores = advance(weights, TILE), advance(address(scratch), ROW_SCRATCH)
    added, columns = advance(least, TILE), advance(scores, (n_ids + 4) * TILE)
    while True:
        block, first_tile, last_tile = next_block(tickets, rows.n_tiles)
        if block < 0:
            return
        sums = line_of(totals, block)
        for tile in range(first_tile, last_tile):
            values, start, count = fetch_tile(rows, tile, address(stage))
            ids = tile_candidates(rows, start, groups, candidates)
            transpose(values, count, d, direct, columns)
            score_all(columns, count, d, direct, ids, n_ids, scores)
            _to_shares(scores, n_ids, direct.unit, least, added)
            gather_tile(row_weights, rows, start, count, weights)
            for row in range(count):
                sums[COST] += weights[row] * (least[row] / direct.unit - 2 * np.log(added[row]))
            for i in range(n_ids):
                sharing = bits(load(scores, i * TILE, TILE) > 0.0) & present(count)
                centre = advance(address(exact.centres), ids[i] * width)
                moments = advance(sums, totals.moments_at + 2 * ids[i] * width)
                while sharing:
                    row = first_bit(sharing)
                    sharing &= sharing - 1
                    share = weights[row] * scores[i * TILE + row] / added[row]
                    sums[WEIGHTS + 2 * ids[i]] += share
                    add_row(
                        moments, advance(values, row * d), centre, share, width, load(centre, 0, 4)
                    )
