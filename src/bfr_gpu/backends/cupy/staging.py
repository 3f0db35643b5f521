"""Copies between the device and pageable memory, through pinned buffers that threads fill.

The driver would do the same on one thread, several times as slowly.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from bfr_gpu import threads
from bfr_gpu.backends.protocol import Array

CHUNK_BYTES = 64 << 20  # a power of two, since the pinned pool rounds up to one
LEAST_BYTES = 4 << 20  # the driver does as well with less

Allocate = Callable[[int, Any], Any]


@dataclass
class Buffer:
    """Flat memory that is reused. A pinned one has the event after which it may be."""

    memory: Any = None
    sent: Any = None

    def fitted(self, flat: np.ndarray, allocate: Allocate) -> Any:
        if self.memory is None or self.memory.dtype != flat.dtype or self.memory.size < flat.size:
            self.memory = None  # first, so that both are never held
            self.memory = allocate(flat.size, flat.dtype)
        return self.memory[: flat.size]


def _chunks(flat: np.ndarray) -> list[slice]:
    step = CHUNK_BYTES // flat.itemsize
    return [slice(start, start + step) for start in range(0, flat.size, step)]


class Sender:
    """Fills one buffer while the other is sent. Synchronise the stream before dropping this."""

    def __init__(self, pinned: Allocate, stream: Any) -> None:
        self._pinned, self._stream = pinned, stream
        self.buffers = [Buffer(), Buffer()]

    def send(self, flat: np.ndarray, target: Array) -> None:
        """Returns once every copy is enqueued and `flat` may change."""
        for chunk in _chunks(flat):
            self.buffers.reverse()
            buffer = self.buffers[0]
            if buffer.sent is not None:
                buffer.sent.synchronize()
            staged = buffer.fitted(flat[chunk], self._pinned)
            threads.copy(staged, flat[chunk])
            target[chunk].set(staged, stream=self._stream)
            buffer.sent = self._stream.record()


def receive(pinned: Allocate, flat: Array, out: np.ndarray) -> None:
    buffer = Buffer()
    for chunk in _chunks(out):
        threads.copy(out[chunk], flat[chunk].get(out=buffer.fitted(out[chunk], pinned)))
