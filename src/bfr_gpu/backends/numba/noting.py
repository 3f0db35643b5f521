"""What a fit keeps of one scan, and what that is still good for when the rows are labelled.

A row's note holds its pick and its lead: how much farther away, at least, every other centre was.
By the triangle inequality, a lead of more than twice the centres' drift still stands. The scan's
sums give the cost about the new centres, so a row whose pick stands need not even be read.
"""

from typing import NamedTuple

import numpy as np

from bfr_gpu.backends.numba.tables import Layouts
from bfr_gpu.backends.numba.totals import COST, N_INVALID, Sums
from bfr_gpu.backends.protocol import Assignment, Memo

_MOST_CENTRES = 1 << 16  # a note has no room for a larger pick
_LEAST_TABLE = 1200  # without sums, a smaller one is scanned as quickly as notes are read
_CENTRES_PER_MOVED = 64
_GLANCED_AT = 64  # notes, to see whether most leads have been closed
_ROWS_PER_SUM = 4  # so that the sums take at most half as much memory as the labels
_NO_IDS = np.empty(0, np.int32)


class Notes(NamedTuple):
    """For the kernel."""

    words: np.ndarray = _NO_IDS  # int32: a float32 lead, whose lowest bits hold the pick
    mask: int = 0  # of those bits
    writing: bool = False
    summing: bool = False  # the first moments of all rows are kept with the notes
    needed: int = 0  # a lead must be above these bits to stand; 0 unless notes are being read
    moved: np.ndarray = _NO_IDS  # the centres that drifted further than that allows for
    summed: bool = False  # totals take only the changes from the noted picks


class _Basis(NamedTuple):
    centres: np.ndarray
    unit: float  # leads are in the scan's units, which suit float32
    weight: np.ndarray
    cost: float
    first: np.ndarray | None  # moments of all rows, rejected ones too


def notes_for(
    memo: Memo | None, layouts: Layouts, *, with_moments: bool, only_labels: bool
) -> Notes:
    """`with_moments` says that the scan adds up the moments of unweighted rows."""
    table, k, d = layouts.table, layouts.k, layouts.d
    plain = table.metric is None and table.bias is None and not table.by_precision
    if memo is None or not (plain and 1 < k <= _MOST_CENTRES):
        return Notes()
    notes, basis = Notes(memo.notes, (1 << (k - 1).bit_length()) - 1), memo.basis
    if basis is None:
        if with_moments and _ROWS_PER_SUM * k * d <= len(memo.notes):
            return notes._replace(writing=True, summing=True)
        return notes._replace(writing=k >= 32 and k * (d + 8) >= _LEAST_TABLE)
    same_shape = basis.centres.shape == (k, d)
    return _to_read(notes, basis, table.centres, only_labels) if same_shape else Notes()


def _to_read(notes: Notes, basis: _Basis, centres: np.ndarray, only_labels: bool) -> Notes:
    drift = np.linalg.norm(centres - basis.centres, axis=1)
    # The finish may have put a few centres elsewhere. Every row is compared with those.
    moved = drift > 1.5 * np.sort(drift)[-1 - len(drift) // _CENTRES_PER_MOVED]
    needed = np.float32(2.002 * drift[~moved].max() * basis.unit**0.5 + 1e-18).view(np.int32)
    some = notes.words[:: len(notes.words) // _GLANCED_AT + 1]
    if 2 * np.count_nonzero(some <= needed) > len(some):
        return Notes()
    return notes._replace(
        needed=int(needed) | notes.mask,
        moved=np.flatnonzero(moved).astype(np.int32),
        summed=only_labels and basis.first is not None,
    )


def keep_basis(memo: Memo, notes: Notes, layouts: Layouts, unit: float, sums: Sums) -> None:
    whole = notes.summing and not sums.line[N_INVALID]
    first = sums.accepted.first + sums.rejected_first if whole else None
    memo.basis = _Basis(layouts.table.centres, unit, sums.weight, float(sums.line[COST]), first)


def with_noted_totals(memo: Memo, layouts: Layouts, changes: Assignment) -> Assignment | None:
    """Add the totals of all rows under their noted picks. None if too much would cancel."""
    basis = memo.basis
    drift = layouts.table.centres - basis.centres
    most = basis.cost + float(basis.weight @ (drift * drift).sum(axis=1))
    cost = most - 2 * float((basis.first * drift).sum()) + changes.cost
    if not most / 64 <= cost < np.inf:
        return None
    return changes._replace(weight=basis.weight + changes.weight, cost=cost)
