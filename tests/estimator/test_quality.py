"""How good the clusters are, and how well k is chosen."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn import datasets
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

from tests.blobs import assert_sound, in_loads, mixture, model


def skewed(n):
    """Long tails, repeated values and columns of unequal size, sorted by the first."""
    rng = np.random.default_rng(0)
    rows = (rng.lognormal(0, 1, (n, 3)) * [30, 10, 1]).round()
    return rows[rows[:, 0].argsort()]


def test_one_pass_over_sorted_skewed_rows_matches_k_means(backend_name):
    rows = skewed(40_000)
    full = KMeans(12, n_init=3, random_state=0).fit(rows).inertia_
    fitted = model(12, assignment="euclidean", backend=backend_name).fit(in_loads(rows))
    assert -fitted.score(rows) < 1.02 * full


@pytest.mark.parametrize(("d", "k", "gap"), [(2, 8, 3), (4, 16, 3), (16, 16, 2), (64, 20, 4)])
@pytest.mark.parametrize("ordered", [False, True])
def test_overlapping_gaussians_are_labelled_nearly_as_their_parameters_would(d, k, gap, ordered):
    rows, truth, ideal = mixture(50_000, d, k, gap, seed=5)
    fitted = model(k).fit(in_loads(rows[truth.argsort()] if ordered else rows))
    assert (
        adjusted_rand_score(truth, fitted.predict(rows)) > adjusted_rand_score(truth, ideal) - 0.03
    )


def test_real_classes_are_found_as_well_as_by_k_means():
    lead = 0
    for load in (
        datasets.load_iris,
        datasets.load_wine,
        datasets.load_digits,
        datasets.load_breast_cancer,
    ):
        rows, truth = load(return_X_y=True)
        k = truth.max() + 1
        labels = model(k).fit_predict(rows)
        assert np.bincount(labels, minlength=k).min() > len(rows) / k / 4
        lead += adjusted_rand_score(truth, labels)
        lead -= adjusted_rand_score(truth, KMeans(k, random_state=0).fit_predict(rows))
    assert lead > 0


@pytest.mark.parametrize("seed", range(3))
def test_a_hundred_clusters_that_arrive_one_after_another(seed):
    along = np.repeat(np.arange(100) * 10.0, 1000)
    noise = np.random.default_rng(seed).standard_normal((len(along), 2))
    rows = np.column_stack([along, 30 * np.sin(along / 25)]) + noise
    fitted = model(100, assignment="euclidean", batch_size=2500, random_state=seed).fit(rows)
    assert fitted.inertia_ < 1.02 * (noise**2).sum()


def test_a_thousand_clusters_are_all_found():
    rng = np.random.default_rng(0)
    centres, truth = rng.uniform(-3, 3, (1000, 32)), rng.integers(1000, size=100_000)
    rows = centres[truth] + rng.standard_normal((100_000, 32))
    assert (
        model(1000, assignment="euclidean", batch_size=None).fit(rows).inertia_ < 1.005 * rows.size
    )


@pytest.mark.parametrize("k", [3, 12, 30])
def test_reclustering_is_as_good_as_a_fresh_fit(k):
    rows = skewed(100_000)
    first = model(8, assignment="euclidean").fit(rows)
    centres, changed = first.cluster_centers_.copy(), first.recluster(k)
    assert -changed.score(rows) < 1.02 * model(k, assignment="euclidean").fit(rows).inertia_
    assert_sound(changed, len(rows))
    np.testing.assert_array_equal(first.cluster_centers_, centres)


def test_reclustering_is_not_starved_by_what_the_fit_spent():
    rows = skewed(100_000)
    first = model(8, assignment="euclidean").fit(rows)
    expected = first.recluster(3).cluster_centers_
    first._held.state = replace(first._held.state, evaluations=10**12)
    np.testing.assert_array_equal(first.recluster(3).cluster_centers_, expected)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("d", "k"), [(2, 2), (2, 31), (5, 9), (16, 50), (64, 4), (64, 23)])
@pytest.mark.parametrize("ordered", [False, True])
def test_the_true_k_is_chosen(d, k, ordered):
    rng = np.random.default_rng(k)
    grid = np.array(np.unravel_index(rng.permutation(64)[:k], (8, 8))).T * 16.0
    truth = rng.integers(k, size=30_000)
    truth = np.sort(truth) if ordered else truth
    noise = rng.standard_normal((30_000, d)) * rng.uniform(0.5, 2, (k, d))[truth]
    fitted = model("auto").fit(np.pad(grid, [(0, 0), (0, d - 2)])[truth] + noise)
    assert fitted.n_clusters_ == fitted.sweep_.best == k
    assert adjusted_rand_score(truth, fitted.labels_) > 0.99


@pytest.mark.parametrize("draw", ["standard_normal", "random"])
@pytest.mark.parametrize("d", [2, 10])
def test_shapeless_data_has_no_clear_k(draw, d):
    with pytest.warns(ConvergenceWarning, match="no clear number|maximum"):
        model("auto").fit(getattr(np.random.default_rng(0), draw)((20_000, d)))


def test_reaching_the_maximum_is_reported():
    with pytest.warns(ConvergenceWarning, match="Raise max_clusters"):
        model("auto", max_clusters=6).fit(mixture(10_000, 8, 20, 20)[0])


def test_a_sweep_estimates_each_error():
    rows, _, _ = mixture(50_000, 4, 7, 15)
    table = model(3, assignment="euclidean").fit(rows).sweep(12)
    assert (table.k.tolist(), table.best) == (list(range(1, 13)), 7)
    for k in (1, 4, 7):
        fresh = model(k, assignment="euclidean").fit(rows)
        assert table.error[k - 1] == pytest.approx(fresh.inertia_, rel=0.05)
