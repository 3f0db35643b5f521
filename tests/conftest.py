"""Fixtures that run a test on every back end. This file loads without the test extras."""

from importlib.util import find_spec

import pytest

from bfr_gpu import backends
from tests.gpu.harness import cupy_backend

if find_spec("hypothesis"):
    from hypothesis import HealthCheck, settings

    settings.register_profile(
        "quick",
        max_examples=25,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
    )
    settings.load_profile("quick")


@pytest.fixture(params=["numpy", "numba", "cupy"])
def backend_name(request, monkeypatch):
    """The name of each back end in turn, ready for `BFR(backend=...)`."""
    if request.param == "cupy":
        cupy_backend(monkeypatch)
    return request.param


@pytest.fixture
def backend(backend_name):
    return backends.get_backend(backend_name)
