"""A saved model gives the same results, and its stream goes on."""

import numpy as np
import pandas as pd
import pytest
from sklearn.cluster import DBSCAN, AgglomerativeClustering

from bfr_gpu import BFR, backends
from bfr_gpu.backends.cupy import cuml
from tests.gpu.harness import cupy_backend
from tests.long_jobs.support import (
    assert_identical,
    assert_same_model,
    blobs,
    read_file,
    recovered,
    small_bfr,
)

X, TRUTH = blobs(8000)
VARIANTS = [
    {},
    {"sample_size": 0},
    {"standardize": True},
    {"standardize": True, "sample_size": 0, "leftovers": "exclude"},
    {"assignment": "cosine"},
    {"n_clusters": "auto", "max_clusters": 8},
    {"random_state": None, "assignment": "euclidean"},
]


class OwnClusterer(DBSCAN):
    pass


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model"


def reloaded(model, path, **options):
    model.save(path, **options)
    return BFR.load(path)


@pytest.mark.parametrize("given", VARIANTS, ids=str)
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_the_stream_goes_on_as_if_never_saved(path, given, method):
    model = getattr(small_bfr(**given), method)(X[:4000])
    if method == "partial_fit":
        for low in range(4000, 4090, 30):
            model.partial_fit(X[low : low + 30].astype(np.float64))
    loaded = reloaded(model, path)
    assert loaded.get_params() == model.get_params()
    assert_same_model(loaded, model)
    assert_same_model(loaded.partial_fit(X[4090:]), model.partial_fit(X[4090:]))


def test_every_back_end_writes_the_same_arrays(path, backend_name):
    small_bfr().fit(X[:2000]).save(path)
    wanted = {name: array.dtype for name, array in read_file(path)[1].items()}
    model = small_bfr(backend=backend_name).fit(X[:2000])
    np.testing.assert_array_equal(reloaded(model, path).predict(X), model.predict(X))
    found = {name: array.dtype for name, array in read_file(path)[1].items()}
    assert found == wanted | {"state.retained.rows": found["state.retained.rows"]}


def test_only_the_path_given_is_written_and_always_alike(path):
    loaded = reloaded(small_bfr(compute_labels=True).fit(X), path)
    first = path.read_bytes()
    loaded.save(path)
    assert list(path.parent.iterdir()) == [path]
    assert path.read_bytes() == first
    assert not any(name.startswith("result") for name in read_file(path)[1])
    assert not hasattr(loaded, "labels_")


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.int64, ">f8"])
def test_rows_of_any_type(path, dtype):
    model = small_bfr().fit((X[:2000] * 4 + 50).astype(dtype))
    assert_same_model(reloaded(model, path), model)


@pytest.mark.parametrize("n", [0, 3])
def test_too_few_rows_for_a_result(path, n):
    model = small_bfr().partial_fit(X[:n])
    assert_same_model(reloaded(model, path).partial_fit(X[n:]), model.partial_fit(X[n:]))
    with pytest.raises(ValueError, match="too few rows"):
        small_bfr().partial_fit(X[:n]).save(path, keep_rows=False)


def test_column_names_and_skipped_rows(path):
    frame = pd.DataFrame(X, columns=list("abcdefgé")).copy()
    frame.iloc[5, 3] = np.nan
    loaded = reloaded(small_bfr(nonfinite="skip").fit(frame), path)
    assert list(loaded.feature_names_in_) == list(frame.columns)
    assert loaded.n_samples_skipped_ == loaded.missing_by_column_[3] == 1


@pytest.mark.parametrize("seeder", [np.random.RandomState, np.random.default_rng])
def test_parameters_that_json_lacks(path, seeder):
    centres = 20 * np.eye(8)[:4]
    odd = {"n_clusters": np.int32(4), "threshold": np.inf, "standardize": np.True_}
    model = small_bfr(init=centres, random_state=seeder(1), rs_fraction=np.float32(0.7), **odd)
    loaded = reloaded(model.fit(X), path)
    assert {name: getattr(loaded, name) for name in odd} == odd
    assert loaded.random_state is None
    np.testing.assert_array_equal(loaded.init, centres)
    assert_same_model(loaded.partial_fit(X), model.partial_fit(X))


def test_a_scikit_learn_clusterer_is_kept(path):
    model = small_bfr(rs_clusterer=DBSCAN(eps=3.0), sample_size=0, max_retained=0).fit(X)
    loaded = reloaded(model, path)
    assert repr(loaded.rs_clusterer) == "DBSCAN(eps=3.0)"
    assert_same_model(loaded.partial_fit(X), model.partial_fit(X))


@pytest.mark.parametrize(
    "clusterer", [OwnClusterer(), DBSCAN(metric=np.dot), AgglomerativeClustering(memory="cache")]
)
def test_another_clusterer_is_dropped_with_a_warning(path, clusterer):
    model = small_bfr().fit(X).set_params(rs_clusterer=clusterer)
    with pytest.warns(UserWarning, match=type(clusterer).__name__):
        loaded = reloaded(model, path)
    assert loaded.rs_clusterer is None
    assert_same_model(loaded, model)


def test_a_gpu_model_opens_where_cupy_is_absent(path, monkeypatch):
    with monkeypatch.context() as on_gpu:
        cupy_backend(on_gpu)
        model = small_bfr(backend="cupy", kmeans_backend="builtin").fit(X[:3000])
        labels = model.predict(X)
        model.set_params(kmeans_backend="cuml").save(path)
    opened = backends._open
    monkeypatch.setattr(backends, "_open", lambda name: "no" if name == "cupy" else opened(name))
    monkeypatch.setattr(cuml, "installed", lambda: False)
    loaded = BFR.load(path)
    assert (loaded.backend, loaded.kmeans_backend) == ("auto", "auto")
    np.testing.assert_array_equal(loaded.predict(X), labels)
    assert recovered(loaded.partial_fit(X[3000:]), X, TRUTH)


@pytest.mark.parametrize("given", [{}, {"sample_size": 0}, {"sample_size": 4000}], ids=str)
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_without_rows_a_model_only_predicts(path, given, method):
    rows = np.vstack([X[:3000], 3 * X[:10], X[3000:3010]])
    model = getattr(small_bfr(**given), method)(rows)
    loaded = reloaded(model, path, keep_rows=False)
    for name, array in read_file(path)[1].items():
        if array.ndim == 2 and array.shape[1] == 8:
            assert not (np.abs(array[:, None] - rows).max(axis=2) < 1e-4).any(), name
    assert_identical(loaded._result[1], model._result[1])
    assert_identical(loaded.discard_set_, model.discard_set_)
    np.testing.assert_array_equal(loaded.history_, model.history_)
    np.testing.assert_array_equal(loaded.outlier_score(X), model.outlier_score(X))
    assert (loaded.n_samples_seen_, len(loaded.retained_set_)) == (len(rows), 0)
    assert str(loaded.profile())
    assert len(model._result[0].sample) == (given.get("sample_size") != 0)
    with pytest.raises(ValueError, match="can only predict"):
        reloaded(loaded, path).partial_fit(X)
