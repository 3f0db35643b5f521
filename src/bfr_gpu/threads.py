"""Share work on the host among threads, in ways that their number never changes a result.

Plain threads, unlike Numba's own, can be entered from several threads at once and after a fork.
"""

import os
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import islice
from queue import SimpleQueue
from typing import Any

import numpy as np

MOST_THREADS = 64
_MOST_MOVERS = 12  # more would only wait for memory, or for the interpreter's lock
_MOVED_BYTES = 2 << 20  # less is not worth a thread
_COMPUTED_BYTES = 1 << 19  # a few temporaries of this size stay in the processor's cache

_inherited = threading.local()


class _Helpers:
    """Threads that each wait at a queue: handing over costs half of what a pool's futures do."""

    def __init__(self) -> None:
        self.idle: list[SimpleQueue[Callable[[], None]]] = []
        self._numbers = iter(range(MOST_THREADS))

    def hire(self, count: int) -> list[SimpleQueue[Callable[[], None]]]:
        """The queues of up to `count` threads. Put them back in `idle` afterwards."""
        hired: list[SimpleQueue[Callable[[], None]]] = []
        with suppress(IndexError):
            while len(hired) < count:
                hired.append(self.idle.pop())
        for number in islice(self._numbers, count - len(hired)):
            hired.append(SimpleQueue())
            threading.Thread(None, _serve, f"bfr_{number}", [hired[-1]], daemon=True).start()
        return hired


def _serve(requests: SimpleQueue[Callable[[], None]]) -> None:
    while True:
        requests.get()()


_helpers = cache(_Helpers)

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_helpers.cache_clear)


def thread_count() -> int:
    if hasattr(_inherited, "count"):
        return _inherited.count
    if "bfr_gpu.backends.numba" in sys.modules:
        import numba

        threads = numba.get_num_threads()
    elif hasattr(os, "sched_getaffinity"):
        threads = len(os.sched_getaffinity(0))
    else:
        threads = os.cpu_count() or 1
    # Dask and joblib set OMP_NUM_THREADS to keep their workers from crowding each other.
    limits = (os.environ.get(name, "") for name in ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS"))
    return min([threads, *(max(1, int(limit)) for limit in limits if limit.isdigit())])


def handed_down() -> Callable[[], None]:
    """What a new thread calls to take on this one's limit, which Numba keeps per thread."""
    return partial(setattr, _inherited, "count", thread_count())


def run_together(most_threads: int, work: Callable[[], None]) -> None:
    """Call `work` here and on helpers. Each call must take tasks until none is left."""
    if most_threads <= 1:
        work()
        return
    helpers = _helpers()
    hired = helpers.hire(min(most_threads, thread_count()) - 1)
    invitations = iter(range(len(hired)))
    outcomes: SimpleQueue[BaseException | None] = SimpleQueue()

    def join_in() -> None:
        if next(invitations, None) is not None:
            try:
                work()
            except BaseException as error:
                outcomes.put(error)
            else:
                outcomes.put(None)

    try:
        for requests in hired:
            requests.put(join_in)
        work()
    finally:
        helpers.idle += hired
        # A helper that has not started has nothing left to do; the others still write to outputs.
        started = len(hired) - len(list(invitations))
        errors = [error for _ in range(started) if (error := outcomes.get()) is not None]
    if errors:
        raise errors[0]


def each(count: int, compute: Callable[[int], Any], most_threads: int = MOST_THREADS) -> list[Any]:
    """`compute(i)` for every i below `count`. Calls come in any order, and results in order."""
    results: list[Any] = [None] * count
    untaken = iter(range(count))

    def take_turns() -> None:
        for i in untaken:
            results[i] = compute(i)

    run_together(min(count, most_threads), take_turns)
    return results


def in_pieces(
    rows: np.ndarray, work: Callable[[slice], object], piece_bytes: int | None = None
) -> None:
    """Call `work` on slices that cover `rows`, in any order."""
    n_pieces = max(1, min(rows.nbytes // (piece_bytes or _MOVED_BYTES), len(rows)))

    def do_piece(i: int) -> None:
        work(slice(i * len(rows) // n_pieces, (i + 1) * len(rows) // n_pieces))

    each(n_pieces, do_piece, _MOST_MOVERS)


def copy(out: np.ndarray, rows: np.ndarray) -> None:
    in_pieces(out, lambda piece: np.copyto(out[piece], rows[piece]))


def join(parts: Sequence[np.ndarray], out: np.ndarray | None = None) -> np.ndarray:
    """As `np.concatenate`."""
    if sum(part.nbytes for part in parts) < 2 * _MOVED_BYTES:
        return np.concatenate(parts, out=out)
    ends = np.cumsum([len(part) for part in parts])
    dtype = np.result_type(*{part.dtype for part in parts})
    whole = np.empty((ends[-1], *parts[0].shape[1:]), dtype) if out is None else out

    def fill(piece: slice) -> None:
        first, last = np.searchsorted(ends, [piece.start, piece.stop - 1], "right")
        for part, end in zip(parts[first : last + 1], ends[first:], strict=False):
            start, stop = max(piece.start, end - len(part)), min(piece.stop, end)
            whole[start:stop] = part[start - end + len(part) :][: stop - start]

    in_pieces(whole, fill)
    return whole


def take(rows: np.ndarray, which: np.ndarray) -> np.ndarray:
    """The rows at the positions `which`, all of which exist."""
    if len(which) * rows[:1].nbytes < 2 * _MOVED_BYTES:
        return rows.take(which, axis=0)
    out = np.empty((len(which), *rows.shape[1:]), rows.dtype)
    # The mode that checks positions would write to a buffer first.
    in_pieces(out, lambda piece: rows.take(which[piece], 0, out[piece], "wrap"))
    return out


def by_rows(
    compute: Callable[..., tuple[np.ndarray, np.ndarray]], *arrays: Any
) -> tuple[np.ndarray, np.ndarray]:
    """`compute(*arrays)`, which treats rows apart and gives two arrays like the last one.

    The others need only be sliceable.
    """
    if arrays[-1].nbytes < 2 * _COMPUTED_BYTES:
        return compute(*arrays)
    first, second = np.empty(arrays[-1].shape), np.empty(arrays[-1].shape)

    def fill(piece: slice) -> None:
        first[piece], second[piece] = compute(*(array[piece] for array in arrays))

    in_pieces(first, fill, _COMPUTED_BYTES)
    return first, second
