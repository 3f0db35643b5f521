"""Float64 arithmetic on one row at a time: settling near-ties, distances and moments."""

from typing import NamedTuple

import numpy as np

from bfr_gpu.backends.numba.compiling import Pointer, Vector, inlined, inner
from bfr_gpu.backends.numba.machine import address, advance, count_bits
from bfr_gpu.backends.numba.simd import (
    LANE_NUMBERS,
    bits,
    convert,
    filled,
    fma,
    highest,
    lane_count,
    load,
    load_like,
    maximum,
    select,
    store,
    total,
)
from bfr_gpu.backends.numba.tables import Exact
from bfr_gpu.backends.protocol import INVALID

# A block's totals: cost, peak cost and invalid rows; then accepted and rejected weight per
# centre; then, on a cache line, first and second moments per centre.
COST, PEAK, N_INVALID, _SPARE, WEIGHTS = 0, 1, 2, 3, 8


class Outputs(NamedTuple):
    """Per-row arrays; those not wanted are empty."""

    weights: np.ndarray
    labels: np.ndarray
    distances: np.ndarray
    mahalanobis: np.ndarray


def moments_offset(k: int) -> int:
    return WEIGHTS + (2 * k + 7) // 8 * 8


@inlined
def difference(row: Pointer, centre: Pointer, j: int, metric: Vector) -> Vector:
    """Part of row - centre. The metric's padding masks what lies past the row's end."""
    wide = convert(load_like(row, j, metric), np.float64)
    return select(metric > 0.0, wide - load_like(centre, j, metric), 0.0)


@inlined
def add_row(
    sums: Pointer, row: Pointer, centre: Pointer, weight: float, width: int, zero: Vector
) -> None:
    """Add a row to one centre's moments. The padding collects rubbish, which nobody reads."""
    for j in range(0, width, lane_count(zero)):
        apart = convert(load_like(row, j, zero), np.float64) - load_like(centre, j, zero)
        weighted = apart * weight
        store(sums, j, load_like(sums, j, zero) + weighted)
        store(sums, width + j, fma(weighted, apart, load_like(sums, width + j, zero)))


@inner
def settle(row: Pointer, exact: Exact, candidates: Pointer, count: int) -> int:
    """The candidate of lowest float64 score; among equals, the lowest-numbered."""
    metric, width = address(exact.metric), exact.width
    best, picked = np.inf, candidates[0]
    for i in range(count):
        label = candidates[i]
        centre = advance(address(exact.centres), label * width)
        factors = advance(address(exact.precision), label * width) if exact.by_precision else metric
        head = load(metric, 0, 4)
        if width == 4:
            apart = difference(row, centre, 0, head)
            score = total(apart * apart * load(factors, 0, 4))
        else:
            sums = filled(load(metric, 0, 8), 0.0)
            for j in range(0, width, 8):
                part = difference(row, centre, j, load(metric, j, 8))
                sums = fma(part * part, load(factors, j, 8), sums)
            score = total(sums)
        score += exact.bias[label]
        if score < best or (score == best and label < picked):
            best, picked = score, label
    return picked


@inlined
def _measure(
    values: Pointer,
    count: int,
    d: int,
    picked: Pointer,
    exact: Exact,
    near: Pointer,
    scaled: Pointer,
    width: int,
    zero: Vector,
) -> None:
    metric, centres = address(exact.metric), address(exact.centres)
    precision, has_precision = address(exact.precision), len(exact.precision) > 0
    for i in range(count):
        row, at = advance(values, i * d), picked[i] * width
        plain, weighted = zero, zero
        for j in range(0, width, lane_count(zero)):
            factor = load_like(metric, j, zero)
            apart = difference(row, advance(centres, at), j, factor)
            square = apart * apart
            plain = fma(square, factor, plain)
            if has_precision:
                weighted = fma(square, load_like(precision, at + j, zero), weighted)
        near[i] = total(plain)
        scaled[i] = total(weighted) if has_precision else 0.0


@inlined
def measure(
    values: Pointer,
    count: int,
    d: int,
    picked: Pointer,
    exact: Exact,
    near: Pointer,
    scaled: Pointer,
) -> None:
    """Each row's squared distance and squared Mahalanobis distance to the centre it picked."""
    if exact.width == 4:
        narrow = filled(load(near, 0, 4), 0.0)
        _measure(values, count, d, picked, exact, near, scaled, 4, narrow)
    else:
        wide = filled(load(near, 0, 8), 0.0)
        _measure(values, count, d, picked, exact, near, scaled, exact.width, wide)


@inlined
def add_rows(
    values: Pointer,
    count: int,
    d: int,
    labels: Pointer,
    weights: Pointer,
    exact: Exact,
    moments: Pointer,
) -> None:
    """Add the rows whose label is not negative to their centres' moments."""
    centres, width = address(exact.centres), exact.width
    if width == 4:
        narrow = load(centres, 0, 4)
        for i in range(count):
            if labels[i] >= 0:
                row, at = advance(values, i * d), labels[i] * 4
                add_row(advance(moments, 2 * at), row, advance(centres, at), weights[i], 4, narrow)
        return
    wide = load(centres, 0, 8)
    for i in range(count):
        if labels[i] >= 0:
            row, at = advance(values, i * d), labels[i] * width
            add_row(advance(moments, 2 * at), row, advance(centres, at), weights[i], width, wide)


@inlined
def judge(
    count: int,
    labels: Pointer,
    weights: Pointer,
    near: Pointer,
    scaled: Pointer,
    cutoff: float,
    totals: Pointer,
    slots: Pointer,
) -> None:
    """Turn picks into labels, and add up weights and costs."""
    cost = peak = filled(load(near, 0, 16), 0.0)
    for i in range(0, count, 16):
        picked, distance, tested = load(labels, i, 16), load(near, i, 16), load(scaled, i, 16)
        valid = (distance < np.inf) & (load(address(LANE_NUMBERS), 0, 16) < count - i)
        rejected = filled(tested, cutoff) <= tested
        label = select(rejected, filled(picked, -2) - picked, picked)
        store(labels, i, select(valid, label, INVALID))
        store(near, i, select(valid, distance, np.nan))
        store(scaled, i, select(valid, tested, np.nan))
        slot = picked + picked + select(rejected, filled(picked, WEIGHTS + 1), WEIGHTS)
        store(slots, i, select(valid, slot, _SPARE))
        costs = select(valid, distance * load(weights, i, 16), 0.0)
        cost, peak = cost + costs, maximum(costs, peak)
        totals[N_INVALID] += min(count - i, 16) - count_bits(bits(valid))
    for i in range(count):
        totals[slots[i]] += weights[i]
    totals[COST] += total(cost)
    totals[PEAK] = max(totals[PEAK], highest(peak))
