"""What each method and attribute means, and scikit-learn's conventions."""

import inspect
import pickle

import numba
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from scipy.stats import norm
from sklearn.exceptions import NotFittedError
from sklearn.utils import estimator_checks

from bfr_gpu import BFR, open_source, parameters
from bfr_gpu.backends import BackendError, why_unavailable
from tests.blobs import assert_recovered, four_blobs, in_loads, mixture, model

B, TRUTH = four_blobs()
EXCUSED = {
    f"check_sample_weight_equivalence_on_{kind}_data": "Repeated rows change the random draws."
    for kind in ("dense", "sparse")
}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@estimator_checks.parametrize_with_checks(
    [BFR(), BFR(2, sample_size=0, backend="numpy", assignment="euclidean", standardize=True)],
    expected_failed_checks=lambda _: EXCUSED,
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_set_output_transform_pandas,
        estimator_checks.check_dataframe_column_names_consistency,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
    ],
)
def test_scikit_learn_checks_of_data_frames(check):
    check("BFR", BFR(3))


def test_every_parameter_is_known_to_the_driver():
    assert sorted(parameters.NAMES) == sorted(inspect.signature(BFR).parameters)


@pytest.mark.parametrize("standardize", [False, True])
def test_methods_follow_from_the_attributes(backend_name, standardize):
    rows, _, _ = mixture(2500, 3, 5, 4)
    fitted = model(5, backend=backend_name, standardize=standardize).fit(rows)
    centres, sigmas = fitted.cluster_centers_, np.sqrt(fitted.variances_)
    distances = cdist(rows / fitted.scale_, centres / fitted.scale_)
    scaled = np.linalg.norm((rows[:, None] - centres) / sigmas, axis=2)
    densities = norm.pdf(rows[:, None], centres, sigmas).prod(axis=2) * fitted.weights_
    np.testing.assert_allclose(fitted.transform(rows), distances, atol=1e-9)
    np.testing.assert_allclose(fitted.mahalanobis_distances(rows), scaled, atol=1e-9)
    np.testing.assert_allclose(
        fitted.predict_proba(rows), densities / densities.sum(1)[:, None], atol=1e-9
    )
    np.testing.assert_array_equal(fitted.labels_, densities.argmax(axis=1))
    np.testing.assert_allclose(fitted.outlier_score(rows), scaled[np.arange(2500), fitted.labels_])
    assert fitted.inertia_ == pytest.approx((distances.min(axis=1) ** 2).sum())
    assert fitted.score(rows) == pytest.approx(-fitted.inertia_)
    assert fitted.counts_.tolist() == np.bincount(fitted.labels_).tolist()
    assert fitted.backend_ == backend_name


@pytest.mark.parametrize(
    ("rule", "method"), [("euclidean", "transform"), ("mahalanobis", "mahalanobis_distances")]
)
def test_predict_follows_the_rule(rule, method):
    rows, _, _ = mixture(2500, 3, 5, 4)
    fitted = model(5, assignment=rule).fit(rows)
    np.testing.assert_array_equal(fitted.labels_, getattr(fitted, method)(rows).argmin(axis=1))


@pytest.mark.parametrize("rule", ["likelihood", "euclidean"])
def test_totals_are_estimated_well_without_labelling(rule):
    rows, _, _ = mixture(100_000, 4, 6, 5)
    exact, estimated = (
        model(6, assignment=rule, compute_labels=flag).fit(rows) for flag in (True, False)
    )
    np.testing.assert_allclose(estimated.counts_, exact.counts_, rtol=0.04)
    assert estimated.inertia_ == pytest.approx(exact.inertia_, rel=0.03)
    assert not hasattr(estimated, "labels_")


@pytest.mark.parametrize("method", ["fit_predict", "fit_transform"])
def test_two_passes_over_an_iterator_are_refused_before_reading(method):
    loads = in_loads(B)
    with pytest.raises(ValueError, match="only once"):
        getattr(model(), method)(loads)
    np.testing.assert_array_equal(next(loads), B[:1000])


@pytest.mark.parametrize("sample_size", ["auto", 0])
def test_reading_results_changes_nothing(sample_size):
    rows, _, _ = mixture(30_000, 3, 6, 4)
    watched, alone = (model(6, batch_size=None, sample_size=sample_size) for _ in range(2))
    for load in in_loads(rows, 1500):
        assert len(watched.partial_fit(load).labels_) == len(load)
        alone.partial_fit(load)
    np.testing.assert_array_equal(watched.cluster_centers_, alone.cluster_centers_)


@pytest.mark.parametrize("rule", ["euclidean", "cosine"])
@pytest.mark.parametrize("n_weightless", [0, 1, 100])
def test_late_labels_are_those_of_the_last_batch_as_it_was(rule, n_weightless):
    fitted, batch = model(batch_size=None, assignment=rule).partial_fit(B[:2000]), B[-100:].copy()
    fitted.partial_fit(B[2000:2100]).partial_fit(
        batch, sample_weight=np.arange(100) >= n_weightless
    )
    batch[:] = 0
    np.testing.assert_array_equal(fitted.labels_, fitted.predict(B[-100:]))


@pytest.mark.parametrize("size", [40, 700])
def test_clusters_keep_their_numbers_along_the_stream(size):
    fitted, seen = model(batch_size=None), set()
    for load in in_loads(B[: 28 * size], size):
        seen.add(tuple(fitted.partial_fit(load).predict(20 * np.eye(4, 8))))
    assert len(seen) == 1


def test_the_thread_count_changes_nothing():
    rows, _, _ = mixture(150_000, 32, 100, 6)
    fits = []
    for threads in (1, numba.config.NUMBA_NUM_THREADS):
        numba.set_num_threads(threads)
        fits.append(model(100, batch_size=None).fit(rows))
    np.testing.assert_array_equal(fits[0].cluster_centers_, fits[1].cluster_centers_)
    assert fits[0].inertia_ == fits[1].inertia_


def test_a_failed_fit_leaves_the_model_as_it_was():
    fitted, fresh, spoilt = model().fit(B), model(), np.vstack([B + 50, np.full((1, 8), np.nan)])
    for estimator in (fitted, fresh):
        with pytest.raises(ValueError, match="NaN"):
            estimator.fit(spoilt)
    assert_recovered(fitted, B, TRUTH)
    with pytest.raises(NotFittedError):
        fresh.predict(B)


def test_a_pickled_stream_goes_on():
    fitted = model().partial_fit(B[:5555])
    copy = pickle.loads(pickle.dumps(fitted))
    results = [each.partial_fit(B[5555:]).cluster_centers_ for each in (fitted, copy)]
    np.testing.assert_array_equal(*results)


def test_columns_are_matched_by_name():
    frame = pd.DataFrame(B, columns=list("abcdefgh"))
    fitted = model().fit(frame)
    np.testing.assert_array_equal(fitted.predict(frame.assign(extra=1)), fitted.labels_)
    np.testing.assert_array_equal(fitted.predict(open_source(frame.iloc[:, ::-1])), fitted.labels_)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("n_clusters", 0), ("n_clusters", 2.5), ("n_clusters", 10**7), ("assignment", "nearest"),
        ("confidence", 0), ("threshold", -1), ("init", "best"), ("init", np.zeros((3, 8))),
        ("rs_fraction", 2), ("rs_clusterer", "dbscan"), ("sample_size", 3), ("batch_size", 0),
        ("memory_limit", "lots"), ("backend", "tpu"), ("standardize", "yes"),
    ],
)  # fmt: skip
def test_a_bad_parameter_is_named(name, value):
    with pytest.raises(ValueError, match=name):
        model().set_params(**{name: value}).fit(B)


def test_a_parameter_that_shapes_the_stream_cannot_change_along_it():
    with pytest.raises(ValueError, match="n_clusters was 4"):
        model().fit(B).set_params(n_clusters=5).partial_fit(B)


def test_a_named_back_end_never_falls_back():
    if why_unavailable("cupy") is None:
        pytest.skip("This machine has a GPU.")
    for choice in ({"backend": "cupy"}, {"kmeans_backend": "cuml"}):
        with pytest.raises(BackendError, match="cupy"):
            model(**choice).fit(B)
