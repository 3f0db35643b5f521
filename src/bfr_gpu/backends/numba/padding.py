"""Arrays that vectors can be loaded from: aligned, and padded to a whole number of them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

_LEAST_ALIGNED = 256


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def _aligned(make: Callable[[int, Any], np.ndarray], count: int, dtype: Any = float) -> np.ndarray:
    """An array that starts on a cache line, since a vector that straddles two costs double."""
    if count < _LEAST_ALIGNED:
        return make(count, dtype)
    buffer = make(count + 64, dtype)
    start = -buffer.__array_interface__["data"][0] % 64 // buffer.itemsize
    return buffer[start : start + count]


aligned_zeros, aligned_empty = partial(_aligned, np.zeros), partial(_aligned, np.empty)


def padded(values: np.ndarray, width: int, dtype: Any = np.float64) -> np.ndarray:
    """The rows of `values`, or its one row, padded with zeros and flattened."""
    d = values.shape[-1]
    if d == width and values.size < _LEAST_ALIGNED:
        return values.astype(dtype, order="C").ravel()
    flat = aligned_zeros(values.size // d * width, dtype)
    flat.reshape(-1, width)[:, :d] = values
    return flat
