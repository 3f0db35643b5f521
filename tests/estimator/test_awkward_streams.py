"""Order, duplicates, outliers and streams that never settle."""

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

from tests.blobs import assert_recovered, assert_sound, four_blobs, in_loads, model

B, TRUTH = four_blobs()
RULES = pytest.mark.parametrize("rule", ["likelihood", "euclidean"])


@RULES
@pytest.mark.parametrize("standardize", [False, True])
def test_constant_discrete_and_late_columns(rule, standardize):
    late = np.random.default_rng(1).standard_normal(len(B)) * (np.arange(len(B)) >= 10_000)
    rows = np.column_stack([B, np.full(len(B), 7.3), TRUTH, late])
    assert_recovered(model(assignment=rule, standardize=standardize).fit(rows), rows, TRUTH)


@RULES
@pytest.mark.parametrize("key", [TRUTH, B[:, 0]], ids=["by blob", "by column"])
def test_sorted_rows(backend_name, rule, key):
    rows = B[np.argsort(key, kind="stable")]
    fitted = model(assignment=rule, backend=backend_name).fit(in_loads(rows))
    assert_recovered(fitted, B, TRUTH)
    np.testing.assert_allclose(fitted.variances_, 1, rtol=0.1)


@RULES
@pytest.mark.parametrize(("n", "distance"), [(100_000, 1000), (1_000_000, 100)])
def test_a_tiny_distant_cluster_at_the_very_end(rule, n, distance):
    rows, truth = four_blobs(n)
    late = np.random.default_rng(1).standard_normal((n // 10_000, 8)) + distance
    fitted = model(5, assignment=rule, batch_size=20_000).fit(iter([rows, late]))
    labels = fitted.predict(late)
    assert len(set(labels)) == 1
    assert fitted.counts_[labels[0]] == pytest.approx(len(late))
    assert_recovered(fitted, rows, truth, weight=n + len(late))


@RULES
def test_copies_of_one_row_come_first(rule):
    rows = np.vstack([np.repeat(B[:1], 5000, axis=0), B])
    assert_recovered(model(assignment=rule).fit(rows), B, TRUTH, weight=len(rows))


@RULES
@pytest.mark.parametrize("copies", [4, 10_000])
def test_fewer_distinct_rows_than_clusters(rule, copies):
    rows = np.tile([[0.1, 0], [5, 5], [9, 0.3]], (copies, 1))
    with pytest.warns(ConvergenceWarning, match="Only 3 distinct"):
        fitted = model(5, assignment=rule).fit(rows)
    assert sorted(set(fitted.labels_)) == [0, 1, 2]
    assert fitted.cluster_centers_.shape == (5, 2)
    assert_sound(fitted, len(rows))


def test_a_column_that_only_an_outlier_uses_keeps_a_sane_variance():
    rows = np.column_stack([B, np.zeros(len(B))])
    rows[100, 8] = 1000.1
    fitted = model().fit(rows)
    assert_recovered(fitted, np.delete(rows, 100, axis=0), np.delete(TRUTH, 100), weight=len(rows))
    assert fitted.variances_.min() > 1e-9


def with_outliers(first, count=20, radius=1e4):
    far = np.random.default_rng(2).standard_normal((count, 8))
    far *= radius / np.linalg.norm(far, axis=1, keepdims=True)
    return np.vstack([far, B] if first else [B, far]), np.arange(count) + (0 if first else len(B))


@pytest.mark.parametrize("first", [True, False])
@pytest.mark.parametrize(("count", "radius"), [(20, 1e4), (1, 1e6), (100, 500)])
def test_outliers_get_no_centre_and_score_highest(first, count, radius):
    rows, outliers = with_outliers(first, count, radius)
    fitted = model().fit(rows)
    assert_recovered(fitted, B, TRUTH, weight=len(rows))
    assert set(np.argsort(fitted.outlier_score(rows))[-count:]) == set(outliers)
    assert set(outliers) <= set(fitted.retained_indices_)
    np.testing.assert_allclose(fitted.variances_, 1, rtol=0.1)


def test_a_thousand_outliers_scattered_through_a_long_stream():
    rows, truth = four_blobs(1_000_000)
    rows[::1000] = np.random.default_rng(0).uniform(-1e4, 1e4, (1000, 8))
    fitted = model(batch_size=None).fit(rows)
    assert_recovered(fitted, rows[1::50], truth[1::50], weight=len(rows))
    np.testing.assert_allclose(fitted.variances_, 1, rtol=0.1)


@pytest.mark.parametrize("first", [True, False])
def test_plain_k_means_spends_centres_on_outliers_unless_they_are_excluded(first):
    rows, _ = with_outliers(first)
    assert model(assignment="euclidean").fit(rows).inertia_ < 0.8 * model().fit(rows).inertia_
    excluding = model(assignment="euclidean", leftovers="exclude").fit(rows)
    assert_recovered(excluding, B, TRUTH, weight=len(rows))
    np.testing.assert_array_equal(excluding.cluster_centers_, excluding.discard_set_.mean)


@RULES
def test_a_long_run_of_one_blob_moves_no_other_centre(rule):
    fitted = model(assignment=rule).fit(B)
    before, first = fitted.cluster_centers_, fitted.labels_[TRUTH == 0][0]
    more, truth = four_blobs(200_000, seed=1)
    for load in in_loads(more[truth == 0]):
        fitted.partial_fit(load)
    others = np.arange(4) != first
    np.testing.assert_allclose(fitted.cluster_centers_[others], before[others], atol=1e-9)


def endless(kind, n, d=4):
    rng = np.random.default_rng(0)
    rows = rng.standard_t(2, (n, d)) if kind == "heavy" else rng.standard_normal((n, d))
    if kind == "drifting":
        rows[:, 0] += np.arange(n) / 2000
    return rows[np.argsort(rows[:, 0])] if kind == "sorted" else rows


@RULES
@pytest.mark.parametrize("k", [4, 30])
@pytest.mark.parametrize("kind", ["noise", "heavy", "drifting", "sorted"])
def test_work_and_sets_stay_bounded(rule, kind, k):
    n = 1_000_000
    fitted = model(k, assignment=rule, batch_size=20_000, sample_size="auto").fit(
        in_loads(endless(kind, n), 20_000)
    )
    assert fitted.n_distance_evaluations_ < 2 * n * k
    history = fitted.history_
    assert history["sample_rows"].max() <= 2 * 8192
    assert history["retained_rows"].max() <= 8192
    assert history["compression_groups"].max() <= 2 * k
    assert_sound(fitted, n)


@pytest.mark.parametrize("sample_size", ["auto", 0])
@pytest.mark.parametrize("kind", ["noise", "heavy", "drifting"])
def test_the_saved_size_levels_off(tmp_path, kind, sample_size):
    fitted, sizes = model(sample_size=sample_size, batch_size=500), []
    for part in np.split(endless(kind, 200_000), [40_000]):
        fitted.partial_fit(in_loads(part)).save(tmp_path / "model.npz")
        sizes.append((tmp_path / "model.npz").stat().st_size)
    assert sizes[1] < 2 * sizes[0] + 100_000
    assert len(fitted.history_) <= 256


@pytest.mark.parametrize("rule", ["likelihood", "euclidean", "cosine", "mahalanobis"])
def test_structureless_unit_vectors_fill_every_cluster_evenly(rule):
    rows = np.random.default_rng(0).standard_normal((50_000, 64)).astype(np.float32)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    sizes = np.bincount(model(100, assignment=rule).fit(rows).labels_, minlength=100)
    assert sizes.min() > 0
    assert sizes.max() <= 3 * 500


@pytest.mark.parametrize("sample_size", ["auto", 0])
def test_uneven_loads(backend_name, sample_size):
    fitted = model(backend=backend_name, sample_size=sample_size)
    for load in np.split(B, np.cumsum([0, 7, 0, 19_992])):
        fitted.partial_fit(load)
    assert_recovered(fitted, B, TRUTH)


def test_too_few_rows():
    with pytest.raises(ValueError, match=r"n_samples=3 .* n_clusters=4"):
        model().fit(B[:3])


def test_a_narrower_load_is_refused_and_harms_nothing():
    fitted = model().partial_fit(B)
    with pytest.raises(ValueError, match=r"7 features.* 8 features"):
        fitted.partial_fit(B[:, :7])
    assert_recovered(fitted, B, TRUTH)


@RULES
def test_standardize_on_an_ordered_stream(rule):
    order, units = np.argsort(TRUTH, kind="stable"), 10.0 ** np.array([-4, 0, 2, -2, 3, 5, 0, 1])
    rows = B * units
    fitted = model(assignment=rule, standardize=True).fit(in_loads(rows[order]))
    assert_recovered(fitted, rows, TRUTH)
    np.testing.assert_allclose(fitted.scale_, rows.std(axis=0), rtol=1e-9)
    np.testing.assert_allclose(fitted.variances_ / units**2, 1, rtol=0.1)


def test_weights_on_an_ordered_stream_count_as_repeats():
    rows, truth = four_blobs(60_000)
    rows = rows[np.argsort(truth, kind="stable")]
    weights = np.where(rows[:, 7] > 0, 3, 1)
    fitted = model().fit(in_loads(rows), sample_weight=weights)
    repeated = model().fit(np.repeat(rows, weights, axis=0))
    order = repeated.predict(fitted.cluster_centers_)
    np.testing.assert_allclose(fitted.cluster_centers_, repeated.cluster_centers_[order], atol=0.03)
    assert_sound(fitted, weights.sum())


@RULES
@pytest.mark.parametrize("confidence", [0.9, 0.99])
def test_the_share_of_outliers_is_one_minus_the_confidence(rule, confidence):
    rows, truth = four_blobs(100_000)
    order = np.argsort(truth, kind="stable")
    labels = (
        model(assignment=rule, confidence=confidence, label_outliers=True).fit(rows[order]).labels_
    )
    assert np.mean(labels == -1) == pytest.approx(1 - confidence, rel=0.1)
    assert adjusted_rand_score(truth[order][labels >= 0], labels[labels >= 0]) == 1
