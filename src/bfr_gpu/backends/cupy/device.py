"""One GPU: finding it, launching on it, and moving single arrays to and from it.

Kernels run on the calling thread's current stream, as any CuPy operation does.
"""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import numpy as np

from bfr_gpu import threads
from bfr_gpu.backends import BackendError
from bfr_gpu.backends.cupy import staging
from bfr_gpu.backends.cupy.programs import (
    C_TYPES,
    LONGEST_SPAN,
    TILE,
    Elementwise,
    Program,
    Reduction,
)
from bfr_gpu.backends.protocol import Array

_INSTALL = 'pip install "bfr-gpu[cuda12]" or "bfr-gpu[cuda13]", to match the driver'
_DLPACK_ON_DEVICE = (2, 13)  # CUDA, and CUDA managed memory
_STATUS_OUT_OF_MEMORY = 2  # in both the runtime and the driver API
_BLOCKS_PER_PROCESSOR = 32  # several waves, so that the last one costs little
_BLOCKS_AT_ONCE = 8
_MOST_PULLED_BYTES = 16 << 20

# Under unified addressing, a kernel reads pinned memory at its host address.
_PULL = Elementwise("bfr_pull", "int64 host", "float64 value", "value = ((const double*)host)[i]")


def _first_line(error: Exception) -> str:
    lines = (line.strip() for line in str(error).splitlines())
    return next((line for line in lines if line.strip("=")), type(error).__name__)


def _import_cupy() -> Any:
    """CuPy, once it is known to see a device."""
    try:
        cupy = import_module("cupy")
    except Exception as error:
        raise BackendError(f"CuPy does not import ({_first_line(error)}); {_INSTALL}") from error
    try:
        if cupy.cuda.runtime.getDeviceCount() < 1:
            raise RuntimeError("no device")
    except RuntimeError as error:
        raise BackendError(
            f"CuPy finds no usable NVIDIA GPU ({_first_line(error)}); check that nvidia-smi "
            "lists one, and that the driver is as new as CuPy's CUDA version"
        ) from error
    return cupy


def _exports_device_dlpack(array: Any) -> bool:
    return hasattr(array, "__dlpack_device__") and array.__dlpack_device__()[0] in _DLPACK_ON_DEVICE


def on_device(array: Any) -> bool:
    return _exports_device_dlpack(array) or hasattr(array, "__cuda_array_interface__")


class Device:
    """The GPU that is current when this is made. Raises `BackendError` if it cannot run kernels."""

    def __init__(self) -> None:
        self.cupy = _import_cupy()
        self._kernels: dict[object, Any] = {}
        try:
            card = self.cupy.cuda.Device()
            self.id: int = card.id
            self.capability = int(card.compute_capability)
            self.processors: int = card.attributes["MultiProcessorCount"]
            self.copy_stream = self.cupy.cuda.Stream(non_blocking=True)
            self._probe()
        except Exception as error:
            raise BackendError(
                f"CuPy cannot run a kernel ({_first_line(error)}); check that the GPU has free "
                f"memory, and for NVRTC and the CUDA headers, {_INSTALL}"
            ) from error

    def _probe(self) -> None:
        if self.upload(np.array([0.3])).get()[0] != 0.3:
            raise RuntimeError("a test kernel gave the wrong answer")

    @contextmanager
    def active(self) -> Iterator[None]:
        """Make this GPU current, and explain it if memory runs out."""
        try:
            if threading.current_thread().name.startswith("bfr-gpu"):
                # Our own threads start on GPU 0, and returning there would make it a context.
                self.cupy.cuda.Device(self.id).use()
            with self.cupy.cuda.Device(self.id):
                yield
        except (self.cupy.cuda.memory.OutOfMemoryError, RuntimeError) as error:
            status = getattr(error, "status", None)
            if isinstance(error, RuntimeError) and status != _STATUS_OUT_OF_MEMORY:
                raise
            raise MemoryError(
                f"Out of GPU memory or pinned host memory ({_first_line(error)}). "
                "Lower memory_limit or batch_size, or free memory on the GPU."
            ) from error

    def blocks_for(self, threads: int) -> int:
        """The size of grid for a kernel that strides over `threads` items."""
        return min(math.ceil(threads / TILE), self.processors * _BLOCKS_PER_PROCESSOR)

    def threads_for_spans(self, n_rows: int) -> int:
        """For accumulate.cuh. Long spans save atomics, but must leave every processor some work."""
        busy = min(n_rows, self.processors * _BLOCKS_AT_ONCE * TILE)
        return max(busy, math.ceil(n_rows / LONGEST_SPAN) * TILE)

    def launch(self, program: Program, name: str, threads: int, *arguments: Any) -> None:
        """Run a raw kernel. Arrays must be contiguous; int is long long, and None is null."""
        if threads == 0:
            return
        if (program, name) not in self._kernels:
            kernel = self.cupy.RawKernel(program.source(), name, options=("--std=c++17",))
            self._kernels[program, name] = kernel
        self._kernels[program, name]((self.blocks_for(threads),), (TILE,), arguments)

    def run(self, kernel: Elementwise | Reduction, *arguments: Any, **options: Any) -> None:
        """Run an elementwise or reduction kernel, whose outputs are the last arguments."""
        if kernel not in self._kernels:
            self._kernels[kernel] = kernel.build(self.cupy)
        self._kernels[kernel](*arguments, **options)

    def synchronize(self) -> None:
        self.cupy.cuda.get_current_stream().synchronize()

    def free_bytes(self) -> int:
        pool = self.cupy.get_default_memory_pool()
        free = self.cupy.cuda.runtime.memGetInfo()[0] + pool.free_bytes()
        return min(free, pool.get_limit() - pool.used_bytes()) if pool.get_limit() else free

    def is_pinned(self, host: np.ndarray) -> bool:
        return self.cupy.cuda.pinned_memory.is_memory_pinned(host.ctypes.data)

    def pinned(self, size: int, dtype: Any) -> np.ndarray:
        """A flat, uninitialised host array from CuPy's pool of pinned memory."""
        memory = self.cupy.cuda.alloc_pinned_memory(size * np.dtype(dtype).itemsize)
        return np.frombuffer(memory, dtype, size)

    def upload(self, array: Any) -> Array:
        """A contiguous device array. One that is so already is not copied."""
        if on_device(array):
            # DLPack orders the producer's stream before ours, which PyTorch's other export omits.
            if not isinstance(array, self.cupy.ndarray) and _exports_device_dlpack(array):
                array = self.cupy.from_dlpack(array)
            array = self.cupy.asarray(array, order="C")
            if array.dtype.str[1:] not in C_TYPES:
                raise ValueError(
                    f"Device arrays of {array.dtype} are not supported. Convert them to float32."
                )
            return array
        host = np.asarray(array, order="C")
        target = self.cupy.empty(host.shape, host.dtype)
        self.write(target, host)
        return target

    def write(self, target: Array, host: np.ndarray, *, owned: bool = False) -> None:
        """Copy to the device; `host` may change afterwards. `owned` says that `pinned` made it."""
        if host.size == 0:
            return
        flat, stream = host.reshape(-1), self.cupy.cuda.get_current_stream()
        sender = staging.Sender(self.pinned, stream)  # Its buffers must outlive the copies.
        if host.dtype == np.float64 and host.nbytes <= _MOST_PULLED_BYTES:
            # Weights and tables: a copy would queue behind the load that is on its way.
            staged = flat if owned else threads.join([flat], self.pinned(host.size, host.dtype))
            self.run(_PULL, staged.ctypes.data, target)
        elif host.nbytes < staging.LEAST_BYTES or self.is_pinned(host):
            target.set(host)
        else:
            sender.send(flat, target.reshape(-1))
        stream.synchronize()  # CUDA may read even pageable memory after `set` returns.

    def read(self, array: Array, out: np.ndarray) -> None:
        """Copy to contiguous host memory."""
        if array.nbytes < staging.LEAST_BYTES or not array.flags.c_contiguous:
            array.get(out=out)
        else:
            staging.receive(self.pinned, array.reshape(-1), out.reshape(-1))

    def fetch(self, flat: Array) -> np.ndarray:
        """A result in pinned memory, which is its own while any view of it lives. Synchronises."""
        return flat.get(out=self.pinned(flat.size, flat.dtype))
