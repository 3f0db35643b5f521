"""Fixtures that run a test on every back end. This file loads without the test extras."""

import re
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


def pytest_addoption(parser):
    reason = "skip what needs a package that is not installed, as on a bare GPU machine"
    parser.addoption("--skip-missing-packages", action="store_true", help=reason)


def pytest_configure(config):
    config.addinivalue_line("markers", "emulated: runs on the stand-in for CuPy, even beside a GPU")


def pytest_itemcollected(item):
    if "emulated" in getattr(item, "fixturenames", ()):
        item.add_marker("emulated")


def _excuse_missing_package(node, report):
    missing = re.search(r"No module named '(?!bfr_gpu|tests)\w+", str(report.longrepr or ""))
    if report.failed and missing and node.config.getoption("skip_missing_packages"):
        report.outcome, report.longrepr = "skipped", (str(node.path), 0, f"{missing[0]}'")
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _excuse_missing_package(collector, (yield))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _excuse_missing_package(item, (yield))


@pytest.fixture(params=["numpy", "numba", "cupy"])
def backend_name(request, monkeypatch):
    """The name of each back end in turn, ready for `BFR(backend=...)`."""
    if request.param == "cupy":
        cupy_backend(monkeypatch)
    return request.param


@pytest.fixture
def backend(backend_name):
    return backends.get_backend(backend_name)
