"""A strict stand-in for the part of CuPy that the back end uses.

Streams put off their work until something waits for it, so a missing wait gives wrong data. New
memory is poisoned, host and device arrays do not mix, and kernels run through the emulator.
test_standin.py compares every signature here with CuPy's.
"""

import math
import threading
import weakref
from collections import Counter, deque
from types import SimpleNamespace

import numpy as np

from tests.gpu import emulator

__version__ = "stand-in"

counts = Counter()  # of launches, synchronisations, and bytes copied or pinned
memory = SimpleNamespace(used=0, peak=0, card=1 << 34, limit=math.inf, pinned_limit=math.inf)
loop_calls = {}  # each distinct use of an elementwise or reduction kernel, for NVRTC to compile
raw_sources = set()
_pinned = {}  # address: size
_lock = threading.RLock()
_local = threading.local()


class OutOfMemoryError(MemoryError):
    pass


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        super().__init__(f"CUDA status {status}")
        self.status = status


class Event:
    def __init__(self):
        self._stream, self._position = None, 0

    def _reach(self):
        self._stream._run(self._position)

    def synchronize(self):
        _count(synchronisations=1)
        self._reach()


class Stream:
    def __init__(self, null=False, non_blocking=False):
        self._queue, self._done = deque(), 0

    def __enter__(self):
        self._outer, _local.stream = get_current_stream(), self
        return self

    def __exit__(self, *error):
        _local.stream = self._outer

    def _enqueue(self, work):
        with _lock:
            self._queue.append(work)

    def _run(self, position=math.inf):
        with _lock:
            while self._queue and self._done < position:
                self._done += 1
                self._queue.popleft()()

    def record(self):
        event = Event()
        with _lock:
            event._stream, event._position = self, self._done + len(self._queue)
        return event

    def wait_event(self, event):
        self._enqueue(event._reach)

    def synchronize(self):
        self.record().synchronize()


_default_stream = Stream(null=True)


def get_current_stream():
    return getattr(_local, "stream", _default_stream)


class Device:
    compute_capability = "90"

    def __init__(self, device=None):
        self.id, self.attributes = 0, {"MultiProcessorCount": 1}

    def use(self):
        return self

    def __enter__(self):
        return self

    def __exit__(self, *error):
        pass


def _count(**amounts):
    with _lock:
        counts.update(amounts)


def _reserve(nbytes):
    with _lock:
        if memory.used + nbytes > memory.limit and nbytes > 0:
            raise OutOfMemoryError(f"Out of memory allocating {nbytes:,} bytes")
        memory.used += nbytes
        memory.peak = max(memory.peak, memory.used)


def _unwrap(value):
    if isinstance(value, np.ndarray | list):
        raise TypeError("a host array is used on the device")
    return value._values if isinstance(value, ndarray) else value


def _compute(function, *operands, **options):
    """One of CuPy's own kernels. Running the stream up to it is a schedule that a GPU may take."""
    operands = [_unwrap(operand) for operand in operands]
    get_current_stream()._run()
    _count(launches=1)
    with np.errstate(all="ignore"):
        return ndarray(function(*operands, **options))


class _Allocation:
    def __init__(self, nbytes):
        _reserve(nbytes)
        weakref.finalize(self, _reserve, -nbytes)


class ndarray:
    def __init__(self, values, allocation=None):
        self._values, self._allocation = values, allocation or _Allocation(values.nbytes)

    def __getattr__(self, name):
        if name in ("shape", "dtype", "size", "nbytes", "ndim", "strides", "flags"):
            return getattr(self._values, name)
        raise AttributeError(f"the stand-in for CuPy has no ndarray.{name}")

    def __array__(self, dtype=None, copy=None):
        raise TypeError("a device array is used on the host")

    def __bool__(self):
        raise TypeError("a device array is used as a condition")

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, **options):
        if options.get("dl_device") != (1, 0):
            raise BufferError("a device array is used on the host")
        return self.get().__dlpack__(**options)

    @property
    def __cuda_array_interface__(self):
        return {**self._values.__array_interface__, "version": 3}

    def __len__(self):
        return len(self._values)

    def __getitem__(self, index):
        if isinstance(index, ndarray):
            return _compute(lambda values, at: values[at], self, index)
        view = self._values[index]
        if not np.may_share_memory(view, self._values) and view.size:
            raise TypeError("the stand-in for CuPy takes only slices and device arrays")
        return ndarray(view, self._allocation)

    def __setitem__(self, index, value):
        target, source = self._values[index], _unwrap(value)
        get_current_stream()._enqueue(lambda: np.copyto(target, source, casting="unsafe"))

    @property
    def T(self):
        return ndarray(self._values.T, self._allocation)

    def reshape(self, *shape):
        return ndarray(self._values.reshape(*shape, copy=False), self._allocation)

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        return _compute(ufunc, *inputs) if method == "__call__" and not options else NotImplemented

    def clip(self, min=None, max=None):
        return _compute(np.clip, self, min, max)

    def astype(self, dtype):
        return _compute(np.astype, self, dtype)

    def min(self, *, axis, keepdims=False):
        return _compute(np.min, self, axis=axis, keepdims=keepdims)

    def sum(self, *, axis, keepdims=False):
        return _compute(np.sum, self, axis=axis, keepdims=keepdims)

    def tolist(self):
        return self.get().tolist()

    def set(self, arr, stream=None):
        if not isinstance(arr, np.ndarray) or (arr.dtype, arr.shape) != (self.dtype, self.shape):
            raise TypeError("set() takes a host array of the same type and shape")
        if not self.flags.c_contiguous:
            raise RuntimeError("set() needs a contiguous destination")
        pinned = arr.flags.c_contiguous and is_memory_pinned(arr.ctypes.data)
        _count(bytes_to_device=arr.nbytes, pageable_bytes=0 if pinned else arr.nbytes)
        target = self._values  # The driver may read the source at any later time.
        (stream or get_current_stream())._enqueue(lambda: np.copyto(target, arr))

    def get(self, *, out=None):
        get_current_stream().synchronize()
        _count(bytes_to_host=self.nbytes)
        if out is None:
            return self._values.copy()
        if (out.dtype, out.shape) != (self.dtype, self.shape):
            raise TypeError("get() takes a host array of the same type and shape")
        out[...] = self._values
        return out


def _operator(name):
    return lambda self, *other: _compute(getattr(np.ndarray, name), self, *other)


_ARITHMETIC = "add", "sub", "mul", "truediv", "pow", "and", "or"
for _name in _ARITHMETIC:
    setattr(ndarray, f"__r{_name}__", _operator(f"__r{_name}__"))
for _name in (*_ARITHMETIC, "lt", "le", "gt", "ge", "eq", "ne", "neg", "invert"):
    setattr(ndarray, f"__{_name}__", _operator(f"__{_name}__"))


def empty(shape, dtype=float):
    values = np.empty(shape, dtype)
    values.reshape(-1).view(np.uint8)[:] = 0xFF
    return ndarray(values)


def zeros(shape, dtype=float):
    array = empty(shape, dtype)
    array[...] = 0
    return array


def asarray(a, *, order=None):
    if isinstance(a, ndarray):
        return a if order is None or a.flags.c_contiguous else _compute(np.ascontiguousarray, a)
    array = empty(np.shape(a), np.asarray(a).dtype)
    array.set(np.array(a))
    return array


def from_dlpack(array):
    """Another library's tensor is played by any object whose `__dlpack__` returns an array."""
    return array.__dlpack__(stream=1)


def alloc_pinned_memory(size):
    if size > memory.pinned_limit:
        raise CUDARuntimeError(2)
    block = np.full(size, 0xFF, np.uint8)
    with _lock:
        _pinned[block.ctypes.data] = size
        counts["pinned_bytes"] += size
    weakref.finalize(block, _pinned.pop, block.ctypes.data, None)
    return block


def is_memory_pinned(data):
    return any(0 <= data - start < size for start, size in _pinned.copy().items())


def _submit(work):
    _count(launches=1)
    get_current_stream()._enqueue(work)


class RawKernel:
    def __init__(self, code, name, options=()):
        self.code, self.name = code, name

    def __call__(self, grid, block, args):
        if not 0 < math.prod(grid) < 2**31:
            raise CUDARuntimeError(9)
        raw_sources.add(self.code)
        _submit(emulator.bind(self.code, self.name, *grid, *block, [*map(_unwrap, args)]))


class _LoopKernel:
    """Broadcasts the arguments that are not raw, and runs the kernel's strings in a loop."""

    def _launch(self, args, code, size=None, reduce=False):
        groups = enumerate((self.given["in_params"], self.given["out_params"]))
        words = [(bool(out), text.split()) for out, group in groups for text in group.split(",")]
        parameters, values = [], []
        for (is_output, (*raw, kind, name)), argument in zip(words, args, strict=True):
            is_array, value = isinstance(argument, ndarray), _unwrap(argument)
            dtype = value.dtype if kind == "T" else np.dtype(kind)
            if value.dtype != dtype if is_array else raw or is_output:
                raise TypeError(f"{name} must be an array of {dtype}")
            parameters.append((name, dtype, bool(raw), is_output, kind == "T"))
            values.append(value if is_array else np.array(value, dtype))
        mapped = [
            value.shape
            for value, (_, _, raw, is_output, _) in zip(values, parameters, strict=True)
            if value.ndim and not raw and not (reduce and is_output)
        ]
        if bool(mapped) == (size is not None):
            raise ValueError("size is needed when, and only when, every array is raw")
        shape = np.broadcast_shapes(*mapped) if mapped else (size,)
        outer, width = (shape[:1], shape[1]) if reduce else (shape, 1)
        for value, (name, _, raw, is_output, _) in zip(values, parameters, strict=True):
            if is_output and not raw and value.shape != outer:
                raise ValueError(f"{name} has shape {value.shape}, not {outer}")
        layout = tuple((value.dtype, value.ndim) for value in values)
        loop_calls[self.given["name"], layout] = type(self).__name__, self.given, len(shape)
        source = emulator.loop_source(parameters, self.given["preamble"], *code)
        _submit(lambda: self._run(source, parameters, values, shape, math.prod(outer), width))

    @staticmethod
    def _run(source, parameters, values, shape, size, width):
        arguments, results = [], []
        for value, (_, _, raw, is_output, _) in zip(values, parameters, strict=True):
            if raw or value.ndim == 0:
                arguments += [value] if raw else [value, 0]
                continue
            dense = np.ascontiguousarray(value if is_output else np.broadcast_to(value, shape))
            arguments += [dense, 1]
            results += [(value, dense)] * is_output
        emulator.bind(source, "loop", 1, 0, [*arguments, size, width])()
        for value, dense in results:
            value[...] = dense


class ElementwiseKernel(_LoopKernel):
    def __init__(self, in_params, out_params, operation, name="kernel", *, preamble=""):
        self.given = {key: value for key, value in locals().items() if key != "self"}

    def __call__(self, *args, size=None):
        self._launch(args, ("", self.given["operation"], ""), size)


class ReductionKernel(_LoopKernel):
    def __init__(
        self, in_params, out_params, map_expr, reduce_expr, post_map_expr, identity,
        name="reduce_kernel", reduce_type=None, *, preamble="",
    ):  # fmt: skip
        self.given = {key: value for key, value in locals().items() if key != "self"}

    def __call__(self, *args, axis):
        if axis != 1:
            raise ValueError("the stand-in for CuPy reduces only the rows of a matrix")
        pieces = "{reduce_type} a = {identity}", "auto b = {map_expr}; a = {reduce_expr}"
        code = [piece.format(**self.given) for piece in (*pieces, "{post_map_expr}")]
        self._launch(args, code, reduce=True)


def getDeviceCount():
    return 1


def getDeviceProperties(device):
    return {"name": b"stand-in", "totalGlobalMem": 0}


def driverGetVersion():
    return 0


def memGetInfo():
    return memory.card - memory.used, memory.card


def get_default_memory_pool():
    return SimpleNamespace(
        free_all_blocks=lambda: None,
        free_bytes=lambda: 0,
        total_bytes=lambda: memory.used,
        used_bytes=lambda: memory.used,
        get_limit=lambda: 0 if memory.limit == math.inf else memory.limit,
    )


def get_allocator():
    return getattr(memory, "allocator", None)


def set_allocator(allocator=None):
    memory.allocator = allocator


cuda = SimpleNamespace(
    Device=Device,
    Event=Event,
    Stream=Stream,
    alloc_pinned_memory=alloc_pinned_memory,
    get_allocator=get_allocator,
    get_current_stream=get_current_stream,
    memory=SimpleNamespace(OutOfMemoryError=OutOfMemoryError),
    pinned_memory=SimpleNamespace(is_memory_pinned=is_memory_pinned),
    runtime=SimpleNamespace(
        CUDARuntimeError=CUDARuntimeError,
        driverGetVersion=driverGetVersion,
        getDeviceCount=getDeviceCount,
        getDeviceProperties=getDeviceProperties,
        memGetInfo=memGetInfo,
    ),
    set_allocator=set_allocator,
)
