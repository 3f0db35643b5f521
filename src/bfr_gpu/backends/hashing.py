"""Random numbers that depend on a key and a row number alone.

Threads, back ends and resumed runs therefore draw the same rows.
"""

import numpy as np

MULTIPLIERS = (0x9E3779B1, 0x85EBCA6B, 0xC2B2AE35)


def uniform(key: int, row_numbers: np.ndarray) -> np.ndarray:
    """A float64 in (0, 1) for each row number. The arithmetic is 32-bit, so it vectorises."""
    spread, first, second = (np.uint32(value) for value in MULTIPLIERS)
    high = (row_numbers >> 32).astype(np.uint32) * first + np.uint32(key >> 32)
    bits = row_numbers.astype(np.uint32) * spread + np.uint32(key & 0xFFFFFFFF)
    bits = (bits ^ (bits >> 16)) * first + high
    bits = (bits ^ (bits >> 13)) * second
    bits = (bits ^ (bits >> 16)) * spread
    return (bits + 0.5) * 2.0**-32
