"""Tell isolated outliers from small clusters."""

import numpy as np

from bfr_gpu.algorithm.kmeans import Effort
from bfr_gpu.algorithm.points import Partition, Points

_MOST_WEIGHT = 0.02  # outliers that weigh more than this together are the data
# Squared distances, in units of the one that holds all but that weight.
_FAR, _NEAR = 9.0, 2.25
_COMPANY = 4  # other rows that make a cluster
_TIGHT = 1 / 800  # company this close, in squared distance from the bulk, also counts
_LEAST_BLOCK, _MOST_BLOCK = 16, 1024


def find_strays(points: Points, found: Partition, effort: Effort) -> np.ndarray:
    """Positions of the points that are far from every sizeable cluster and have no company."""
    weights, n, none = points.weights, found.groups.n, np.empty(0, np.int64)
    allowed = _MOST_WEIGHT * n.sum()
    if weights.min() > allowed or len(points) <= _COMPANY:
        return none
    labels, distances = points.host(found.labels), points.host(found.distances).copy()
    order = np.argsort(distances)[::-1]
    reach = distances[order[np.searchsorted(np.cumsum(weights[order]), allowed)]]
    sizeable = n > min(allowed, 0.25 * n.mean())
    # An outlier that has won a centre is at no distance from it.
    lonely = np.flatnonzero(~sizeable[labels])
    if len(lonely):
        away = points.context.neighbours(points.rows[lonely], found.centres[sizeable], 1)[1]
        distances[lonely] = away[:, 0]
    suspect = (distances > _FAR * reach) & (weights < 4 * weights.mean())
    if reach == 0 or not suspect.any():
        return none
    # A stray's company would be far out too.
    outer = np.flatnonzero(distances > _NEAR * reach)
    gaps = _gaps_to_company(points, outer, suspect[outer], effort)
    strays = outer[gaps > np.maximum(_NEAR * reach, _TIGHT * distances[outer])]
    strays = strays[np.argsort(-distances[strays])]
    return strays[np.cumsum(weights[strays]) <= allowed]


def _gaps_to_company(
    points: Points, outer: np.ndarray, asked: np.ndarray, effort: Effort
) -> np.ndarray:
    """For the `asked` of the `outer` points, the squared radius that holds company; else zero.

    When all pairs cost too much, a point looks only among those near it along a random line.
    """
    context, rows = points.context, points.rows[outer]
    gaps = np.where(asked, np.inf, 0)
    if len(outer) <= _COMPANY:
        return gaps
    spare = (effort.evaluations - context.evaluations) / 9 / asked.sum()
    size = int(np.clip(spare, _LEAST_BLOCK, _MOST_BLOCK))
    order = np.argsort(
        (context.scaled(rows) * context.rng.standard_normal(rows.shape[1])).sum(axis=1)
    )
    for start in range(0, len(order), size):
        block, around = order[start : start + size], order[max(start - size, 0) : start + 2 * size]
        if len(block := block[asked[block]]):
            gaps[block] = context.neighbours(rows[block], rows[around], _COMPANY + 1)[1][:, -1]
    return gaps
