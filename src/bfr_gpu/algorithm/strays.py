"""Tell isolated outliers from small clusters."""

import numpy as np

from bfr_gpu.algorithm.kmeans import Effort
from bfr_gpu.algorithm.points import Partition, Points

_MOST_WEIGHT = 0.02  # outliers that weigh more than this together are the data
# Squared distances, in units of the one that holds all but that weight.
_FAR, _NEAR = 9.0, 2.25
_COMPANY = 4  # other rows that make a cluster
_TIGHT = 1 / 800  # company this close, in squared distance from the bulk, also counts


def find_strays(points: Points, found: Partition, exact: np.ndarray, effort: Effort) -> np.ndarray:
    """Positions of the points that are far from every sizeable cluster and have no company.

    Only `exact` points can be strays; each of the others stands for several rows.
    """
    weights, n, none = points.weights, found.groups.n, np.empty(0, np.int64)
    allowed = _MOST_WEIGHT * n.sum()
    if weights.min() > allowed or len(points) <= _COMPANY:
        return none
    labels, distances = points.host(found.labels), points.host(found.distances).copy()
    order = np.argsort(distances)[::-1]
    reach = distances[order[np.searchsorted(np.cumsum(weights[order]), allowed)]]
    sizeable = n > min(allowed, 0.25 * n.mean())
    # An outlier that has won a centre is at no distance from it.
    lonely = np.flatnonzero(~sizeable[labels] & exact)
    if len(lonely):
        away = points.context.neighbours(points.rows[lonely], found.centres[sizeable], 1)[1]
        distances[lonely] = away[:, 0]
    if reach == 0 or distances.max() <= _FAR * reach:
        return none
    # A stray's company would be far out too, so only the farthest rows are compared.
    most = int(
        np.clip(np.sqrt(max(effort.evaluations - points.context.evaluations, 0) / 3), 128, 4096)
    )
    others = np.argsort(distances)[::-1][: min(most, np.count_nonzero(distances > _NEAR * reach))]
    suspects = others[(distances[others] > _FAR * reach) & exact[others]]
    suspects = suspects[weights[suspects] < 4 * weights.mean()]
    if len(suspects) and len(others) > _COMPANY:
        gaps = points.context.neighbours(points.rows[suspects], points.rows[others], _COMPANY + 1)[
            1
        ]
        suspects = suspects[gaps[:, -1] > np.maximum(_NEAR * reach, _TIGHT * distances[suspects])]
    return suspects[np.cumsum(weights[suspects]) <= allowed]
