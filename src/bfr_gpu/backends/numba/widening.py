"""Copy values from their stored type to the working one.

Kernels call these by address. So one compiled kernel serves every stored type, and only the
conversions in use are compiled.
"""

from functools import cache
from typing import Any

import numba
import numpy as np

from bfr_gpu.backends.numba.compiling import Pointer, Vector, callback, inlined
from bfr_gpu.backends.numba.simd import convert, load, select, store, view


def _copy(source: Pointer, target: Pointer, count: int) -> None:
    for i in range(count):
        target[i] = source[i]


@inlined
def _from_half(halves: Vector) -> Vector:
    """Move float16 bits into float32's fields, then correct the exponent by multiplying."""
    wide = convert(halves, np.uint32)
    size = (wide & 0x7FFF) << 13
    finite = view(view(size, np.float32) * 2.0**112, np.uint32)
    return view(select(size < 0x0F800000, finite, 0x7FC00000) | (wide >> 15 << 31), np.float32)


def _copy_halves(source: Pointer, target: Pointer, count: int) -> None:
    whole = count - count % 16
    for i in range(0, whole, 16):
        store(target, i, _from_half(load(source, i, 16)))
    for i in range(whole, count):
        store(target, i, _from_half(load(source, i, 1)))


@cache
def widener(stored: np.dtype, working: np.dtype) -> Any:
    """A C function of a source, a target and a count."""
    as_bits: Any = {"e": np.dtype(np.uint16), "?": np.dtype(np.uint8)}.get(stored.char, stored)
    source, target = (numba.types.CPointer(numba.from_dtype(each)) for each in (as_bits, working))
    return callback(
        _copy_halves if stored.char == "e" else _copy, numba.void(source, target, numba.intp)
    )
