"""Compare numbers of clusters on the sample."""

from typing import NamedTuple

import numpy as np

from bfr_gpu.algorithm.kmeans import Effort, merge_down
from bfr_gpu.algorithm.regroup import Pool
from bfr_gpu.algorithm.rules import describe, log_penalty
from bfr_gpu.algorithm.summary import Summary

_EVERY_K_UP_TO = 128  # above it, k falls by a few percent at a time
_CLEAR_MARGIN = 0.1


class Sweep(NamedTuple):
    """One entry for each k tried, in rising order."""

    k: np.ndarray
    error: np.ndarray  # the estimated sum of squared distances
    criterion: np.ndarray  # lower is better
    best: int
    clear: bool  # whether `best` stands out
    at_maximum: bool  # whether a larger k might have been better still


def _criterion(pool: Pool, groups: Summary, n_rows: int) -> float:
    """The cost per row of naming its cluster and then its place there, with BIC's penalty.

    Cutting a Gaussian in two costs more to name than it saves, and so does joining two apart.
    """
    clusters = describe(groups, pool.prior)
    fit = groups.n @ log_penalty(clusters) + (groups.squares / clusters.variances).sum()
    parameters = len(groups) * (2 * groups.mean.shape[1] + 1)
    return float(fit / groups.n.sum() + parameters * np.log(n_rows) / n_rows / 2)


def sweep(pool: Pool, most: int, effort: Effort) -> tuple[Sweep, np.ndarray]:
    """The table for k from 1 to `most`, and the centres at the best k."""
    effort = effort._replace(attempts=min(effort.attempts, 2), evaluations=np.inf, tolerance=2e-3)
    points, found, _ = pool.solve(min(most, max(len(pool.points) // 3, 1)), effort)
    ks, errors, criteria, best = [], [], [], found.centres
    while True:
        k = len(found.centres)
        ks.append(k)
        errors.append(found.cost)
        criteria.append(_criterion(pool, found.groups, len(points)))
        best = found.centres if criteria[-1] <= min(criteria) else best
        if k == 1:
            break
        found = merge_down(points, found, k - 1 - (k > _EVERY_K_UP_TO) * (k // 32), effort, steps=8)
    tried, criterion = np.array(ks[::-1]), np.array(criteria[::-1])
    chosen = len(best)
    # A clear k beats both half as many clusters and twice as many.
    rivals = criterion[
        (tried <= chosen // 2) | (tried >= min(2 * chosen, max(tried[-1], chosen + 1)))
    ]
    clear = chosen > 1 and bool(rivals.min() - criterion.min() > _CLEAR_MARGIN)
    at_maximum = chosen > 1 and chosen >= most - most // 20
    return Sweep(tried, np.array(errors[::-1]), criterion, chosen, clear, at_maximum), best
