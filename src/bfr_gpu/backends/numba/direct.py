"""Score a tile of rows by plain differences, one row to a lane.

With rows in the lanes, finding the best centre needs no shuffles. Differences, unlike dot
products, keep their accuracy far from the origin.
"""

import numpy as np

from bfr_gpu.backends.numba.compiling import REGISTER_BYTES, Pointer, Vector, inlined, inner
from bfr_gpu.backends.numba.machine import address, advance, keep_rolled
from bfr_gpu.backends.numba.simd import (
    convert,
    filled,
    fma,
    four_columns,
    lane_count,
    load_block,
    root,
    store,
    view,
)
from bfr_gpu.backends.numba.tables import Direct
from bfr_gpu.backends.numba.tiles import TILE

ROWS_AT_ONCE = REGISTER_BYTES // 4
_ROUNDING = 2.0**-24


@inlined
def shifted_columns(
    values: Pointer, first: int, j: int, d: int, table: Direct
) -> tuple[Vector, Vector, Vector, Vector]:
    """(x - origin) * scale in columns j to j + 3, for the rows from `first` on."""
    origin, scale = advance(address(table.origin), j), advance(address(table.scale), j)
    a, b, c, e = four_columns(values, first * d + j, d)
    return (
        convert((a - origin[0]) * scale[0], table.centres.dtype),
        convert((b - origin[1]) * scale[1], table.centres.dtype),
        convert((c - origin[2]) * scale[2], table.centres.dtype),
        convert((e - origin[3]) * scale[3], table.centres.dtype),
    )


@inlined
def block_rows(columns: Pointer) -> int:
    return lane_count(load_block(columns, 0))


@inlined
def block_at(columns: Pointer, first: int, d: int) -> Pointer:
    """The block that starts at row `first`. Its columns lie together, to share no cache sets."""
    return advance(columns, first * (d + 3 & ~3))


@inner
def transpose(values: Pointer, count: int, d: int, table: Direct, columns: Pointer) -> None:
    """Write (x - origin) * scale in blocks of rows, each a column at a time."""
    lanes = block_rows(columns)
    for first in range(0, count, ROWS_AT_ONCE):
        block = advance(block_at(columns, first & -lanes, d), first & lanes - 1)
        for j in range(0, d, 4):
            a, b, c, e = shifted_columns(values, first, j, d, table)
            store(block, j * lanes, a)
            store(block, (j + 1) * lanes, b)
            store(block, (j + 2) * lanes, c)
            store(block, (j + 3) * lanes, e)


@inlined
def _add_square(apart: Vector, sums: Vector) -> Vector:
    return fma(apart, apart, sums)


@inlined
def four_scores(
    columns: Pointer, d: int, table: Direct, ids: Pointer, i: int, count: int
) -> tuple[Vector, Vector, Vector, Vector]:
    """Scores for centres ids[i:i + 4]. Past `count`, the last centre is repeated."""
    last = count - 1
    a, b, c, e = ids[i], ids[min(i + 1, last)], ids[min(i + 2, last)], ids[min(i + 3, last)]
    bias, centres, gains = address(table.bias), address(table.centres), address(table.gains)
    x = load_block(columns, 0)
    s0, s1, s2, s3 = filled(x, bias[a]), filled(x, bias[b]), filled(x, bias[c]), filled(x, bias[e])
    a, b, c, e = a * d, b * d, c * d, e * d
    if len(table.gains):
        for j in range(d):
            keep_rolled()
            x = load_block(columns, j * block_rows(columns))
            s0 = _add_square(fma(x, gains[a + j], -centres[a + j]), s0)
            s1 = _add_square(fma(x, gains[b + j], -centres[b + j]), s1)
            s2 = _add_square(fma(x, gains[c + j], -centres[c + j]), s2)
            s3 = _add_square(fma(x, gains[e + j], -centres[e + j]), s3)
    else:
        for j in range(d):
            keep_rolled()
            x = load_block(columns, j * block_rows(columns))
            s0 = _add_square(x - centres[a + j], s0)
            s1 = _add_square(x - centres[b + j], s1)
            s2 = _add_square(x - centres[c + j], s2)
            s3 = _add_square(x - centres[e + j], s3)
    return s0, s1, s2, s3


@inner
def score_all(
    columns: Pointer, count: int, d: int, table: Direct, ids: Pointer, n_ids: int, scores: Pointer
) -> None:
    """Write scores[i * TILE + row] for centre ids[i], and up to three spare lines."""
    for first in range(0, count, block_rows(columns)):
        for i in range(0, n_ids, 4):
            s0, s1, s2, s3 = four_scores(block_at(columns, first, d), d, table, ids, i, n_ids)
            store(scores, i * TILE + first, s0)
            store(scores, (i + 1) * TILE + first, s1)
            store(scores, (i + 2) * TILE + first, s2)
            store(scores, (i + 3) * TILE + first, s3)


@inlined
def direct_gaps(columns: Pointer, d: int, best: Vector, second: Vector, mask: int) -> Vector:
    """The gap between the two scores, less all that float32 rounding could account for."""
    best_score, next_score = view(best, np.float32), view(second, np.float32)
    norm = filled(best_score, 0.0)
    for j in range(d):
        norm = _add_square(load_block(columns, j * block_rows(columns)), norm)
    # Each difference is off by a few roundings of the row's own size, which is `norm`.
    reach = root(norm * next_score) * (32 * _ROUNDING) + norm * (32 * _ROUNDING) ** 2
    relative = (2 * d + 4 * mask + 32) * _ROUNDING
    return next_score - fma(next_score, relative, best_score + reach + 1e-30)
