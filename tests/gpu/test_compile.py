"""Every kernel compiles under NVRTC. The kernels are those that a run on the stand-in launches."""

import re
from importlib.resources import files

import pytest

from bfr_gpu.backends.cupy import device, general, tables
from bfr_gpu.backends.cupy.programs import Elementwise, Reduction
from tests.gpu import emulator, nvrtc, standin, workload


def launched(monkeypatch, backend, *arguments):
    """The raw sources that a workload uses, and one call of each other kernel."""
    monkeypatch.setattr(standin, "raw_sources", set())
    monkeypatch.setattr(standin, "loop_calls", {})
    workload.run(backend, *arguments)
    calls = {
        name: (kind, given, layout, ndim)
        for (name, layout), (kind, given, ndim) in standin.loop_calls.items()
    }
    sources = sorted(standin.raw_sources)
    monkeypatch.undo()  # CuPy imports itself by name when it loads NVRTC.
    return sources, calls


@pytest.mark.parametrize("arch", [75, 80, 90])
def test_raw_kernels_compile_and_keep_their_sums_in_registers(
    real_cupy, emulated, monkeypatch, arch
):
    sources, _ = launched(monkeypatch, emulated)
    report = "".join(nvrtc.compile_source(real_cupy, source, arch) for source in sources)
    for path in (files("bfr_gpu.backends.cupy") / "kernels").iterdir():
        for name in emulator.kernel_names(path.read_text()):
            assert f"entry function '{name}'" in report
    # The smallest array of sums takes 64 bytes.
    assert max(map(int, re.findall(r"(\d+) bytes stack frame", report))) < 64


@pytest.mark.parametrize("arch", [75, 80, 90])
def test_elementwise_and_reduction_kernels_compile(real_cupy, emulated, monkeypatch, arch):
    _, calls = launched(monkeypatch, emulated)
    defined = [each for module in (device, general, tables) for each in vars(module).values()]
    assert set(calls) == {
        each.name for each in defined if isinstance(each, Elementwise | Reduction)
    }
    for name, call in calls.items():
        source = nvrtc.generated_source(real_cupy, *call)
        assert name in nvrtc.compile_source(real_cupy, source, arch)


@pytest.mark.parametrize("dtype", ["?", "f2"])
def test_the_types_with_their_own_conversions_compile(real_cupy, emulated, monkeypatch, dtype):
    sources, calls = launched(monkeypatch, emulated, dtype, workload.SHAPES[:1])
    for name in "bfr_score", "bfr_settle", "bfr_share", "bfr_add_moments":
        sources.append(nvrtc.generated_source(real_cupy, *calls[name]))
    for source in sources:
        assert "entry function" in nvrtc.compile_source(real_cupy, source, 90)
