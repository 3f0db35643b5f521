"""Weighted k-means in memory: Lloyd's loop, and a search that escapes its local optima."""

from typing import NamedTuple

import numpy as np

from bfr_gpu.algorithm.points import Partition, Points
from bfr_gpu.algorithm.summary import by_label
from bfr_gpu.algorithm.ward import ward_labels
from bfr_gpu.backends.protocol import Array

_FAR = 3.0  # times its cluster's mean distance: a row this far off founds a cluster of its own
_PATIENCE = 6  # failures in a row that end a search
_REFILLS = 4  # further attempts, while clusters are empty or the cost is still falling fast


class Effort(NamedTuple):
    """How hard to search."""

    attempts: int
    tolerance: float  # relative gain below which a Lloyd step is the last
    evaluations: float  # the context's count at which to stop
    polish: int = 0  # Lloyd steps after the search
    hurried: bool = False  # an attempt is slow beside the pass, so short cuts are welcome
    restarts: int = 0  # further searches, each from new seeds
    useless_cost: float = np.inf  # the caller has no use for a result that costs more

    def allows(self, evaluations: float) -> bool:
        return evaluations < self.evaluations


def lloyd(
    points: Points, centres: np.ndarray, steps: int, effort: Effort, near: Array | None = None
) -> Partition:
    """`near` gives each point a centre close to its best one, which saves a full scan."""
    shortlist = None
    for step in range(steps):
        # Centres move less and less, so their neighbours are looked up at steps 0, 1, 4, 16...
        if near is not None and step in (0, 1, 4, 16):
            shortlist = points.shortlist(near, centres)
        found = points.partition(centres, shortlist and shortlist._replace(groups=near))
        centres, near = found.centres, found.labels
        spent = not effort.allows(points.context.evaluations)
        if found.gain <= effort.tolerance * found.cost or (spent and step > 0):
            break
    return found


def settle_centres(
    points: Points, centres: np.ndarray, steps: int, effort: Effort, near: Array | None = None
) -> Partition:
    """The k-means of seeding and of reclustering RS, by cuML where that is in use."""
    context = points.context
    if not context.settings.use_cuml or len(centres) >= len(points):
        return lloyd(points, centres, steps, effort, near)
    from bfr_gpu.backends.cupy.cuml import fit_centres

    context.evaluations += steps * len(points) * len(centres)
    if context.metric is None:
        return points.partition(fit_centres(points.held_rows, points.held_weights, centres, steps))
    rows = context.backend.upload(context.scaled(points.rows))
    centres = fit_centres(rows, points.held_weights, context.scaled(centres), steps)
    return points.partition(centres / np.sqrt(context.metric))


def draw_by_cost(points: Points, labels: np.ndarray, costs: np.ndarray, count: int) -> np.ndarray:
    """Up to `count` distinct points in proportion to cost, spread evenly over the clusters."""
    order = by_label(labels)
    running = np.cumsum(costs[order])
    if not running[-1] > 0:
        return order[:0]
    marks = (np.arange(count) + points.context.rng.random()) * (running[-1] / count)
    return order[np.unique(np.searchsorted(running, marks).clip(max=len(order) - 1))]


def _split(points: Points, start: Partition, count: int) -> np.ndarray:
    """The centres, and up to `count` more where the cost is high."""
    labels, distances = points.host(start.labels), points.host(start.distances)
    drawn = draw_by_cost(points, labels, points.weights * distances, count)
    parents = labels[drawn]
    typical = points.context.cost(start.groups[parents].variance)
    # In many dimensions a typical row is farther from its fellows than their centre is, and as
    # a centre it would win nobody. A small step toward it cuts the cluster in two instead.
    steps = np.where(distances[drawn] > _FAR * typical, 1.0, 0.5 / points.rows.shape[1])
    added = start.centres[parents] + steps[:, None] * (points.rows[drawn] - start.centres[parents])
    return np.concatenate([start.centres, added])


def merge_down(points: Points, found: Partition, k: int, effort: Effort, steps: int) -> Partition:
    """Merge to at most k centres, none of them empty, and let them settle."""
    used = found.groups.n > 0
    merged = np.zeros(len(used), np.int32)
    merged[used], centres = ward_labels(points.context, found.groups[used], k)
    near = points.context.backend.upload(merged[points.host(found.labels)])
    return lloyd(points, centres, steps, effort, near)


def merge_costs(points: Points, found: Partition) -> np.ndarray:
    """What joining each cluster, none empty, to its nearest would add to the cost."""
    near, distances = points.context.neighbours(found.centres, found.centres, 2)
    return distances[:, 1] / (1 / found.groups.n + 1 / found.groups.n[near[:, 1]])


def _is_clear(points: Points, best: Partition, grown: Partition) -> bool:
    """Whether splitting any cluster gains far less than merging any two would lose."""
    context, k = points.context, len(best.centres)
    if k == 1:
        return True
    if grown.cost < 0.45 * best.cost:  # slices of one long shape, with many near-equal optima
        return False
    kept = np.bincount(points.host(best.labels), points.weights * points.host(grown.distances), k)
    costs = context.cost(best.groups.squares)
    gains = np.maximum(costs - kept, 0.03 * costs)
    return bool(merge_costs(points, best).min() > 3 * gains.max())


def search(points: Points, best: Partition, k: int, effort: Effort) -> Partition:
    """Split costly clusters, merge cheap ones, and keep the result if it is better.

    The number split halves after each failure, and then starts again from k.
    """
    count, failures, unsettled = k, 0, False
    for attempt in range(effort.attempts + _REFILLS):
        missing = k - int((best.groups.n > 0).sum())
        spent = attempt >= effort.attempts or (
            attempt > 0 and not effort.allows(points.context.evaluations)
        )
        if best.cost == 0 or failures >= _PATIENCE or (spent and not missing and not unsettled):
            break
        grown = lloyd(points, _split(points, best, count + missing), 4, effort, best.labels)
        if grown.cost > effort.useless_cost:  # merging can only raise it
            break
        if attempt == 0 and not missing and _is_clear(points, best, grown):
            break
        found = merge_down(points, grown, k, effort, steps=20)
        failed = found.cost > (1 - 3 * effort.tolerance) * best.cost
        unsettled = effort.attempts > 0 and found.cost < 0.8 * best.cost
        best = found if found.cost < best.cost else best
        count, failures = (count // 2 or 2 * k, failures + 1) if failed else (count, 0)
    return best
