"""Move a table to its middle and scale it. In NumPy this took a fifth of a small fit's time."""

import numpy as np

from bfr_gpu.backends.numba.compiling import Pointer, inlined, kernel
from bfr_gpu.backends.numba.machine import address, advance

MOST_SORTED = 16
_LARGEST_SINGLE = float(np.finfo(np.float32).max)


@inlined
def _middle(column: Pointer, k: int, d: int, some: Pointer) -> float:
    """A median of some of the values: an origin that far centres cannot drag away."""
    count = 0
    for i in range(0, k, k // MOST_SORTED + 1):
        value = column[i * d]
        for at in range(count):
            some[at], value = min(some[at], value), max(some[at], value)
        some[count], count = value, count + 1
    return some[count // 2]


@kernel
def shift_table(
    centres: np.ndarray,
    gains: np.ndarray,
    single: bool,
    origin: np.ndarray,
    scale: np.ndarray,
    scratch: np.ndarray,
) -> float:
    """Turn the arrays into those of `Direct`, but with centres not yet times gains.

    `gains` holds the roots of the precisions; if it is empty, `scale` holds those of the metric.
    With `single`, the origin is one that float32 holds. Returns the unit.
    """
    k, d = centres.shape
    values, factors, scales = address(centres), address(gains), address(scale)
    for j in range(d):
        origin[j] = _middle(advance(values, j), k, d, address(scratch))
        if single:
            origin[j] = np.float32(min(max(origin[j], -_LARGEST_SINGLE), _LARGEST_SINGLE))
    middle, peaks = address(origin), advance(address(scratch), MOST_SORTED)
    for at in range(0, k * d, d):
        for j in range(d):
            values[at + j] -= middle[j]
            peaks[j] = max(peaks[j], factors[at + j] if gains.size else abs(values[at + j]))
    reach = 0.0
    for j in range(d):
        reach = max(reach, peaks[j] * scales[j])
    shrink = 1 / reach if 1e-150 < reach < 1e150 and not gains.size else 1.0
    for j in range(d):
        scales[j] = peaks[j] if gains.size else scales[j] * shrink
    for at in range(0, k * d, d):
        for j in range(d):
            values[at + j] *= scales[j]
    for at in range(0, gains.size, d):
        for j in range(d):
            factors[at + j] /= scales[j]
    return shrink**2
