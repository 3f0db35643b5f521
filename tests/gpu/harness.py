"""Gives a test the CuPy back end: on a real GPU if there is one, else on the stand-in."""

import sys
from functools import cache

import pytest

from bfr_gpu import backends
from bfr_gpu.backends.cupy import CupyBackend
from tests.gpu import emulator, standin

_open_for_real = backends._open


def has_gpu():
    return not isinstance(_open_for_real("cupy"), str)


@cache
def _emulated_backend():
    return CupyBackend()


def install_standin(monkeypatch):
    """Until the test ends, `import cupy` and the back end "cupy" are the stand-in's."""
    if emulator.COMPILER is None:
        pytest.skip("running CUDA source on the CPU needs g++")
    has_gpu()  # The real answer is cached now, so that the stand-in never becomes it.
    monkeypatch.setitem(sys.modules, "cupy", standin)
    backend = _emulated_backend()
    monkeypatch.setattr(
        backends, "_open", lambda name: backend if name == "cupy" else _open_for_real(name)
    )
    return backend


def cupy_backend(monkeypatch):
    return backends.get_backend("cupy") if has_gpu() else install_standin(monkeypatch)
