"""Score a tile of narrow rows on an int16 grid, one row to a lane: two columns an instruction.

Squared distances on the grid are exact, and rounding changes a distance by at most the grid's
slack. So a lead of more than twice that holds for the true values too.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from bfr_gpu.backends.numba.compiling import Pointer, Vector, inlined, inner
from bfr_gpu.backends.numba.direct import ROWS_AT_ONCE, shifted_columns
from bfr_gpu.backends.numba.machine import address, keep_rolled, pair_dot, scaled_pairs
from bfr_gpu.backends.numba.simd import (
    ROUNDER,
    convert,
    filled,
    fma,
    load,
    load_block,
    maximum,
    select,
    store,
    view,
)
from bfr_gpu.backends.numba.tables import GRID_OFFSET, GRID_REACH, Direct, Grid
from bfr_gpu.backends.numba.tiles import TILE

_USUAL_NORM = GRID_REACH / 2


@inlined
def _as_pair(even: Vector, odd: Vector, steps: float) -> Vector:
    low, high = fma(even, steps, ROUNDER), fma(odd, steps, ROUNDER)
    return (view(low, np.int32) & 0xFFFF) | (view(high, np.int32) << 16)


@inner
def snap(
    values: Pointer, count: int, d: int, table: Direct, grid: Grid, norms: Pointer, pairs: Pointer
) -> None:
    """Transpose the rows into pairs of int16, and write their squared norms before rounding."""
    for first in range(0, count, ROWS_AT_ONCE):
        norm = filled(load(norms, first, ROWS_AT_ONCE), 0.0)
        for j in range(0, d, 4):
            a, b, c, e = shifted_columns(values, first, j, d, table)
            store(pairs, j // 2 * TILE + first, _as_pair(a, b, grid.steps))
            store(pairs, (j // 2 + 1) * TILE + first, _as_pair(c, e, grid.steps))
            norm = norm + fma(a, a, fma(b, b, fma(c, c, e * e)))
        store(norms, first, norm * grid.steps**2)


@inlined
def _add_products(sums: Vector, x: Vector, grid: Grid, at: int) -> Vector:
    return pair_dot(sums, x, filled(x, address(grid.centres)[at]))


@inlined
def _add_squares(sums: Vector, x: Vector, grid: Grid, at: int) -> Vector:
    gains, centres = filled(x, address(grid.gains)[at]), filled(x, address(grid.centres)[at])
    apart = scaled_pairs(x, gains, centres)
    return pair_dot(sums, apart, apart)


def _scorer(add: Callable[..., Vector]) -> Any:
    def four_scores(
        pairs: Pointer, d: int, grid: Grid, ids: Pointer, i: int, count: int
    ) -> tuple[Vector, Vector, Vector, Vector]:
        """For centres i to i + 3, since the grid serves no shortlist."""
        words, starts, x = (d + 1) >> 1, address(grid.starts), load_block(pairs, 0)
        s0, s1 = filled(x, starts[i]), filled(x, starts[i + 1])
        s2, s3 = filled(x, starts[i + 2]), filled(x, starts[i + 3])
        for j in range(max(words, 1)):
            keep_rolled()
            x, at = load_block(pairs, j * TILE), i * words + 4 * j
            s0, s1 = add(s0, x, grid, at), add(s1, x, grid, at + 1)
            s2, s3 = add(s2, x, grid, at + 2), add(s3, x, grid, at + 3)
        return s0, s1, s2, s3

    return inlined(four_scores)


# In a plain score, GRID_OFFSET stands in for the row's squared norm.
four_plain_scores, four_gained_scores = _scorer(_add_products), _scorer(_add_squares)


@inlined
def grid_gaps(
    norm: Vector, grid: Grid, best: Vector, second: Vector, mask: int
) -> tuple[Vector, Vector]:
    """The gap between the two scores, or 0 off the grid; and, squared, what rounding explains."""
    slack, next_score = grid.slack, view(second, np.int32) + mask
    if len(grid.gains):
        next_square = convert(next_score, np.float32)
    else:
        # At least (sqrt(norm) + slack)**2, as 2 sqrt(norm) <= norm / t + t for any t.
        longest = fma(norm, 1 + slack / _USUAL_NORM, slack * (_USUAL_NORM + slack))
        next_square = longest + convert(next_score - GRID_OFFSET, np.float32)
    gap = convert(view(second - best, np.int32), np.float32) - (2 * mask + 2 + slack**2)
    return select(norm < grid.reach**2, maximum(gap, 0.0), 0.0), next_square * (4 * slack) ** 2
