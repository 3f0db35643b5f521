"""A machine that cannot run the back end learns why."""

import subprocess
import sys
from pathlib import Path

import pytest

from bfr_gpu import backends
from bfr_gpu.backends.cupy import CupyBackend
from tests.gpu import harness, standin


def fail(*_, **__):
    raise RuntimeError("\n====\nsomething broke\nat length")


def test_importing_needs_no_cupy():
    code = "import sys, bfr_gpu.backends.cupy.cuml; print({'cupy', 'cuml'} & set(sys.modules))"
    source = Path(backends.__file__).parents[2]
    assert subprocess.check_output([sys.executable, "-c", code], cwd=source).strip() == b"set()"


def test_without_cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(backends.BackendError, match=r"does not import.*bfr-gpu\[cuda12\]"):
        CupyBackend()


def test_without_a_driver(real_cupy, capfd):
    if harness.has_gpu():
        pytest.skip("needs a machine with no GPU")
    with pytest.raises(backends.BackendError, match=r"no usable NVIDIA GPU.*nvidia-smi"):
        CupyBackend()
    assert capfd.readouterr() == ("", "")
    assert backends.get_backend("auto").name != "cupy"


def test_without_a_compiler(emulated, monkeypatch):
    monkeypatch.setattr(standin.ElementwiseKernel, "__call__", fail)
    with pytest.raises(backends.BackendError, match=r"run a kernel \(something broke\).*NVRTC"):
        CupyBackend()
