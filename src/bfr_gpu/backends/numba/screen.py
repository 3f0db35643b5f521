"""Rule out most centres with integer dot products, one centre to a lane.

Small integers go through the processor two to four times as fast as float32. Cauchy-Schwarz
bounds what rounding to them can change, and every centre within that bound of the best is
settled in float64, so the labels are those of a full float64 scan.
"""

from typing import Any

import numpy as np

from bfr_gpu.backends.numba.compiling import (
    ADDS_IN_HALVES,
    HAS_BYTE_DOT,
    Pointer,
    Vector,
    inlined,
    inner,
)
from bfr_gpu.backends.numba.exact import settle
from bfr_gpu.backends.numba.machine import address, advance, byte_dot, first_bit, pair_dot
from bfr_gpu.backends.numba.packing import SPAN, UNSIGNED_SHIFT, largest_half, round_values
from bfr_gpu.backends.numba.panels import PANEL, Rounded, Screen
from bfr_gpu.backends.numba.simd import (
    absolute,
    bits,
    convert,
    filled,
    fma,
    highest,
    load,
    load_block,
    lowest,
    maximum,
    minimum,
    root,
    select,
    store,
    total,
    view,
)
from bfr_gpu.backends.numba.tables import Exact
from bfr_gpu.backends.numba.tiles import prefetch_more

STRIP = 16  # rows that share one trip through the table
_STEP, _MARGIN = 0, STRIP
# Settling one candidate uses up what the coarse screen, and the fine one, save on this many.
COARSE_SAVES, FINE_SAVES = 40, 8


def scratch_size(table: Screen) -> int:
    """In 4-byte values: notes per row, features, packed rows, scores and candidates."""
    return 2 * STRIP + STRIP * (table.size + table.fine.words) + (STRIP + 1) * len(table.bias)


@inlined
def _features(row: Pointer, table: Screen, features: Pointer) -> float:
    """Write the row's features, and return the largest magnitude among them."""
    width, peak = len(table.origin), filled(load(features, 0, 16), 0.0)
    for j in range(0, width, 16):
        apart = load(row, j, 16) - load(address(table.origin), j, 16)
        shifted = convert(apart * load(address(table.scale), j, 16), np.float32)
        factor = load(address(table.linear), j, 16)
        shifted = select(factor > 0.0, shifted, 0.0)
        store(features, j, shifted * factor)
        peak = maximum(absolute(shifted * factor), peak)
        if len(table.quadratic):
            square = shifted * shifted * load(address(table.quadratic), j, 16)
            store(features, width + j, square)
            peak = maximum(square, peak)
    return highest(peak)


@inlined
def _round(features: Pointer, size: int, inverse: float, table: Rounded, packed: Pointer) -> float:
    """Pack a row's features. Returns, in steps and squared, half the most a score can be off."""
    if table.in_bytes:
        norm, lost = round_values(features, size, inverse, UNSIGNED_SHIFT, view(packed, np.int8))
    else:
        norm, lost = round_values(features, size, inverse, 0, view(packed, np.int16))
    # The row's own rounding meets the longest centre; its length meets the centres' rounding.
    return total(fma(lost, table.longest**2, norm * (table.roughest + 2e-6 * table.longest) ** 2))


@inner
def _pack_strip(
    rows: Pointer,
    count: int,
    d: int,
    screen: Screen,
    table: Rounded,
    features: Pointer,
    packed: Pointer,
    notes: Pointer,
) -> None:
    """Round rows to integers, and note each one's step and the margin its scores are good to."""
    size = screen.size
    for i in range(count):
        line = advance(features, i * size)
        peak = _features(advance(rows, i * d), screen, line)
        if table.half_limit:
            peak = max(peak, largest_half(line, size) * np.float32(table.limit / table.half_limit))
        notes[_STEP + i] = peak
    steps = maximum(load(notes, _STEP, STRIP), 1e-12) * (1 / table.limit)
    store(notes, _STEP, filled(steps, 1.0) / steps)
    for i in range(count):
        line, target = advance(features, i * size), advance(packed, i * table.words)
        notes[_MARGIN + i] = _round(line, size, notes[_STEP + i], table, target)
    bounds = root(load(notes, _MARGIN, STRIP) * 2.0 + 1e-36) * steps
    store(notes, _MARGIN, (bounds + (2e-6 * screen.largest_bias + 1e-30)) * 2.02)
    store(notes, _STEP, steps * table.step)


def _strip_scorer(dot: Any, in_halves: bool) -> Any:
    def add_span(sums: Vector, span: Vector) -> Vector:
        return pair_dot(sums, span, filled(span, 0x10001)) if in_halves else span

    add = inlined(add_span)

    def score_strip(
        table: Rounded,
        biases: np.ndarray,
        packed: Pointer,
        count: int,
        notes: Pointer,
        scores: Pointer,
        ahead: Pointer,
        d: int,
    ) -> None:
        words, padded = table.words, len(biases)
        span = SPAN // 4 if in_halves else words
        fetched, per_round = 0, 4 * d * PANEL // padded + 16
        for first in range(0, padded, PANEL):
            panel = advance(address(table.panels), first * words)
            for row in range(0, count, 4):
                fetched = prefetch_more(ahead, fetched, per_round, STRIP * d)
                x, unshift = advance(packed, row * words), advance(address(table.unshift), first)
                t0 = t1 = t2 = t3 = filled(load_block(unshift, 0), 0)
                low = 0
                while True:
                    s0 = s1 = s2 = s3 = load_block(unshift, 0)
                    for j in range(low, min(low + span, words)):
                        part = load_block(panel, j * PANEL)
                        s0 = dot(s0, filled(part, x[j]), part)
                        s1 = dot(s1, filled(part, x[words + j]), part)
                        s2 = dot(s2, filled(part, x[2 * words + j]), part)
                        s3 = dot(s3, filled(part, x[3 * words + j]), part)
                    t0, t1, t2, t3 = add(t0, s0), add(t1, s1), add(t2, s2), add(t3, s3)
                    low, unshift = low + span, advance(unshift, padded)
                    if not in_halves or low >= words:
                        break
                bias, at = load_block(address(biases), first), row * padded + first
                store(scores, at, fma(convert(t0, np.float32), notes[row], bias))
                store(scores, at + padded, fma(convert(t1, np.float32), notes[row + 1], bias))
                store(scores, at + 2 * padded, fma(convert(t2, np.float32), notes[row + 2], bias))
                store(scores, at + 3 * padded, fma(convert(t3, np.float32), notes[row + 3], bias))

    return inner(score_strip)


_score_pairs = _score_bytes = _strip_scorer(pair_dot, False)
if HAS_BYTE_DOT or ADDS_IN_HALVES:
    _score_bytes = _strip_scorer(byte_dot, ADDS_IN_HALVES)


@inlined
def _candidates(
    scores: Pointer, padded: int, k: int, margin: float, found: Pointer, noting: bool
) -> tuple[int, float]:
    """List the centres within `margin` of the best, or all of them if float32 overflowed.

    Returns their number and, when `noting`, by how much the next centre missed the list.
    """
    best = load_block(scores, 0)
    for j in range(PANEL, padded, PANEL):
        best = minimum(load_block(scores, j), best)
    limit, count = lowest(best) + margin, 0
    if not (abs(limit) < 1e30 and margin < 1e30):
        for j in range(k):
            found[j] = j
        return k, 0.0
    missed = filled(best, np.inf)
    for j in range(0, padded, PANEL):
        block = load_block(scores, j)
        close = bits(block <= limit)
        if noting:
            missed = minimum(select(block > limit, block, missed), missed)
        # Written whether or not there is one, to spare the branch predictor.
        found[count] = j + first_bit(close | 1 << 63)
        count += close != 0
        close &= close - 1
        while close:
            found[count] = j + first_bit(close)
            count += 1
            close &= close - 1
    return count, lowest(missed) - limit if noting else 0.0


@inner
def screen_tile(
    values: Pointer,
    count: int,
    d: int,
    screen: Screen,
    table: Rounded,
    exact: Exact,
    allowance: float,
    scratch: Pointer,
    picked: Pointer,
    noting: bool,
    gaps: Pointer,
) -> bool:
    """Write each row's best centre, or give up if rows need over `allowance` candidates settled.

    When `noting`, also write by how much, at least, each row's other scores are higher.
    """
    padded, allowed = len(screen.bias), allowance * STRIP / 2
    notes, features = scratch, advance(scratch, 2 * STRIP)
    packed = view(advance(features, STRIP * screen.size), np.int32)
    scores = view(advance(packed, STRIP * table.words), np.float32)
    found = view(advance(scores, STRIP * padded), np.int32)
    for first in range(0, count, STRIP):
        strip, size = advance(values, first * d), min(STRIP, count - first)
        _pack_strip(strip, size, d, screen, table, features, packed, notes)
        scoring = (table, screen.bias, packed, size, notes, scores, advance(strip, STRIP * d), d)
        if table.in_bytes:
            _score_bytes(*scoring)
        else:
            _score_pairs(*scoring)
        for i in range(size):
            line, margin = advance(scores, i * padded), notes[_MARGIN + i]
            n_found, gap = _candidates(line, padded, len(exact.bias), margin, found, noting)
            if noting:
                gaps[first + i] = gap if n_found == 1 else 0.0
            picked[first + i], allowed = found[0], allowed + allowance
            if n_found > 1:
                allowed -= n_found * (margin < np.inf)  # no other scan does better with NaN
                if allowed < 0:
                    return False
                picked[first + i] = settle(advance(strip, i * d), exact, found, n_found)
    return True
