"""With no sample, the algorithm is the textbook's."""

import numpy as np
import pytest
from scipy.stats import chi2
from sklearn.cluster import DBSCAN

from tests.algorithm.textbook import Textbook
from tests.blobs import assert_recovered, assert_sound, four_blobs, model

CENTRES = np.array([[0.0, 0], [9, 0], [0, 12]])
B, TRUTH = four_blobs()


def stream(seed):
    """Three clusters; after the first load, also clumps and scattered rows."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(3, size=1200)
    rows = (
        CENTRES[labels]
        + rng.standard_normal((1200, 2)) * np.array([[1, 1], [2, 0.5], [1, 3]])[labels]
    )
    rows[205::20] = rng.uniform(-30, 30, (50, 2))
    rows[210::20] = rng.choice([-20, 20], (50, 2)) + rng.standard_normal((50, 2))
    return rows


@pytest.mark.parametrize("rule", ["likelihood", "mahalanobis", "euclidean"])
@pytest.mark.parametrize(
    ("test", "cutoff"), [({"confidence": 0.95}, chi2.ppf(0.95, 2)), ({"threshold": 2}, 2**2 * 2)]
)
def test_every_set_matches_a_row_by_row_implementation(backend_name, rule, test, cutoff):
    rows, clusterer = stream(0), DBSCAN(eps=1.0, min_samples=2)
    plain = Textbook(rule, cutoff, clusterer, merge_variance=0.8)
    plain.seed(rows[:200], CENTRES)
    for start in range(200, len(rows), 200):
        plain.load(rows[start : start + 200], start)
    settings = {"rs_clusterer": clusterer, "max_retained": 0, "cs_merge_variance": 0.8, **test}
    fitted = model(3, sample_size=0, init=CENTRES, assignment=rule, batch_size=200, **settings)
    fitted.set_params(backend=backend_name).fit(rows)

    assert len(plain.compressed) > 3 and len(plain.retained) > 3
    for ours, theirs in [
        (fitted.discard_set_, plain.discard),
        (fitted.compression_set_, plain.compressed),
    ]:
        for name in ("n", "sum", "sumsq"):
            np.testing.assert_allclose(getattr(ours, name), [getattr(g, name) for g in theirs])
    assert fitted.retained_indices_.tolist() == [number for number, _ in plain.retained]
    np.testing.assert_array_equal(fitted.retained_set_, rows[fitted.retained_indices_])

    excluding = (
        fitted.cluster_centers_,
        fitted.set_params(leftovers="exclude").fit(rows).cluster_centers_,
    )
    np.testing.assert_allclose(excluding[1], [group.centroid for group in plain.discard])
    plain.finish()
    np.testing.assert_allclose(excluding[0], [group.centroid for group in plain.discard])


@pytest.mark.parametrize("sample_size", [0, "auto"])
@pytest.mark.parametrize(
    "init", ["overcluster", "k-means++", "farthest", 20 * np.eye(4, 8)], ids=str
)
def test_each_seeding_finds_clear_clusters(init, sample_size):
    assert_recovered(model(init=init, sample_size=sample_size).fit(B), B, TRUTH)


def test_random_seeding_needs_regrouping_to_be_reliable():
    errors = [
        [
            model(init="random", sample_size=size, random_state=seed).fit(B).inertia_
            for seed in range(5)
        ]
        for size in (0, "auto")
    ]
    assert max(errors[0]) > 5 * max(errors[1])


def test_given_centres_keep_their_order():
    centres = 20 * np.eye(4, 8)[[2, 0, 3, 1]]
    for rows in (B, B[:100]):
        np.testing.assert_allclose(model(init=centres).fit(rows).cluster_centers_, centres, atol=1)


def test_over_clustering_retains_a_singleton():
    rows = B[:1000].copy()
    rows[7] = 500
    fitted = model(sample_size=0, leftovers="exclude").fit(rows)
    assert fitted.retained_indices_.tolist() == [7]
    assert_recovered(fitted, B, TRUTH, weight=1000)


@pytest.mark.parametrize("sample_size", [0, "auto"])
@pytest.mark.parametrize("clusterer", [None, DBSCAN(eps=1e-6)])
def test_the_retained_set_keeps_to_its_bound(clusterer, sample_size):
    rows = np.random.default_rng(0).standard_t(1, (30_000, 3))
    fitted = model(sample_size=sample_size, max_retained=50, rs_clusterer=clusterer).fit(rows)
    assert 0 < fitted.history_["retained_rows"].max() <= 50
    assert 0 < fitted.history_["compression_groups"].max() <= 256 + 4
    assert_sound(fitted, len(rows))
