"""Random numbers that depend on a key and a row number alone.

Threads, back ends and resumed runs therefore draw the same rows.
"""

from typing import Any

import numpy as np

MULTIPLIERS = (0x9E3779B1, 0x85EBCA6B, 0xC2B2AE35)
_SPREAD, _FIRST, _SECOND = MULTIPLIERS


def scramble(low: Any, high: Any, key_low: int, key_high: int) -> Any:
    """Hash uint32 vectors of the row numbers' halves. 32-bit arithmetic vectorises everywhere."""
    bits = low * _SPREAD + key_low
    bits = (bits ^ (bits >> 16)) * _FIRST + (high * _FIRST + key_high)
    bits = (bits ^ (bits >> 13)) * _SECOND
    return (bits ^ (bits >> 16)) * _SPREAD


def uniform(key: int, row_numbers: np.ndarray) -> np.ndarray:
    """A float64 in (0, 1) for each row number."""
    low, high = row_numbers.astype(np.uint32), (row_numbers >> 32).astype(np.uint32)
    return (scramble(low, high, key & 0xFFFFFFFF, key >> 32) + 0.5) * 2.0**-32
