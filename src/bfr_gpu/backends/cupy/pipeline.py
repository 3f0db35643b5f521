"""Loads on their way to the device, while the caller computes on the one before.

The caller's own thread takes each load, one ahead, since an iterator may be tied to that thread.
The copy stream then fills one of two device slots. Another thread stages pageable memory.
"""

import sys
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from bfr_gpu import threads
from bfr_gpu.backends.cupy import staging
from bfr_gpu.backends.cupy.device import Device, on_device
from bfr_gpu.backends.protocol import Array


class _Transfer(NamedTuple):
    rows: Array
    source: np.ndarray  # CuPy keeps no reference to the source of a copy.
    release: Callable[[], object]  # returns once all is enqueued and the source may change


class _Sender:
    """Copies host loads to the device, one at a time."""

    def __init__(self, device: Device) -> None:
        self._device, self._stream = device, device.copy_stream
        self._slots = [staging.Buffer(), staging.Buffer()]
        self._staging = staging.Sender(device.pinned, self._stream)
        self._thread = ThreadPoolExecutor(1, "bfr-gpu-staging", threads.handed_down())

    def start(self, load: Any) -> _Transfer:
        device = self._device
        with device.active():
            # A device load among host loads may be overwritten as soon as the next is read.
            host = device.upload(load).get() if on_device(load) else np.asarray(load, order="C")
            flat = host.reshape(-1)
            self._slots.reverse()
            target = self._slots[0].fitted(flat, device.cupy.empty)
            # Queued kernels may still use this memory: as a slot, or from before the pool lent it.
            self._stream.wait_event(device.cupy.cuda.get_current_stream().record())
            if flat.size and device.is_pinned(flat):
                target.set(flat, stream=self._stream)
                release = self._stream.record().synchronize
            else:
                release = self._thread.submit(self._stage, flat, target).result
            return _Transfer(target.reshape(host.shape), host, release)

    def finish(self, transfer: _Transfer) -> Array:
        """The rows, for kernels on the current stream. The source is no longer needed."""
        with self._device.active():
            transfer.release()
            self._device.cupy.cuda.get_current_stream().wait_event(self._stream.record())
        return transfer.rows

    def _stage(self, flat: np.ndarray, target: Array) -> None:
        with self._device.active():
            self._staging.send(flat, target)

    def close(self) -> None:
        self._thread.shutdown()
        with self._device.active():
            # The pools would lend out memory that a copy or a kernel still uses.
            self._stream.synchronize()
            self._device.synchronize()
        for buffer in *self._slots, *self._staging.buffers:
            buffer.memory = None  # A traceback may keep this object alive for long.


def _overlapped(device: Device, loads: Iterator[Any]) -> Generator[Array, None, None]:
    sender = _Sender(device)
    transfers = map(sender.start, loads)
    try:
        ahead = next(transfers, None)
        while ahead is not None:
            rows, ahead = sender.finish(ahead), None
            try:
                ahead = next(transfers, None)
            except Exception:
                yield rows  # An error arrives after the loads before it.
                raise
            yield rows
    finally:
        if not sys.is_finalizing():  # by then CuPy may be gone
            sender.close()


def _in_place(device: Device, loads: Iterator[Any]) -> Generator[Array, None, None]:
    for load in loads:
        with device.active():
            rows = device.upload(load)
        try:
            yield rows
        finally:
            if not sys.is_finalizing():
                with device.active():
                    device.synchronize()  # The producer may refill this memory from another stream.


def stream(device: Device, loads: Iterable[Any]) -> Generator[Array, None, None]:
    remaining = iter(loads)
    first = next(remaining, None)
    if first is None:
        return
    resident, remaining = on_device(first), chain(iter([first]), remaining)
    del first
    # The caller indexes and copies loads itself, which must happen on this GPU and its stream.
    with device.cupy.cuda.Device(device.id):
        yield from (_in_place if resident else _overlapped)(device, remaining)
