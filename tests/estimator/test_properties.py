"""What holds for any data."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import adjusted_rand_score

from tests.blobs import assert_sound, mixture, model

SEEDS = st.integers(0, 2**32 - 1)
RULES = st.sampled_from(["likelihood", "mahalanobis", "euclidean", "cosine"])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("kind", ["heavy", "discrete", "drifting", "constant"])
@given(seed=SEEDS, rule=RULES, sample_size=st.sampled_from([0, 64, 300]), weighted=st.booleans())
def test_weight_is_conserved(kind, seed, rule, sample_size, weighted):
    rng = np.random.default_rng(seed)
    shape = n, d = int(rng.integers(40, 3000)), int(rng.integers(1, 6))
    rows = {
        "heavy": rng.standard_cauchy(shape),
        "discrete": rng.poisson(0.3, shape),
        "drifting": rng.standard_normal(shape).cumsum(axis=0),
        "constant": np.full(shape, 0.1) * (np.arange(n) > n // 2)[:, None],
    }[kind]
    weights = rng.lognormal(0, 3, n) * (rng.random(n) < 0.8) if weighted else np.ones(n)
    fitted = model(
        int(rng.integers(1, 12)),
        assignment=rule,
        sample_size=sample_size,
        batch_size=int(rng.integers(50, 1000)),
        standardize=rule != "cosine" and d % 2 == 0,
        leftovers=str(rng.choice(["assign", "exclude"])),
        max_retained=int(rng.choice([0, 20, 1000])),
    )
    for part in np.split(np.arange(n), np.sort(rng.integers(n, size=3))):
        fitted.partial_fit(rows[part], sample_weight=weights[part])
    assert_sound(fitted, weights.sum())
    np.testing.assert_array_equal(fitted.retained_weights_, weights[fitted.retained_indices_])
    assert set(fitted.predict(rows)) <= set(range(fitted.n_clusters))


@given(
    SEEDS, st.sampled_from(["likelihood", "euclidean"]), st.integers(-12, 12), st.floats(-1e6, 1e6)
)
def test_shifting_or_scaling_keeps_the_partition(seed, rule, power, shift):
    rows, _, _ = mixture(6000, 3, 5, 12, seed)
    fits = (model(5, assignment=rule, sample_size=1024) for _ in range(2))
    labels = next(fits).fit_predict(rows), next(fits).fit_predict((rows + shift) * 10.0**power)
    assert adjusted_rand_score(*labels) > 0.995


@given(SEEDS, st.integers(1, 3000))
def test_how_an_iterator_is_cut_changes_nothing(seed, size):
    rows, _, _ = mixture(5000, 2, 4, 5, seed)
    whole = model(sample_size=512).fit(rows)
    cut = model(sample_size=512).fit(rows[start : start + size] for start in range(0, 5000, size))
    np.testing.assert_array_equal(cut.cluster_centers_, whole.cluster_centers_)
