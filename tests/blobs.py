"""Data and checks that tests of whole fits share."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score

from bfr_gpu import BFR


def four_blobs(n=20_000, seed=0):
    """Shuffled unit-variance blobs in eight columns; blob j lies at 20 on axis j."""
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.arange(n) % 4)
    return (rng.standard_normal((n, 8)) + 20 * np.eye(4, 8)[labels]).astype(np.float32), labels


def mixture(n, d, k, gap, seed=0):
    """Gaussians with sigmas from 0.5 to 2, and the labels that their true parameters give."""
    rng = np.random.default_rng(seed)
    centres = rng.uniform(-1, 1, (k, d))
    centres *= gap / np.median(np.sort(cdist(centres, centres), axis=1)[:, 1])
    sigmas = np.exp(rng.uniform(np.log(0.5), np.log(2), (k, d)))
    labels = rng.integers(k, size=n)
    rows = centres[labels] + sigmas[labels] * rng.standard_normal((n, d))
    scores = [
        (((rows - c) / s) ** 2).sum(axis=1) + 2 * np.log(s).sum()
        for c, s in zip(centres, sigmas, strict=True)
    ]
    return rows, labels, np.argmin(scores, axis=0)


def in_loads(rows, size=1000):
    return (rows[start : start + size] for start in range(0, len(rows), size))


def model(k=4, **parameters):
    return BFR(k, **{"batch_size": 1000, "random_state": 0, "backend": "numba", **parameters})


def assert_sound(fitted, weight):
    """The outputs are finite, and the three sets hold the weight that was read."""
    for values in (fitted.cluster_centers_, fitted.variances_, fitted.counts_, fitted.inertia_):
        assert np.isfinite(values).all()
    assert (fitted.variances_ > 0).all()
    sets = (fitted.discard_set_.n, fitted.compression_set_.n, fitted.retained_weights_)
    assert sum(part.sum() for part in sets) == pytest.approx(weight, rel=1e-12)
    assert fitted.counts_.sum() == pytest.approx(weight, rel=1e-12)


def assert_recovered(fitted, rows, truth, weight=None):
    assert adjusted_rand_score(truth, fitted.predict(rows)) >= 0.999
    assert_sound(fitted, len(rows) if weight is None else weight)


def sorted_centres(fitted):
    return fitted.cluster_centers_[np.lexsort(fitted.cluster_centers_.round(-1).T)]
