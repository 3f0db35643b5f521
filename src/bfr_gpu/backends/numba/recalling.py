"""Write and read the notes that noting.py describes, a tile at a time."""

import numpy as np

from bfr_gpu.backends.numba.compiling import Pointer, inlined, inner
from bfr_gpu.backends.numba.exact import score_of, settle
from bfr_gpu.backends.numba.machine import address, advance, count_bits, first_bit, prefetch
from bfr_gpu.backends.numba.noting import Notes
from bfr_gpu.backends.numba.panels import Screen
from bfr_gpu.backends.numba.screen import COARSE_SAVES, screen_tile
from bfr_gpu.backends.numba.simd import bits, convert, load, minimum, root, select, store, view
from bfr_gpu.backends.numba.tables import Exact
from bfr_gpu.backends.numba.tiles import TILE, Rows, prefetch_more, present
from bfr_gpu.backends.numba.totals import COST, WEIGHTS

_AHEAD = 8 * TILE


@inlined
def write_notes(
    notes: Notes, picked: Pointer, near: Pointer, gaps: Pointer, unit: float, words: Pointer
) -> None:
    """A row's gap, over `unit`, is what other squared distances add at least."""
    for i in range(0, TILE, 16):
        own = convert(load(near, i, 16) * unit, np.float32)
        lead = root(own + load(gaps, i, 16)) * (1 - 1e-6) - root(own)
        lead = minimum(select(lead > 0.0, lead, 0.0), 3e38)
        store(words, i, view(lead, np.int32) & ~notes.mask | load(picked, i, 16))


@inlined
def _fetch_doubtful(notes: Notes, rows: Rows, start: int) -> None:
    """Start bringing in the few rows that a later tile will need."""
    doubtful = bits(load(address(notes.words), start, TILE) <= notes.needed)
    size = rows.d * rows.itemsize
    while doubtful:
        row, doubtful = start + first_bit(doubtful), doubtful & doubtful - 1
        prefetch(address(rows.data), row * size)
        prefetch(address(rows.data), row * size + min(size - 1, 64))


@inlined
def copy_picks(notes: Notes, rows: Rows, start: int, labels: np.ndarray) -> bool:
    """Label a tile from its notes alone, if every lead in it stands."""
    if start + _AHEAD + TILE > rows.n:
        return False
    _fetch_doubtful(notes, rows, start + _AHEAD)
    for at in range(0, TILE, 16):
        prefetch(address(notes.words), start + 2 * _AHEAD + at)
    words = load(address(notes.words), start, TILE)
    if bits(words <= notes.needed):
        return False
    store(address(labels), start, words & notes.mask)
    return True


@inlined
def _screen_some(
    chosen: int,
    values: Pointer,
    d: int,
    exact: Exact,
    screen: Screen,
    gathered: Pointer,
    space: Pointer,
    picked: Pointer,
) -> None:
    """Pick for the rows whose bits are set, together, since they share trips through the table."""
    left, count, found = chosen, np.int64(0), view(space, np.int32)
    while left:
        row, left = advance(values, first_bit(left) * d), left & left - 1
        for j in range(0, d, 8):
            store(gathered, count * d + j, load(row, j, 8))
        count += 1
    results = (advance(space, TILE), found, False, space)
    allowance = len(exact.bias) / COARSE_SAVES
    if not (
        screen.coarse.words
        and screen_tile(gathered, count, d, screen, screen.coarse, exact, allowance, *results)
    ):
        screen_tile(gathered, count, d, screen, screen.fine, exact, np.inf, *results)
    for i in range(count):
        picked[first_bit(chosen)], chosen = found[i], chosen & chosen - 1


@inner
def recall_tile(
    notes: Notes,
    noted: Pointer,
    values: Pointer,
    count: int,
    d: int,
    exact: Exact,
    screen: Screen,
    all_ids: Pointer,
    gathered: Pointer,
    space: Pointer,
    picked: Pointer,
) -> bool:
    """Write a tile's picks from its notes. False if a scan would be quicker."""
    words = load(noted, 0, TILE)
    picks, doubtful = words & notes.mask, bits(words <= notes.needed)
    ids, n_moved = view(space, np.int32), len(notes.moved)
    for j in range(n_moved):
        ids[j] = notes.moved[j]
        doubtful |= bits((picks ^ ids[j]) < 1)
    doubtful &= present(count)
    if count_bits(doubtful) > (40 if screen.size else 3):
        return False
    store(picked, 0, picks)
    if n_moved:
        for i in range(count):
            prefetch_more(values, (i + 8) * d, d, 2 * TILE * d)
            ids[n_moved] = picked[i]
            picked[i] = settle(advance(values, i * d), exact, ids, n_moved + 1)
    if doubtful and screen.size:
        _screen_some(doubtful, values, d, exact, screen, gathered, space, picked)
        return True
    while doubtful:
        i, doubtful = first_bit(doubtful), doubtful & doubtful - 1
        picked[i] = settle(advance(values, i * d), exact, all_ids, len(exact.bias))
    return True


@inlined
def add_changes(
    mask: int,
    noted: Pointer,
    values: Pointer,
    count: int,
    d: int,
    exact: Exact,
    picked: Pointer,
    line: Pointer,
) -> None:
    """Move the weight and the cost of the rows whose pick is no longer the noted one."""
    changed = bits(((load(noted, 0, TILE) & mask) ^ load(picked, 0, TILE)) > 0) & present(count)
    while changed:
        i, changed = first_bit(changed), changed & changed - 1
        row, old, new = advance(values, i * d), noted[i] & mask, picked[i]
        line[COST] += score_of(row, exact, new) - score_of(row, exact, old)
        line[WEIGHTS + 2 * old] -= 1.0
        line[WEIGHTS + 2 * new] += 1.0
