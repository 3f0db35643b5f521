"""Round values to the small integers that the screen multiplies, for rows and centres alike.

Without a byte dot product in int32, AVX2 adds bytes' products in int16: the first two of a word
in one half of a lane, the last two in the other. Those sums may wrap on the way but not at the
end, so they run over a short span, and the two factors' norms in each half are limited.
"""

import numpy as np

from bfr_gpu.backends.numba.compiling import Pointer, Vector, inlined, kernel
from bfr_gpu.backends.numba.machine import address, advance
from bfr_gpu.backends.numba.simd import ROUNDER, filled, fma, load, store, total, view

SPAN = 64  # values
MOST_HALF_PRODUCT = 32_600.0  # below 2**15 by more than float32 loses in the norms
HALF_ROUNDING = 0.5 * (SPAN / 2) ** 0.5  # the most that rounding adds to a half's norm
# Byte products take one side unsigned, so the rows' side is shifted by this much.
UNSIGNED_SHIFT = 128
_FIRST_HALF = np.array([1, 1, 0, 0] * 4, np.float32)


@inlined
def largest_half(values: Pointer, size: int) -> np.float32:
    """The largest norm of the values that share an int16 sum."""
    largest, first_half = np.float32(0), load(address(_FIRST_HALF), 0, 16)
    for low in range(0, size, SPAN):
        squares = filled(first_half, 0.0)
        for j in range(low, min(low + SPAN, size), 16):
            squares = fma(load(values, j, 16), load(values, j, 16), squares)
        first = total(squares * first_half)
        largest = max(largest, first, total(squares) - first)
    return np.sqrt(largest)


@inlined
def round_values(
    values: Pointer, size: int, inverse: float, shift: int, packed: Pointer
) -> tuple[Vector, Vector]:
    """Pack the values times `inverse`. Returns their squares, and those of what rounding took."""
    norm = lost = filled(load(values, 0, 16), 0.0)
    for j in range(0, size, 16):
        steps = load(values, j, 16) * inverse
        lifted = steps + ROUNDER
        store(packed, j, view(lifted, np.int32) + shift)
        left = steps - (lifted - ROUNDER)
        norm, lost = fma(steps, steps, norm), fma(left, left, lost)
    return norm, lost


@kernel
def largest_half_of(lines: np.ndarray) -> np.float32:
    largest, size = np.float32(0), lines.shape[1]
    for at in range(0, lines.size, size):
        largest = max(largest, largest_half(advance(address(lines), at), size))
    return largest


@kernel
def round_lines(
    lines: np.ndarray, inverse: float, in_bytes: bool, words: np.ndarray, squares: np.ndarray
) -> None:
    """Pack each line into `words`, and write its two sums of `round_values` to `squares`."""
    size = lines.shape[1]
    for i in range(len(lines)):
        line, packed = (
            advance(address(lines), i * size),
            advance(address(words), i * words.shape[1]),
        )
        if in_bytes:
            norm, lost = round_values(line, size, inverse, 0, view(packed, np.int8))
        else:
            norm, lost = round_values(line, size, inverse, 0, view(packed, np.int16))
        squares[0, i], squares[1, i] = total(norm), total(lost)


@kernel
def add_halves(packed: np.ndarray, span: int, sums: np.ndarray) -> None:
    """Write sums[span, line, half] of lines of bytes."""
    size = packed.shape[1]
    for i in range(len(packed)):
        line = advance(address(packed), i * size)
        for low in range(0, size, span):
            first = second = 0
            for j in range(low, min(low + span, size), 4):
                first, second = first + line[j] + line[j + 1], second + line[j + 2] + line[j + 3]
            sums[low // span, i, 0], sums[low // span, i, 1] = first, second
