"""Synthetic data for the benchmarks."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist


class Mixture(NamedTuple):
    rows: np.ndarray
    labels: np.ndarray
    centres: np.ndarray
    sigmas: np.ndarray


def mixture(n, d, k, gap, seed=0, xp=np):
    """Float32 Gaussians of equal weight, whose median distance to the nearest centre is `gap`.

    With CuPy as `xp`, the arrays are made on the device.
    """
    rng = np.random.default_rng(seed)
    centres = rng.uniform(-1, 1, (k, d))
    between = cdist(centres, centres)
    np.fill_diagonal(between, np.inf)
    centres *= gap / np.median(between.min(axis=1))
    sigmas = np.exp(rng.uniform(np.log(0.5), np.log(2), (k, d)))
    if xp is not np:
        rng, centres, sigmas = xp.random.default_rng(seed), xp.asarray(centres), xp.asarray(sigmas)
    labels = rng.integers(0, k, size=n, dtype=np.int32)
    rows = rng.standard_normal((n, d), dtype=np.float32)
    for start in range(0, n, 1 << 14):
        block = slice(start, start + (1 << 14))
        rows[block] = rows[block] * sigmas[labels[block]] + centres[labels[block]]
    return Mixture(rows, labels, centres, sigmas)
