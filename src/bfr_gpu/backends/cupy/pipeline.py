"""Loads on their way to the device, while the caller computes on the one before.

A reader thread takes each load and copies it into one of two device slots, on the copy stream.
Pageable memory goes through two pinned buffers, so that one is filled while the other is sent.
"""

import os
import sys
import threading
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain
from queue import SimpleQueue
from typing import Any

import numpy as np

from bfr_gpu.backends.cupy.device import Device, on_device
from bfr_gpu.backends.protocol import Array

CHUNK_BYTES = 64 << 20  # a power of two, since the pinned pool rounds up to one
_LEAST_PIECE_BYTES = 2 << 20  # less is not worth a thread
_STAGING_THREADS = min(8, os.cpu_count() or 1)


@dataclass
class _Buffer:
    """Flat memory that is reused, and the event after which it may be."""

    memory: Any = None
    released: Any = None

    def holds(self, flat: np.ndarray) -> bool:
        memory = self.memory
        return memory is not None and memory.dtype == flat.dtype and memory.size >= flat.size

    def wait(self) -> None:
        if self.released is not None:
            self.released.synchronize()


class _Sender:
    """Enqueues copies of host loads. It runs with the copy stream current."""

    def __init__(self, device: Device) -> None:
        self._device, self._stream = device, device.copy_stream
        self._staging = [_Buffer(), _Buffer()]
        self._threads = ThreadPoolExecutor(_STAGING_THREADS, "bfr-gpu-staging")

    def send(self, load: np.ndarray, slot: _Buffer, pinned: bool) -> Array:
        flat = load.reshape(-1)
        if not slot.holds(flat):
            slot.wait()  # The pool does not know that another stream uses this memory.
            slot.memory = None  # first, so that both are never held
            slot.memory = self._device.cupy.empty(flat.size, flat.dtype)
        elif slot.released is not None:
            self._stream.wait_event(slot.released)
        target, step = slot.memory[: flat.size], CHUNK_BYTES // flat.itemsize
        # Pinned loads go in chunks too, so that the caller's small copies can get in between.
        for start in range(0, flat.size, step):
            chunk = slice(start, start + step)
            if pinned:
                target[chunk].set(flat[chunk], stream=self._stream)
            else:
                self._stage(flat[chunk], target[chunk])
        return target.reshape(load.shape)

    def _stage(self, chunk: np.ndarray, target: Array) -> None:
        self._staging.reverse()
        buffer = self._staging[0]
        buffer.wait()
        if not buffer.holds(chunk):
            buffer.memory = self._device.pinned(chunk.size, chunk.dtype)
        staged = buffer.memory[: chunk.size]
        pieces = min(_STAGING_THREADS, chunk.nbytes // _LEAST_PIECE_BYTES)
        if pieces > 1:
            parts = np.array_split(staged, pieces), np.array_split(chunk, pieces)
            list(self._threads.map(np.copyto, *parts))
        else:
            np.copyto(staged, chunk)
        target.set(staged, stream=self._stream)
        buffer.released = self._stream.record()

    def close(self) -> None:
        self._threads.shutdown()
        self._stream.synchronize()  # CuPy keeps no reference to the source of a copy.


class _Pipeline:
    def __init__(self, device: Device, loads: Iterator[Any]) -> None:
        self._device, self._loads = device, loads
        self._slots = _Buffer(), _Buffer()
        self._free: SimpleQueue[_Buffer] = SimpleQueue()
        # (rows, their arrival, their slot) for each load; then an error, or None at the end.
        self._sent: SimpleQueue[tuple[Array, Any, _Buffer] | BaseException | None] = SimpleQueue()
        self._closed = False

    def _read(self) -> None:
        try:
            # A new thread starts on GPU 0, and would otherwise make a context there.
            self._device.cupy.cuda.Device(self._device.id).use()
            sender = _Sender(self._device)
            try:
                self._send_all(sender)
            finally:
                sender.close()
        except BaseException as error:
            self._sent.put(error)
        else:
            self._sent.put(None)

    def _send_all(self, sender: _Sender) -> None:
        device = self._device
        for load in self._loads:
            slot = self._free.get()
            if self._closed:
                return
            with device.active():
                # A device load among host loads may be overwritten as soon as the next is read.
                host = device.upload(load).get() if on_device(load) else np.asarray(load, order="C")
                pinned = host.size > 0 and device.is_pinned(host)
                with device.copy_stream:
                    rows = sender.send(host, slot, pinned)
                arrival = device.copy_stream.record()
            self._sent.put((rows, arrival, slot))
            if pinned:
                arrival.synchronize()  # Reading the next load may overwrite this one.
            if self._closed:
                return

    def run(self) -> Generator[Array, None, None]:
        device = self._device
        for slot in self._slots:
            self._free.put(slot)
        reader = threading.Thread(target=self._read, name="bfr-gpu-reader", daemon=True)
        reader.start()
        try:
            while (item := self._sent.get()) is not None:
                if isinstance(item, BaseException):
                    raise item
                rows, arrival, slot = item
                with device.active():
                    device.cupy.cuda.get_current_stream().wait_event(arrival)
                yield rows
                with device.active():
                    slot.released = device.cupy.cuda.get_current_stream().record()
                self._free.put(slot)
        finally:
            if not sys.is_finalizing():  # by then the reader no longer runs
                self._close(reader)

    def _close(self, reader: threading.Thread) -> None:
        self._closed = True
        self._free.put(_Buffer())
        reader.join()
        with self._device.active():
            self._device.synchronize()
        # A traceback may keep this object alive for long.
        for slot in self._slots:
            slot.memory = None


def _in_place(device: Device, loads: Iterator[Any]) -> Generator[Array, None, None]:
    for load in loads:
        with device.active():
            rows = device.upload(load)
        yield rows
        with device.active():
            device.synchronize()  # The producer may refill this memory from another stream.


def stream(device: Device, loads: Iterable[Any]) -> Generator[Array, None, None]:
    remaining = iter(loads)
    first = next(remaining, None)
    if first is None:
        return
    resident, remaining = on_device(first), chain(iter([first]), remaining)
    del first
    yield from _in_place(device, remaining) if resident else _Pipeline(device, remaining).run()
