"""What is particular to the GPU's kernels. tests/backends/test_protocol.py covers their results."""

import os
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from bfr_gpu.backends.cupy import CupyBackend, fast, general, neighbours, programs
from bfr_gpu.backends.cupy.job import new_job
from bfr_gpu.backends.cupy.totals import fetch_totals
from bfr_gpu.backends.protocol import Shortlist, Table
from tests.backends import test_protocol as protocol
from tests.backends.test_protocol import REFERENCE, blobs, check_assign, make_table
from tests.gpu import emulator

LARGE = (300, 70, 260)  # enough columns and centres for the tensor cores


@pytest.fixture
def tensor_cores(gpu):
    if gpu.device.capability < 75:
        pytest.skip("this GPU has no tensor cores of the kind")
    return gpu


def job_for(backend, rows, table):
    return new_job(backend.device, backend.upload(rows), backend.prepare(table), None)


def backend_with_edit(monkeypatch, old, new):
    """A fresh back end whose raw kernels have a planted fault."""
    source, kernels = programs.Program.source, files("bfr_gpu.backends.cupy") / "kernels"
    assert any(old in path.read_text() for path in kernels.iterdir())
    monkeypatch.setattr(programs.Program, "source", lambda self: source(self).replace(old, new))
    return CupyBackend()


@pytest.mark.parametrize("rule", protocol.RULES)
@pytest.mark.parametrize("shape", [(0, 2, 2), *protocol.SHAPES], ids=str)
def test_the_general_path_matches_the_reference(gpu, monkeypatch, shape, rule):
    monkeypatch.setattr(fast, "variants", lambda *_: [])
    rows, centres = blobs(*shape)
    weights = protocol.some_weights(len(rows)) if rule == "likelihood" else None
    check_assign(gpu, rows, make_table(rule, centres), weights)


def test_work_in_blocks_adds_up(gpu, monkeypatch):
    monkeypatch.setattr(general, "_LEAST_BLOCK_BYTES", 1)
    monkeypatch.setattr(neighbours, "_BLOCK_BYTES", 5000)
    protocol.test_a_shortlist_that_holds_the_best_centres_changes_nothing(gpu, "likelihood")
    protocol.test_blend(gpu, (301, 2, 129), 0)
    protocol.test_neighbours(gpu, 70, 300, 3, 32, 0, 1)


@pytest.mark.parametrize("shape", [(9000, 3, 5), (700, 64, 256)], ids=str)
def test_a_block_takes_several_tiles(gpu, monkeypatch, shape):
    monkeypatch.setattr(gpu.device, "processors", 1)
    rows, centres = blobs(*shape)
    check_assign(gpu, rows, make_table("acceptance", centres))


@pytest.mark.parametrize("rule", ["metric", "likelihood"])
@pytest.mark.parametrize("d", [3, 20, 70, 300])
def test_a_very_short_shortlist_is_followed(gpu, d, rule):
    rows, centres = blobs(150, d, 400)
    rows, table, rng = rows.copy(), make_table(rule, centres), np.random.default_rng(0)
    rows[7, 1], rows[9, 0] = np.nan, np.inf
    groups, candidates = rng.integers(5, size=150, dtype="i4"), rng.integers(400, size=(5, 3))
    shortlist = Shortlist(gpu.upload(groups), candidates.astype("i4"))
    found = gpu.assign(gpu.upload(rows), gpu.prepare(table), shortlist=shortlist)
    allowed = candidates[groups]
    scores = np.take_along_axis(REFERENCE.scores(rows, table), allowed, axis=1)
    expected = allowed[np.arange(150), scores.argmin(axis=1)]
    expected[[7, 9]] = -1
    labels = found.labels.get()
    assert_array_equal(np.where(labels < -1, -2 - labels, labels), expected)
    assert (found.evaluations, found.n_invalid, found.weight.sum()) == (450, 2, 148)


def test_cards_without_tensor_cores_scan_in_float32(gpu, monkeypatch):
    monkeypatch.setattr(gpu.device, "capability", 61)
    monkeypatch.delattr(fast, "screen")
    rows, centres = blobs(*LARGE)
    check_assign(gpu, rows, Table(centres))


@pytest.mark.parametrize("rule", ["metric", "likelihood"])
@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (1e8, 1), (0, 1e-12), (0, 1e18)])
def test_the_screen_settles_clear_rows_alone(tensor_cores, rule, offset, scale):
    rows, centres = blobs(*LARGE, "f8", offset, scale)
    job = job_for(tensor_cores, rows, make_table(rule, centres, scale))
    variant = fast.variants(tensor_cores.device, rows.dtype, job.table)[0]
    assert variant.tensor and tensor_cores.vetting.passes(variant)
    fast.assign(tensor_cores.device, variant, job)
    assert fetch_totals(tensor_cores.device, job.table, job.totals).listed == 0


@pytest.mark.parametrize("by_precision", [False, True])
def test_the_screens_bound_holds_when_every_rounding_goes_one_way(tensor_cores, by_precision):
    # Float16 rounds these values by nearly half a unit: down, and in every other row up.
    rows = 0.5 + 2.0**-12 * np.tile([[0.99], [1.01]], (100, 64))
    centres = np.zeros((260, 64))
    centres[-1], centres[-5:-1] = 1, rows[0]
    table = Table(centres, precision=np.ones_like(centres), by_precision=by_precision)
    job = job_for(tensor_cores, rows, table)
    variant = fast.variants(tensor_cores.device, rows.dtype, job.table)[0]
    bounds = fast.screen(tensor_cores.device, variant, job).get()
    others = REFERENCE.scores(rows, table)
    others[np.arange(200), job.labels.get()] = np.inf
    assert (bounds <= others.min(axis=1)).all()
    assert (bounds > -0.01 * (rows**2).sum(axis=1)).all()


@pytest.mark.parametrize("rule", ["metric", "likelihood"])
@pytest.mark.parametrize("far", [1e2, 1e4, 1e6, 1e9])
def test_the_screens_bound_holds_when_a_far_centre_makes_the_rest_underflow(
    tensor_cores, rule, far
):
    rows, centres = blobs(*LARGE)
    rows, centres = rows.copy(), centres.copy()
    centres[5], rows[:3] = far, [[50 * far], [70 * far], [-far]]
    table = make_table(rule, centres)
    job = job_for(tensor_cores, rows, table)
    variant = fast.variants(tensor_cores.device, rows.dtype, job.table)[0]
    bounds, picks = fast.screen(tensor_cores.device, variant, job).get(), job.labels.get()
    others = REFERENCE.scores(rows, table) * job.table.packed.get()[5] ** 2
    others[np.arange(len(rows)), picks] = np.inf
    assert (picks >= 0).sum() >= len(rows) - 1
    assert (bounds <= others.min(axis=1))[picks >= 0].all()
    check_assign(tensor_cores, rows, table)


def test_long_spans_whose_bins_share_buckets_add_up(gpu, monkeypatch):
    monkeypatch.setattr(gpu.device, "threads_for_spans", lambda n_rows: 2 * programs.TILE)
    rows, centres = blobs(5000, 2, 1500)
    check_assign(gpu, rows, make_table("acceptance", centres), protocol.some_weights(5000))


@pytest.mark.parametrize("rule", ["metric", "likelihood"])
@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (1e8, 1), (0, 1e-12), (0, 1e18)])
def test_clear_rows_need_no_float64_scan(gpu, monkeypatch, rule, offset, scale):
    backend = backend_with_edit(
        monkeypatch, "if (threadIdx.x % WARP == owner) pick = exact;", "pick = 0;"
    )
    monkeypatch.setattr(backend.vetting, "passes", lambda variant: True)
    rows, centres = blobs(300, 40, 20, "f8", offset, scale)
    check_assign(backend, rows, make_table(rule, centres, scale))


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("first += masses[i] * gaps[i];", "first += gaps[i];", "moments differ"),
        ("score == least && j < pick", "score == least && j > pick", "labels differ"),
        ("struct Tile {", "struct Tile ?", "does not compile"),
    ],
)
def test_a_faulty_direct_kernel_is_not_used(gpu, monkeypatch, old, new, reason):
    backend = backend_with_edit(monkeypatch, old, new)
    rows, centres = blobs(200, 4, 3)
    with pytest.warns(RuntimeWarning, match=f"direct kernel for float32 rows.*{reason}") as caught:
        check_assign(backend, rows, Table(centres), protocol.some_weights(200))
    assert len(caught) == 1


def test_a_faulty_screen_leaves_the_direct_kernel_in_use(tensor_cores, monkeypatch):
    backend = backend_with_edit(monkeypatch, "(lower[0], lower[1])", "(lower[1], lower[0])")
    rows, centres = blobs(*LARGE)
    with pytest.warns(RuntimeWarning, match="tensor-core kernel"):
        check_assign(backend, rows, Table(centres))
    assert [fault is None for fault in backend.vetting.faults.values()] == [False, True]


def test_the_emulator_exposes_a_missing_barrier(emulated, monkeypatch):
    backend = backend_with_edit(
        monkeypatch, "terms += quads;\n      __syncthreads();", "terms += quads;"
    )
    monkeypatch.setattr(backend.vetting, "passes", lambda variant: True)
    rows, centres = blobs(2000, 70, 30)
    labels = backend.assign(backend.upload(rows), backend.prepare(Table(centres))).labels.get()
    assert (labels != REFERENCE.assign(rows, Table(centres)).labels).any()


def test_arrays_that_a_kernel_would_misread_are_refused(gpu):
    rows, centres = blobs(10, 4, 2)
    there, prepared = gpu.upload(rows), gpu.prepare(Table(centres))
    with pytest.raises(ValueError, match="rows must be a contiguous"):
        gpu.assign(there[::2], prepared)
    with pytest.raises(ValueError, match="weights must be a contiguous float64"):
        gpu.assign(there, prepared, gpu.upload(np.ones(10, "f4")))
    with pytest.raises(ValueError, match=r"out must be .* shape \(10,\)"):
        gpu.assign(there, prepared, out=gpu.allocate((9,), np.int32))
    assert_array_equal(gpu.download(there), rows)


def test_no_kernel_strays_out_of_bounds(emulated):
    runtimes = [
        subprocess.check_output([emulator.COMPILER, f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    if not all(map(os.path.isabs, runtimes)):
        pytest.skip("needs the compiler's address sanitizer")
    root = Path(__file__).parents[2]
    environment = {
        **os.environ,
        "ASAN_OPTIONS": "detect_leaks=0",
        "BFR_GPU_SANITIZE": "1",
        "CUDA_VISIBLE_DEVICES": "",
        "LD_PRELOAD": " ".join(runtimes),
        "PYTHONPATH": str(root / "src"),
    }
    command = [sys.executable, "-m", "tests.gpu.workload"]
    done = subprocess.run(command, cwd=root, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
