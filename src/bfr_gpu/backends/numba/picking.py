"""Find the two best centres of each row in a tile, and tell whether the best is certain."""

from collections.abc import Callable
from typing import Any

import numpy as np

from bfr_gpu.backends.numba.compiling import Pointer, Vector, inlined
from bfr_gpu.backends.numba.direct import block_at, block_rows, direct_gaps, four_scores, transpose
from bfr_gpu.backends.numba.grid import four_gained_scores, four_plain_scores, grid_gaps, snap
from bfr_gpu.backends.numba.machine import advance
from bfr_gpu.backends.numba.simd import (
    bits,
    filled,
    load_block,
    maximum,
    minimum,
    root,
    select,
    store,
    view,
)
from bfr_gpu.backends.numba.tables import Direct, Grid
from bfr_gpu.backends.numba.tiles import prefetch_more, present

_Pair = tuple[Vector, Vector]


@inlined
def _rank(scores: Vector, i: int, mask: int, ranked: _Pair) -> _Pair:
    """Scores order like their bits, so the lowest bits can carry the centre's position."""
    keys = (view(scores, np.uint32) & ~mask) | i
    return minimum(keys, ranked[0]), minimum(maximum(keys, ranked[0]), ranked[1])


def _ranker(four_scores: Callable[..., Any]) -> Any:
    """A loop of its own for each way of scoring, so that each has all the registers."""

    def rank(block: Pointer, d: int, table: Any, ids: Pointer, n_ids: int, mask: int) -> _Pair:
        """The two best keys of each row."""
        worst = filled(view(load_block(block, 0), np.uint32), 0x7F000000)
        ranked, whole = (worst, worst), n_ids & ~3
        for i in range(0, whole, 4):
            a, b, c, e = four_scores(block, d, table, ids, i, n_ids)
            ranked = _rank(b, i + 1, mask, _rank(a, i, mask, ranked))
            ranked = _rank(e, i + 3, mask, _rank(c, i + 2, mask, ranked))
        if whole < n_ids:
            a, b, c, _ = four_scores(block, d, table, ids, whole, n_ids)
            ranked = _rank(a, whole, mask, ranked)
            if whole + 1 < n_ids:
                ranked = _rank(b, whole + 1, mask, ranked)
            if whole + 2 < n_ids:
                ranked = _rank(c, whole + 2, mask, ranked)
        return ranked

    return inlined(rank)


_rank_direct, _rank_plain, _rank_gained = map(
    _ranker, (four_scores, four_plain_scores, four_gained_scores)
)


@inlined
def pick(
    values: Pointer,
    count: int,
    d: int,
    direct: Direct,
    grid: Grid,
    on_grid: bool,
    ids: Pointer,
    n_ids: int,
    columns: Pointer,
    picked: Pointer,
    noting: bool,
    gaps: Pointer,
    ahead: int,
) -> int:
    """Write each row's best position in `ids`. Returns a bit for each row that needs settling.

    When `noting`, also write by how much, at least, each row's other scores are higher.
    """
    mask, lanes, clear = 3, block_rows(columns), 0
    while mask < n_ids - 1:
        mask = 2 * mask + 1
    if on_grid:
        snap(values, count, d, direct, grid, gaps, view(columns, np.int32))
    else:
        transpose(values, count, d, direct, columns)
    for first in range(0, count, lanes):
        if ahead:
            prefetch_more(advance(values, ahead), first * d, lanes * d, count * d)
        if on_grid:
            pairs, norm = view(advance(columns, first), np.int32), load_block(gaps, first)
            if len(grid.gains):
                ranked = _rank_gained(pairs, d, grid, ids, n_ids, mask)
            else:
                ranked = _rank_plain(pairs, d, grid, ids, n_ids, mask)
            gap, doubt = grid_gaps(norm, grid, ranked[0], ranked[1], mask)
            clear |= bits(select(gap > 0.0, doubt, np.inf) < gap * gap) << first
            if noting:
                store(gaps, first, (gap - root(doubt)) * grid.steps**-2)
        else:
            block = block_at(columns, first, d)
            ranked = _rank_direct(block, d, direct, ids, n_ids, mask)
            gap = direct_gaps(block, d, ranked[0], ranked[1], mask)
            clear |= bits(gap > 0.0) << first
            store(gaps, first, gap)
        store(picked, first, ranked[0] & mask)
    return ~clear & present(count)
