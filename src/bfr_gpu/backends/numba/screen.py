"""Rule out most centres with integer dot products, one centre to a lane.

Small integers go through the processor two to four times as fast as float32. Cauchy-Schwarz
bounds what rounding to them can change, and every centre within that bound of the best is
settled in float64, so the labels are those of a full float64 scan.
"""

import numpy as np

from bfr_gpu.backends.numba.compiling import Pointer, inlined, inner
from bfr_gpu.backends.numba.exact import settle
from bfr_gpu.backends.numba.machine import address, advance, first_bit, packed_dot
from bfr_gpu.backends.numba.simd import (
    ROUNDER,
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
from bfr_gpu.backends.numba.tables import PACKED, PANEL, PER_WORD, UNSIGNED_SHIFT, Exact, Screen
from bfr_gpu.backends.numba.tiles import prefetch_more

STRIP = 16  # rows that share one trip through the table
_STEP, _MARGIN = 0, STRIP


def scratch_size(table: Screen) -> int:
    """In 4-byte values: notes per row, features, packed rows, scores and candidates."""
    return 2 * STRIP + STRIP * table.words * (PER_WORD + 1) + (STRIP + 1) * len(table.bias)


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
def _round(features: Pointer, inverse: float, table: Screen, packed: Pointer) -> float:
    """Pack a row's features. Returns, in steps and squared, half the most a score can be off."""
    norm = lost = filled(load(features, 0, 16), 0.0)
    for j in range(0, table.words * PER_WORD, 16):
        steps = load(features, j, 16) * inverse
        lifted = steps + ROUNDER
        store(packed, j, view(lifted, np.int32) + UNSIGNED_SHIFT)
        left = steps - (lifted - ROUNDER)
        norm, lost = fma(steps, steps, norm), fma(left, left, lost)
    # The row's own rounding meets the longest centre; its length meets the centres' rounding.
    return total(fma(lost, table.longest**2, norm * (table.roughest + 2e-6 * table.longest) ** 2))


@inner
def _pack_strip(
    rows: Pointer,
    count: int,
    d: int,
    table: Screen,
    features: Pointer,
    packed: Pointer,
    notes: Pointer,
) -> None:
    """Round rows to integers, and note each one's step and the margin its scores are good to."""
    size = table.words * PER_WORD
    for i in range(count):
        notes[_STEP + i] = _features(advance(rows, i * d), table, advance(features, i * size))
    steps = maximum(load(notes, _STEP, STRIP), 1e-12) * (1 / table.limit)
    store(notes, _STEP, filled(steps, 1.0) / steps)
    for i in range(count):
        target = advance(view(packed, PACKED), i * size)
        notes[_MARGIN + i] = _round(advance(features, i * size), notes[_STEP + i], table, target)
    bounds = root(load(notes, _MARGIN, STRIP) * 2.0 + 1e-36) * steps
    store(notes, _MARGIN, (bounds + (2e-6 * table.largest_bias + 1e-30)) * 2.02)
    store(notes, _STEP, steps * table.step)


@inner
def _score_strip(
    table: Screen,
    packed: Pointer,
    count: int,
    notes: Pointer,
    scores: Pointer,
    ahead: Pointer,
    d: int,
) -> None:
    words, padded = table.words, len(table.bias)
    fetched, per_round = 0, 4 * d * PANEL // padded + 16
    for first in range(0, padded, PANEL):
        panel = advance(address(table.panels), first * words)
        for row in range(0, count, 4):
            fetched = prefetch_more(ahead, fetched, per_round, STRIP * d)
            x = advance(packed, row * words)
            s0 = s1 = s2 = s3 = load_block(address(table.unshift), first)
            for j in range(words):
                part = load_block(panel, j * PANEL)
                s0 = packed_dot(s0, filled(part, x[j]), part)
                s1 = packed_dot(s1, filled(part, x[words + j]), part)
                s2 = packed_dot(s2, filled(part, x[2 * words + j]), part)
                s3 = packed_dot(s3, filled(part, x[3 * words + j]), part)
            bias, at = load_block(address(table.bias), first), row * padded + first
            store(scores, at, fma(convert(s0, np.float32), notes[row], bias))
            store(scores, at + padded, fma(convert(s1, np.float32), notes[row + 1], bias))
            store(scores, at + 2 * padded, fma(convert(s2, np.float32), notes[row + 2], bias))
            store(scores, at + 3 * padded, fma(convert(s3, np.float32), notes[row + 3], bias))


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
    table: Screen,
    exact: Exact,
    scratch: Pointer,
    picked: Pointer,
    noting: bool,
    gaps: Pointer,
) -> int:
    """Write each row's best centre. Returns how many candidates had to be settled.

    When `noting`, also write by how much, at least, each row's other scores are higher.
    """
    words, padded, settled = table.words, len(table.bias), 0
    notes, features = scratch, advance(scratch, 2 * STRIP)
    packed = view(advance(features, STRIP * words * PER_WORD), np.int32)
    scores = view(advance(packed, STRIP * words), np.float32)
    found = view(advance(scores, STRIP * padded), np.int32)
    for first in range(0, count, STRIP):
        strip, size = advance(values, first * d), min(STRIP, count - first)
        _pack_strip(strip, size, d, table, features, packed, notes)
        _score_strip(table, packed, size, notes, scores, advance(strip, STRIP * d), d)
        for i in range(size):
            line, margin = advance(scores, i * padded), notes[_MARGIN + i]
            n_found, gap = _candidates(line, padded, len(exact.bias), margin, found, noting)
            if noting:
                gaps[first + i] = gap if n_found == 1 else 0.0
            picked[first + i] = found[0]
            if n_found > 1:
                picked[first + i] = settle(advance(strip, i * d), exact, found, n_found)
                settled += n_found
    return settled
