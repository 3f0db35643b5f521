"""The stand-in accepts no call that CuPy would refuse, and is as strict as it claims."""

import inspect
import re
from types import SimpleNamespace

import numpy as np
import pytest

from tests.gpu import standin

PUBLIC = "empty zeros asarray from_dlpack ndarray RawKernel ElementwiseKernel ReductionKernel cuda"
PUBLIC += " get_default_memory_pool"
# Made by CuPy alone, or called with keywords that CuPy takes as **kwargs.
UNCHECKED = {"ndarray", "OutOfMemoryError", "CUDARuntimeError", "__call__"}


def counterparts(ours, theirs, names):
    """Pairs of callables. A name that CuPy lacks raises AttributeError."""
    for name in names:
        mine, real = getattr(ours, name), getattr(theirs, name)
        if callable(mine) and name not in UNCHECKED:
            yield mine, real
        if isinstance(mine, SimpleNamespace | type):
            members = [each for each in vars(mine) if not each.startswith("_")]
            yield from counterparts(mine, real, members)


def parameter_names(function):
    try:
        return [name for name in inspect.signature(function).parameters if name != "self"]
    except ValueError:  # Cython gives the signature only in the docstring.
        text = re.sub(r"=\(\)", "", function.__doc__).split("(")[1].split(")")[0]
        names = [part.split("=")[0].split()[-1].strip("*") for part in text.split(",") if part]
        return [name for name in names if name not in ("self", "")]


def test_signatures_are_subsets_of_cupys(real_cupy):
    pairs = list(counterparts(standin, real_cupy, PUBLIC.split()))
    assert len(pairs) > 20
    for mine, real in pairs:
        parameters = [p for p in inspect.signature(mine).parameters.values() if p.name != "self"]
        positional = [p.name for p in parameters if p.kind == p.POSITIONAL_OR_KEYWORD]
        real_names = parameter_names(real)
        assert positional == real_names[: len(positional)], mine
        for keyword in (p.name for p in parameters if p.kind == p.KEYWORD_ONLY):
            documented = "kwargs" in real_names and f"{keyword} (" in real.__doc__
            assert keyword in real_names or documented, mine
    assert "size (" in real_cupy.ElementwiseKernel.__call__.__doc__
    assert "axis (" in real_cupy.ReductionKernel.__call__.__doc__


def test_errors_are_told_apart_as_cupys_are(real_cupy):
    assert issubclass(real_cupy.cuda.memory.OutOfMemoryError, MemoryError)
    error = real_cupy.cuda.runtime.CUDARuntimeError(2)
    assert isinstance(error, RuntimeError) and error.status == 2
    assert "cudaErrorMemoryAllocation" in str(error)


def test_host_and_device_arrays_do_not_mix():
    there, here = standin.zeros(3), np.zeros(3)
    for mix in np.asarray, bool, here.__iadd__, lambda a: a + here, lambda a: a.set(a):
        with pytest.raises(TypeError):
            mix(there)


def test_a_copy_happens_only_when_something_waits_for_it():
    host, there, other = standin.alloc_pinned_memory(4), standin.zeros(4, "u1"), standin.Stream()
    there.set(host, stream=other)
    host[:] = 7
    assert there.get().tolist() == [0] * 4
    standin.get_current_stream().wait_event(other.record())
    assert there.get().tolist() == [7] * 4


def test_a_launch_checks_its_arguments(emulated):
    kernel = standin.RawKernel("__global__ void fill(int* at, int value) { *at = value; }", "fill")
    target = standin.zeros(1, "i4")
    for wrong in (target, 1), (standin.zeros(1, "f4"), np.int32(1)), (np.zeros(1, "i4"), 1):
        with pytest.raises(TypeError):
            kernel((1,), (32,), wrong)
    kernel((1,), (32,), (target, np.int32(5)))
    assert target.get()[0] == 5


def test_threads_that_skip_a_barrier_are_caught(emulated):
    source = "__global__ void part() { if (threadIdx.x < 40) __syncthreads(); }"
    standin.RawKernel(source, "part")((1,), (64,), ())
    with pytest.raises(RuntimeError, match="part ways"):
        standin.get_current_stream().synchronize()
