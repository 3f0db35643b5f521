"""Turn columns into rows, a square of values at a time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import types

from bfr_gpu.backends.numba.compiling import REGISTER_BYTES, Pointer, inlined, intrinsic, kernel
from bfr_gpu.backends.numba.machine import address, advance, fetch_line, keep_rolled, prefetch
from bfr_gpu.backends.numba.simd import Vec, read_vector, shuffle, write_vector

_ROWS_AT_ONCE = 128


@intrinsic(prefer_literal=True)
def _copy_square(_: Any, addresses: Any, row: Any, target: Any, stride: Any, side: Any) -> Any:
    """Write `side` rows, `stride` apart, from as many columns at `addresses`."""
    if not isinstance(side, types.IntegerLiteral):
        return None
    size, half = side.literal_value, side.literal_value // 2

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        addresses_at, first, rows, apart = args[:4]
        lines, later = [], builder.add(first, first.type(_ROWS_AT_ONCE))
        for j in range(size):
            column = builder.load(builder.gep(addresses_at, [first.type(j)]))
            column = builder.inttoptr(column, rows.type)
            fetch_line(builder, builder.gep(column, [later]))
            lines.append(read_vector(builder, column, first, Vec(target.dtype, size)))
        zips = [[at + i + other for i in range(half) for other in (0, size)] for at in (0, half)]
        for _ in range(half.bit_length()):
            pairs = zip(lines[:half], lines[half:], strict=True)
            lines = [shuffle(builder, *pair, order) for pair in pairs for order in zips]
        for i, line in enumerate(lines):
            write_vector(builder, rows, builder.mul(apart, apart.type(i)), line)

    return types.none(addresses, types.intp, target, types.intp, side), emit


def _by_squares(side: int) -> Any:
    def copy(addresses: Pointer, n: int, d: int, rows: Pointer) -> None:
        """The last squares of each direction overlap those before them."""
        for first in range(0, n, _ROWS_AT_ONCE):
            ahead = (first + _ROWS_AT_ONCE) * d
            for j in range(0, d, side):
                column = min(j, d - side)
                for i in range(first, min(first + _ROWS_AT_ONCE, n), side):
                    keep_rolled()
                    row = min(i, n - side)
                    for at in range(0, side * side, 16):
                        prefetch(rows, ahead + at)
                    ahead += side * side
                    target = advance(rows, row * d + column)
                    _copy_square(advance(addresses, column), row, target, d, side)

    return inlined(copy)


_large_squares, _small_squares = _by_squares(16), _by_squares(4)


@kernel
def _interleave(addresses: np.ndarray, out: np.ndarray) -> None:
    (n, d), rows = out.shape, address(out)
    if min(n, d) >= 16 and 16 * out.itemsize <= REGISTER_BYTES:
        _large_squares(address(addresses), n, d, rows)
    else:
        _small_squares(address(addresses), n, d, rows)


def interleave(columns: Sequence[np.ndarray], out: np.ndarray) -> None:
    """Fill `out`, C-contiguous and at least 4 x 4, from an array for each of its columns."""
    held = [np.ascontiguousarray(column, out.dtype) for column in columns]
    assert [len(column) for column in held] == [len(out)] * out.shape[1]
    _fill(np.array([column.ctypes.data for column in held], np.intp), out)


def interleave_matrix(rows: np.ndarray, out: np.ndarray) -> None:
    """Likewise from a matrix of the same shape and type, each of whose columns is contiguous."""
    assert (rows.shape, rows.dtype, rows.strides[0]) == (out.shape, out.dtype, out.itemsize)
    _fill(rows.ctypes.data + rows.strides[1] * np.arange(rows.shape[1], dtype=np.intp), out)


def _fill(addresses: np.ndarray, out: np.ndarray) -> None:
    assert min(out.shape) >= 4
    _interleave(addresses, out.view(f"u{out.itemsize}"))
