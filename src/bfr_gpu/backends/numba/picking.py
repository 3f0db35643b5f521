"""Find the two best centres of each row in a tile, and tell whether the best is certain."""

import numpy as np

from bfr_gpu.backends.numba.compiling import Pointer, Vector, inlined
from bfr_gpu.backends.numba.direct import clear_wins, four_scores
from bfr_gpu.backends.numba.grid import clear_grid_wins, four_grid_scores, snap
from bfr_gpu.backends.numba.machine import advance
from bfr_gpu.backends.numba.simd import (
    filled,
    lane_count,
    load_block,
    maximum,
    minimum,
    store,
    view,
)
from bfr_gpu.backends.numba.tables import Direct, Grid
from bfr_gpu.backends.numba.tiles import TILE, prefetch_more, present

_Pair = tuple[Vector, Vector]


@inlined
def _rank(scores: Vector, i: int, mask: int, ranked: _Pair) -> _Pair:
    """Scores order like their bits, so the lowest bits can carry the centre's position."""
    keys = (view(scores, np.uint32) & ~mask) | i
    return minimum(keys, ranked[0]), minimum(maximum(keys, ranked[0]), ranked[1])


@inlined
def _rank_four(scores: tuple[Vector, ...], i: int, n_ids: int, mask: int, ranked: _Pair) -> _Pair:
    ranked = _rank(scores[0], i, mask, ranked)
    if i + 1 < n_ids:
        ranked = _rank(scores[1], i + 1, mask, ranked)
    if i + 2 < n_ids:
        ranked = _rank(scores[2], i + 2, mask, ranked)
    if i + 3 < n_ids:
        ranked = _rank(scores[3], i + 3, mask, ranked)
    return ranked


@inlined
def pick(
    columns: Pointer,
    count: int,
    d: int,
    direct: Direct,
    grid: Grid,
    on_grid: bool,
    ids: Pointer,
    n_ids: int,
    picked: Pointer,
    ahead: Pointer,
) -> int:
    """Write each row's best position in `ids`. Returns a bit for each row that needs settling."""
    mask, lanes, clear = 3, lane_count(load_block(columns, 0)), 0
    while mask < n_ids - 1:
        mask = 2 * mask + 1
    # Fetch a later tile in step with the arithmetic, so that neither waits for the other.
    fetched, per_round = 0, 4 * lanes * d // max(n_ids, 4) + 16
    pairs = view(advance(columns, (d + 4) * TILE), np.int32)
    for first in range(0, count, lanes):
        block = advance(columns, first)
        worst = filled(view(load_block(block, 0), np.uint32), 0x7F000000)
        ranked = worst, worst
        if on_grid:
            norm = snap(block, d, grid, pairs)
            for i in range(0, n_ids, 4):
                fetched = prefetch_more(ahead, fetched, per_round, TILE * d)
                ranked = _rank_four(four_grid_scores(pairs, d, grid, i), i, n_ids, mask, ranked)
            clear |= clear_grid_wins(norm, grid, ranked[0], ranked[1], mask) << first
        else:
            for i in range(0, n_ids, 4):
                fetched = prefetch_more(ahead, fetched, per_round, TILE * d)
                scores = four_scores(block, d, direct, ids, i, n_ids)
                ranked = _rank_four(scores, i, n_ids, mask, ranked)
            clear |= clear_wins(block, d, ranked[0], ranked[1], mask) << first
        store(picked, first, ranked[0] & mask)
    return 0 if n_ids == 1 else ~clear & present(count)
