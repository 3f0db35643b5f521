"""Float64 distances from rows to centres: for settling near-ties, and for the results."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from bfr_gpu.backends.numba.compiling import REGISTER_BYTES, Pointer, Vector, inlined, inner
from bfr_gpu.backends.numba.machine import address, advance, keep_rolled, prefetch
from bfr_gpu.backends.numba.simd import (
    convert,
    filled,
    fma,
    four_totals,
    lane_count,
    load,
    load_four,
    load_like,
    select,
    store,
    total,
)
from bfr_gpu.backends.numba.tables import HAS_WIDTH_12, Exact
from bfr_gpu.backends.numba.tiles import TILE

_LANES = max(REGISTER_BYTES // 8, 4)
_SAME = (0, 0, 0, 0)


def _by_width(lanes: int, function: Callable[..., Any]) -> Any:
    """A part of a kernel that is compiled for each narrow width, which makes it free of loops.

    Callers leave out the first two arguments: the table's width, and a vector that divides it.
    """
    part = inlined(function)

    def choose(exact: Exact, *given: Any) -> Any:
        metric = address(exact.metric)
        if exact.width == 4:
            return part(4, load(metric, 0, 4), exact, *given)
        if exact.width == 8:
            return part(8, load(metric, 0, lanes), exact, *given)
        if HAS_WIDTH_12 and exact.width == 12:
            return part(12, load(metric, 0, 4), exact, *given)
        if exact.width == 16:
            return part(16, load(metric, 0, lanes), exact, *given)
        return part(exact.width, load(metric, 0, lanes), exact, *given)

    choose.__qualname__ = function.__qualname__
    return inlined(choose)  # a call would pass the whole table on the stack, which stalls


# Taking four rows at once leaves registers for fewer columns.
by_width, _by_width_in_fours = partial(_by_width, 8), partial(_by_width, _LANES)


@inlined
def _difference(row: Pointer, centre: Pointer, j: int, metric: Vector) -> Vector:
    """Part of row - centre. The metric's padding masks what lies past the row's end."""
    wide = convert(load_like(row, j, metric), np.float64)
    return select(metric > 0.0, wide - load_like(centre, j, metric), 0.0)


@inlined
def score_of(row: Pointer, exact: Exact, label: int) -> float:
    metric, width = address(exact.metric), exact.width
    centre = advance(address(exact.centres), label * width)
    factors = advance(address(exact.precision), label * width) if exact.by_precision else metric
    if width & 4:
        narrow = filled(load(metric, 0, 4), 0.0)
        for j in range(0, width, 4):
            keep_rolled()
            apart = _difference(row, centre, j, load(metric, j, 4))
            narrow = fma(apart * apart, load(factors, j, 4), narrow)
        return total(narrow) + exact.bias[label]
    unpadded, start = width - 1 & -16, 0.0
    if unpadded:
        wide = filled(load(metric, 0, 16), 0.0)
        for j in range(0, unpadded, 16):
            keep_rolled()
            values = convert(load(row, j, 16), np.float64) - load(centre, j, 16)
            wide = fma(values * values, load(factors, j, 16), wide)
        start = total(wide)
    sums = filled(load(metric, 0, 8), 0.0)
    for j in range(unpadded, width, 8):
        keep_rolled()
        part = _difference(row, centre, j, load(metric, j, 8))
        sums = fma(part * part, load(factors, j, 8), sums)
    return start + total(sums) + exact.bias[label]


@inner
def settle(row: Pointer, exact: Exact, candidates: Pointer, count: int) -> int:
    """The candidate of lowest float64 score; among equals, the lowest-numbered."""
    best, picked = np.inf, candidates[0]
    for i in range(count):
        label = candidates[i]
        score = score_of(row, exact, label)
        if score < best or (score == best and label < picked):
            best, picked = score, label
    return picked


@inlined
def _four_places(picked: Pointer, i: int, width: int) -> tuple[int, int, int, int]:
    return picked[i] * width, picked[i + 1] * width, picked[i + 2] * width, picked[i + 3] * width


@inlined
def _four_differences(
    rows: Pointer, d: int, exact: Exact, places: tuple[int, ...], j: int, like: Vector, ahead: int
) -> Vector:
    """Part of four rows less their centres. Past a row's end, lanes hold rubbish.

    As many values are fetched `ahead`: spread over this slow loop, memory costs no time.
    """
    for at in range(0, 4 * lane_count(like), 16):
        prefetch(rows, ahead + 4 * j + at)
    wide = convert(load_four(advance(rows, j), (0, d, 2 * d, 3 * d), like), np.float64)
    return wide - load_four(advance(address(exact.centres), j), places, like)


@_by_width_in_fours
def measure(
    width: int,
    like: Vector,
    exact: Exact,
    values: Pointer,
    count: int,
    d: int,
    picked: Pointer,
    near: Pointer,
    scaled: Pointer,
    ahead: int,
) -> None:
    """Each row's squared distance and squared Mahalanobis distance to the centre it picked."""
    metric, precision = address(exact.metric), address(exact.precision)
    for i in range(count, (count + 3) & ~3):
        picked[i] = 0
    for i in range(0, count, 4):
        rows, places = advance(values, i * d), _four_places(picked, i, width)
        plain = weighted = filled(load_four(metric, _SAME, like), 0.0)
        for j in range(0, width, lane_count(like)):
            keep_rolled()
            factor = load_four(advance(metric, j), _SAME, like)
            apart = _four_differences(rows, d, exact, places, j, like, ahead)
            square = select(factor > 0.0, apart * apart, 0.0)
            plain = fma(square, factor, plain)
            if len(exact.precision):
                weighted = fma(square, load_four(advance(precision, j), places, like), weighted)
        distances, tested = four_totals(plain, weighted)
        store(near, i, distances)
        store(scaled, i, tested)


@_by_width_in_fours
def tile_cost(
    width: int, like: Vector, exact: Exact, values: Pointer, d: int, picked: Pointer, ahead: int
) -> float:
    """The sum of a full tile's squared distances, which is much cheaper than each of them."""
    metric = address(exact.metric)
    cost = zero = filled(load_four(metric, _SAME, like), 0.0)
    for first in range(0, TILE, 16):
        for j in range(0, width, lane_count(like)):
            keep_rolled()
            squares = zero
            for i in range(first, first + 16, 4):
                places = _four_places(picked, i, width)
                apart = _four_differences(advance(values, i * d), d, exact, places, j, like, ahead)
                squares = fma(apart, apart, squares)
            factor = load_four(advance(metric, j), _SAME, like)
            cost = fma(select(factor > 0.0, squares, 0.0), factor, cost)
    return total(cost)
