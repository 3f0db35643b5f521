import sys
from importlib.util import find_spec

import pytest

from tests.gpu import harness, standin


@pytest.fixture
def gpu(monkeypatch):
    """The CuPy back end, on a real GPU if there is one."""
    return harness.cupy_backend(monkeypatch)


@pytest.fixture
def emulated(monkeypatch):
    """The CuPy back end on the stand-in, which can count and fail where a real GPU cannot."""
    backend = harness.install_standin(monkeypatch)
    yield backend
    standin.get_current_stream().synchronize()


@pytest.fixture
def hardware():
    """The CuPy back end on a real GPU."""
    if not harness.has_gpu():
        pytest.skip("needs an NVIDIA GPU")
    return harness.backends.get_backend("cupy")


@pytest.fixture
def real_cupy():
    """CuPy itself, which imports without a GPU. Ask for it before the stand-in."""
    assert sys.modules.get("cupy") is not standin
    if find_spec("cupy") is None:
        pytest.skip("needs CuPy, though not a GPU")
    return __import__("cupy")
