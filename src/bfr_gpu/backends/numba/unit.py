"""Scale rows to unit length."""

import numpy as np

from bfr_gpu.backends.numba.compiling import Pointer, Vector, inlined, kernel
from bfr_gpu.backends.numba.machine import address, advance
from bfr_gpu.backends.numba.simd import (
    LANE_NUMBERS,
    absolute,
    convert,
    filled,
    fma,
    highest,
    load,
    maximum,
    select,
    total,
)
from bfr_gpu.backends.numba.tiles import Rows, fetch_tile, next_block


@inlined
def _part(row: Pointer, j: int, d: int) -> Vector:
    return select(
        load(address(LANE_NUMBERS), 0, 8) < d - j, convert(load(row, j, 8), np.float64), 0
    )


@kernel
def normalise_blocks(tickets: np.ndarray, rows: Rows, out: np.ndarray, stage: np.ndarray) -> None:
    d = rows.d
    while True:
        block, first_tile, last_tile = next_block(tickets, rows.n_tiles)
        if block < 0:
            return
        for tile in range(first_tile, last_tile):
            values, start, count = fetch_tile(rows, tile, address(stage))
            for i in range(count):
                row, target = advance(values, i * d), advance(address(out), (start + i) * d)
                peak = squares = filled(_part(row, 0, d), 0.0)
                for j in range(0, d, 8):
                    peak = maximum(absolute(_part(row, j, d)), peak)
                # Dividing by the largest value first keeps the squares in range.
                inverse = 1 / max(highest(peak), 1e-300)
                for j in range(0, d, 8):
                    part = _part(row, j, d) * inverse
                    squares = fma(part, part, squares)
                length = np.sqrt(total(squares))
                factor = 0.0 if length == 0 else inverse / length
                for j in range(d):
                    target[j] = row[j] * factor
