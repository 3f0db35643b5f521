"""Blocks of any size in, loads of one size out."""

import queue
import threading
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from itertools import cycle
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from bfr_gpu import threads
from bfr_gpu.sources.base import Empty, Load


class Block(NamedTuple):
    """Consecutive rows that can be written straight into a load's buffer."""

    n_rows: int
    dtype: np.dtype
    fill: Callable[[np.ndarray, int], None]  # fill(out, first) writes len(out) rows
    kept: pa.Table | None = None
    view: np.ndarray | None = None  # the rows themselves, if they need no conversion

    def after(self, skipped: int) -> "Block":
        return Block(
            self.n_rows - skipped,
            self.dtype,
            lambda out, first: self.fill(out, first + skipped),
            None if self.kept is None else self.kept.slice(skipped),
            None if self.view is None else self.view[skipped:],
        )


_Item = TypeVar("_Item")
Blocks = Generator[Block, None, None]
Loads = Generator[Load, None, None]


def load_dtype(stored: np.dtype) -> np.dtype:
    """The stored type in native byte order; long doubles become float64."""
    return np.dtype(np.float64) if stored.itemsize > 8 else stored.newbyteorder("=")


class _Buffer:
    """One load in the making. Fresh pages are slow, so it is reused, and its type only widens."""

    def __init__(self, capacity: int, n_features: int, empty: Empty) -> None:
        self._empty = empty
        self._rows = np.empty((0, n_features))
        self._shape = (capacity, n_features)
        self._kept: list[pa.Table] = []
        self.n_rows = 0

    def append(self, block: Block, first: int, count: int) -> None:
        dtype = np.promote_types(self._rows.dtype, block.dtype) if self._rows.size else block.dtype
        if self._rows.shape != self._shape or self._rows.dtype != dtype:
            earlier = self._rows[: self.n_rows]
            self._rows = self._empty(self._shape, dtype)
            self._rows[: self.n_rows] = earlier
        block.fill(self._rows[self.n_rows : self.n_rows + count], first)
        if block.kept is not None:
            self._kept.append(block.kept.slice(first, count))
        self.n_rows += count

    def take(self) -> Load:
        load = Load(self._rows[: self.n_rows], pa.concat_tables(self._kept) if self._kept else None)
        self._kept, self.n_rows = [], 0
        return load


def rebatch(
    blocks: Blocks, batch_size: int, n_features: int, empty: Empty, n_buffers: int = 1
) -> Loads:
    """Loads of exactly `batch_size` rows, then the rest, also when `blocks` ends in an error."""
    buffers = cycle([_Buffer(batch_size, n_features, empty) for _ in range(n_buffers)])
    buffer = next(buffers)
    try:
        for block in blocks:
            first = 0
            while first < block.n_rows:
                count = min(batch_size - buffer.n_rows, block.n_rows - first)
                if count == batch_size and block.view is not None:
                    kept = None if block.kept is None else block.kept.slice(first, count)
                    yield Load(block.view[first : first + count], kept)
                else:
                    buffer.append(block, first, count)
                    if buffer.n_rows == batch_size:
                        yield buffer.take()
                        buffer = next(buffers)
                first += count
    except Exception:
        if buffer.n_rows:
            yield buffer.take()
        raise
    finally:
        blocks.close()
    if buffer.n_rows:
        yield buffer.take()


def skip_rows(blocks: Iterable[Block], count: int) -> Blocks:
    for block in blocks:
        if count < block.n_rows:
            yield block.after(count) if count else block
        count = max(0, count - block.n_rows)


def read_ahead(
    items: Generator[_Item, None, None], patience: float | None = None
) -> Generator[_Item, None, None]:
    """Prepare each item in a thread while the caller works on the one before.

    Closing waits `patience` seconds for the thread, which is a daemon so that a silent pipe
    cannot keep the process alive.
    """
    requests: queue.SimpleQueue[bool] = queue.SimpleQueue()
    replies: queue.SimpleQueue[Any] = queue.SimpleQueue()
    inherit_limit = threads.handed_down()

    def serve() -> None:
        try:
            inherit_limit()
            with closing(items):
                while requests.get():
                    replies.put(next(items, None))
        except BaseException as error:
            replies.put(error)

    thread = threading.Thread(target=serve, name="bfr-gpu reader", daemon=True)
    thread.start()
    try:
        requests.put(True)
        while (reply := replies.get()) is not None:
            if isinstance(reply, BaseException):
                raise reply
            requests.put(True)
            yield reply
    finally:
        requests.put(False)
        thread.join(patience)
