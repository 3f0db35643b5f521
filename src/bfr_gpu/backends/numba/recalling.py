"""Spare a second scan of the same rows, when the centres have hardly moved since the first.

A row's note holds its pick and its lead: how much farther away, at least, every other centre was.
By the triangle inequality, a lead of more than twice the centres' drift still stands.
"""

from typing import NamedTuple

import numpy as np

from bfr_gpu.backends.numba.compiling import Pointer, inlined, inner
from bfr_gpu.backends.numba.exact import settle
from bfr_gpu.backends.numba.machine import address, advance, count_bits, first_bit
from bfr_gpu.backends.numba.screen import screen_tile
from bfr_gpu.backends.numba.simd import bits, convert, load, minimum, root, select, store, view
from bfr_gpu.backends.numba.tables import Exact, Screen
from bfr_gpu.backends.numba.tiles import TILE, prefetch_more
from bfr_gpu.backends.protocol import Memo, Table

_LEAST_CENTRES, _MOST_CENTRES = 32, 1 << 16  # a note has no room for a larger pick
_LEAST_TABLE = 1200  # a smaller one is scanned as quickly as notes are written and read
_CENTRES_PER_MOVED = 64
_NO_IDS = np.empty(0, np.int32)


class Notes(NamedTuple):
    words: np.ndarray  # int32: a float32 lead, whose lowest bits hold the pick
    mask: int  # of those bits
    writing: bool
    needed: int  # a lead must be above these bits to stand; 0 unless notes are being read
    moved: np.ndarray  # the centres that drifted further than that allows for


NO_NOTES = Notes(_NO_IDS, 0, False, 0, _NO_IDS)


def notes_for(memo: Memo | None, table: Table) -> Notes:
    """Claim a new memo for writing, or work out what one that was written is still good for."""
    k, d = table.centres.shape
    plain = table.metric is None and table.bias is None and not table.by_precision
    repays = _LEAST_CENTRES <= k <= _MOST_CENTRES and k * (d + 8) >= _LEAST_TABLE
    if memo is None or not (plain and repays):
        return NO_NOTES
    mask = (1 << (k - 1).bit_length()) - 1
    if memo.centres is None:
        memo.centres = table.centres
        return Notes(memo.notes, mask, True, 0, _NO_IDS)
    if memo.centres.shape != (k, d):
        return NO_NOTES
    drift = np.linalg.norm(table.centres - memo.centres, axis=1)
    # The finish may have put a few centres elsewhere. Every row is compared with those.
    moved = drift > 1.5 * np.sort(drift)[-1 - k // _CENTRES_PER_MOVED]
    needed = np.float32(2.002 * drift[~moved].max() + 1e-30).view(np.int32)
    return Notes(
        memo.notes, mask, False, int(needed) | mask, np.flatnonzero(moved).astype(np.int32)
    )


@inlined
def write_notes(
    notes: Notes, start: int, picked: Pointer, near: Pointer, gaps: Pointer, unit: float
) -> None:
    """For a full tile. A row's gap, over `unit`, is what other squared distances add at least."""
    for i in range(0, TILE, 16):
        own, gap = load(near, i, 16), convert(load(gaps, i, 16), np.float64) * (1 / unit)
        lead = root(own + gap) - root(own) * (1 + 1e-12)
        lead = convert(minimum(select(lead > 0.0, lead, 0.0), 3e38), np.float32)
        store(
            address(notes.words),
            start + i,
            view(lead, np.int32) & ~notes.mask | load(picked, i, 16),
        )


@inner
def recall_tile(
    notes: Notes,
    start: int,
    values: Pointer,
    d: int,
    exact: Exact,
    screen: Screen,
    all_ids: Pointer,
    space: Pointer,
    picked: Pointer,
) -> bool:
    """Write a full tile's picks from its notes. False if a scan would be quicker."""
    words = load(address(notes.words), start, TILE)
    picks, doubtful = words & notes.mask, bits(words <= notes.needed)
    ids, n_moved = view(space, np.int32), len(notes.moved)
    for j in range(n_moved):
        ids[j] = notes.moved[j]
        doubtful |= bits((picks ^ ids[j]) < 1)
    if count_bits(doubtful) > (8 if screen.words else 3):
        return False
    store(picked, 0, picks)
    if n_moved:
        for i in range(TILE):
            prefetch_more(values, (i + 8) * d, d, 2 * TILE * d)
            ids[n_moved] = picked[i]
            picked[i] = settle(advance(values, i * d), exact, ids, n_moved + 1)
    while doubtful:
        i = first_bit(doubtful)
        row, doubtful = advance(values, i * d), doubtful & doubtful - 1
        if screen.words:
            screen_tile(row, np.int64(1), d, screen, exact, space, advance(picked, i), False, space)
        else:
            picked[i] = settle(row, exact, all_ids, len(exact.bias))
    return True
