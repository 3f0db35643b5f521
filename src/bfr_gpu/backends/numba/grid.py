"""Score a tile of narrow rows on an int16 grid, one row to a lane: two columns an instruction.

Squared distances between grid points are exact, and rounding moves a row or a centre by at most
sqrt(d) / 2 steps. So a lead of more than 2 sqrt(d) steps holds for the true values too.
"""

import numpy as np

from bfr_gpu.backends.numba.compiling import Pointer, Vector, inlined
from bfr_gpu.backends.numba.machine import address, pair_dot
from bfr_gpu.backends.numba.simd import (
    ROUNDER,
    bits,
    convert,
    filled,
    fma,
    load_block,
    root,
    store,
    view,
)
from bfr_gpu.backends.numba.tables import GRID_OFFSET, GRID_REACH, Grid
from bfr_gpu.backends.numba.tiles import TILE


@inlined
def snap(columns: Pointer, d: int, grid: Grid, pairs: Pointer) -> Vector:
    """Write the rows as pairs of int16, and return their squared norms before rounding."""
    norm = filled(load_block(columns, 0), 0.0)
    for j in range(0, d, 2):
        even = load_block(columns, j * TILE) * grid.steps
        odd = load_block(columns, (j + 1) * TILE) * grid.steps if j + 1 < d else filled(even, 0.0)
        norm = fma(even, even, fma(odd, odd, norm))
        low, high = view(even + ROUNDER, np.int32), view(odd + ROUNDER, np.int32)
        store(pairs, j // 2 * TILE, (low & 0xFFFF) | (high << 16))
    return norm


@inlined
def four_grid_scores(
    pairs: Pointer, d: int, grid: Grid, i: int
) -> tuple[Vector, Vector, Vector, Vector]:
    """For centres i to i + 3: squared distance less the row's squared norm, plus GRID_OFFSET."""
    words, norms, centres = (d + 1) // 2, address(grid.norms), address(grid.centres)
    x = load_block(pairs, 0)
    s0, s1 = filled(x, norms[i]), filled(x, norms[i + 1])
    s2, s3 = filled(x, norms[i + 2]), filled(x, norms[i + 3])
    for j in range(words):
        x, at = load_block(pairs, j * TILE), i * words + j
        s0 = pair_dot(s0, x, filled(x, centres[at]))
        s1 = pair_dot(s1, x, filled(x, centres[at + words]))
        s2 = pair_dot(s2, x, filled(x, centres[at + 2 * words]))
        s3 = pair_dot(s3, x, filled(x, centres[at + 3 * words]))
    return s0, s1, s2, s3


@inlined
def clear_grid_wins(norm: Vector, d: int, best: Vector, second: Vector, mask: int) -> int:
    """A bit for each row that is on the grid, and whose lead is more than rounding explains."""
    slack = 1.02 * np.sqrt(d)
    longest = root(norm) + slack  # at least the rounded row's norm, with float32's error to spare
    behind = convert(view(second, np.int32) - (GRID_OFFSET - mask), np.float32)
    next_distance = root(fma(longest, longest, behind))
    lead = convert(view(second - best, np.int32), np.float32)
    return bits(
        (fma(next_distance, 4 * slack, 2.0 * mask + 2) < lead) & (norm < (4 * GRID_REACH) ** 2)
    )
