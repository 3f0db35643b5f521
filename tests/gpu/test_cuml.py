"""The cuML adapter, against cuML where it can run, and against a model of cuML 26.10 anywhere."""

import inspect
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from bfr_gpu.backends import BackendError
from bfr_gpu.backends.cupy import cuml
from bfr_gpu.backends.protocol import Table
from tests.backends.test_protocol import REFERENCE, blobs, some_weights
from tests.gpu import harness, standin


class KMeans:
    """cuML's signature, its refusals, and its float32 expanded distances."""

    def __init__(
        self, *, n_clusters=8, max_iter=300, tol=1e-4, verbose=False, random_state=None,
        init="scalable-k-means++", n_init="auto", oversampling_factor=2.0,
        max_samples_per_batch=32768, device_buffer_samples=0, init_size=0, output_type=None,
    ):  # fmt: skip
        assert tol > 0 and max_iter > 0 and 0 <= random_state < 2**32
        assert n_init == 1, "an array of centres would be refined ten times over"
        assert output_type == "numpy", "the result would follow a global setting"
        self.n_clusters, self.max_iter, self.tol, self.init = n_clusters, max_iter, tol, init

    def fit(self, X, y=None, sample_weight=None):
        assert not standin.get_current_stream()._queue, "cuML does not wait for this stream"
        rows, centres = X.get(), self.init.get()
        weights = np.ones(len(rows), "f4") if sample_weight is None else sample_weight.get()
        assert rows.dtype == centres.dtype == weights.dtype == np.float32
        assert len(rows) >= len(centres) == self.n_clusters
        assert np.isfinite(rows).all() and np.isfinite(weights).all() and weights.any()
        for _ in range(self.max_iter):
            labels = ((centres**2).sum(axis=1) - 2 * rows @ centres.T).argmin(axis=1)
            before = centres.copy()
            for j in np.unique(labels[weights > 0]):
                centres[j] = np.average(rows[labels == j], axis=0, weights=weights[labels == j])
            if ((centres - before) ** 2).sum() < self.tol:
                break
        self.cluster_centers_ = centres
        return self


def import_model(name):
    assert name == "cuml.cluster"
    standin.set_allocator("RMM's")
    return SimpleNamespace(KMeans=KMeans)


@pytest.fixture(params=["model", "real"])
def adapted(request, monkeypatch):
    """A back end on which `fit_centres` runs."""
    if request.param == "model":
        monkeypatch.setattr(cuml, "import_module", import_model)
        return request.getfixturevalue("emulated")
    if not (cuml.installed() and harness.has_gpu()):
        pytest.skip("needs cuML and an NVIDIA GPU")
    return request.getfixturevalue("hardware")


@pytest.mark.parametrize(
    ("dtype", "offset", "scale", "heft"),
    [("f4", 0, 1, None), ("f8", 1e8, 1, 1e-60), ("f4", 0, 1e-12, 1), ("f4", 0, 1e18, 1e60)],
)
def test_centres_reach_the_weighted_means(adapted, dtype, offset, scale, heft):
    rows, true = blobs(600, 16, 4, dtype, offset, scale)
    start = np.vstack([true + scale / 2, true[0] + 100 * scale])  # The last stays empty.
    weights = None if heft is None else some_weights(600) * heft
    sums = REFERENCE.assign(rows, Table(true), weights, moments=True).moments
    expected = np.vstack([true + sums.first / sums.weight[:, None], start[-1]])
    allocator = adapted.device.cupy.cuda.get_allocator()
    there = adapted.upload(rows), None if heft is None else adapted.upload(weights)
    assert_allclose(cuml.fit_centres(*there, start, 10), expected, rtol=0, atol=1e-3 * scale)
    assert adapted.device.cupy.cuda.get_allocator() == allocator


@pytest.mark.parametrize(("n", "weight", "max_iter"), [(2, 1.0, 5), (9, 0.0, 5), (9, 1.0, 0)])
def test_what_cuml_refuses_moves_no_centre(adapted, n, weight, max_iter):
    rows, centres = blobs(n, 2, 3)
    there = adapted.upload(rows), adapted.upload(np.full(n, weight))
    assert_array_equal(cuml.fit_centres(*there, centres, max_iter), centres)


def test_a_broken_cuml_explains_itself(gpu, monkeypatch):
    monkeypatch.setitem(sys.modules, "cuml.cluster", None)
    rows, centres = blobs(9, 2, 3)
    with pytest.raises(BackendError, match='kmeans_backend="builtin"'):
        cuml.fit_centres(gpu.upload(rows), None, centres, 5)


def test_installed_does_not_import(tmp_path, monkeypatch):
    (tmp_path / "cuml.py").write_text("raise SystemExit")
    monkeypatch.delitem(sys.modules, "cuml", raising=False)
    monkeypatch.setattr(sys, "path", [])
    assert not cuml.installed()
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    assert cuml.installed()


@pytest.mark.skipif(not cuml.installed(), reason="needs cuML, though not a GPU")
def test_the_model_has_cumls_signature_and_the_allocator_survives_the_import():
    code = """if True:
        import cupy, inspect
        from bfr_gpu.backends.cupy import cuml
        allocator = cupy.cuda.get_allocator()
        KMeans = cuml._import_kmeans(cupy)
        assert cupy.cuda.get_allocator() == allocator
        for method in KMeans.__init__, KMeans.fit:
            print(*inspect.signature(method).parameters.values())
    """
    source = cuml.__file__.rsplit("bfr_gpu", 1)[0]
    real = subprocess.check_output([sys.executable, "-c", code], cwd=source, text=True)
    for line, method in zip(real.splitlines(), (KMeans.__init__, KMeans.fit), strict=True):
        assert line == " ".join(map(str, inspect.signature(method).parameters.values()))
