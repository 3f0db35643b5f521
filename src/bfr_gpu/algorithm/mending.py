"""A short cut for many clusters that lie well apart, where a search of all would be wasted."""

import numpy as np

from bfr_gpu.algorithm.kmeans import Effort, lloyd, merge_costs, search
from bfr_gpu.algorithm.points import Partition, Points

_AT_REST = 1e-4  # a relative gain this small means that hardly a row changed cluster
_NOTABLE = 0.25  # of a typical cluster's cost: a merge below it is cheap, an excess above it odd
_ROUNDS = 3


def mend(points: Points, found: Partition, effort: Effort) -> Partition | None:
    """Search only among clusters that look halved or doubled. None if too many do."""
    context, k = points.context, len(found.centres)
    if k < 32 or found.gain > _AT_REST * found.cost or not found.groups.n.all():
        return None
    for _ in range(_ROUNDS):
        n, costs = found.groups.n, context.cost(found.groups.squares)
        excess = costs - n * np.median(costs / n)
        merging, notable = merge_costs(points, found), _NOTABLE * np.median(costs)
        count = int(max((merging < notable).sum(), (excess > notable).sum()))
        if count > k // 16:
            return None
        if not count:
            break
        # The rows of a cluster that has no centre are spread over several of its neighbours.
        suspects = np.zeros(k, bool)
        suspects[np.argsort(merging)[: 2 * count]] = True
        suspects[np.argsort(-excess)[: 2 * count + 4]] = True
        labels = points.host(found.labels)
        some = points.take(suspects[labels])
        start = some.partition(found.centres[suspects])
        better = search(some, start, len(start.centres), effort._replace(attempts=2))
        if better.cost > (1 - 1e-3) * start.cost or len(better.centres) < len(start.centres):
            break
        centres = found.centres.copy()
        centres[suspects] = better.centres
        labels = labels.copy()
        labels[suspects[labels]] = np.flatnonzero(suspects)[some.host(better.labels)]
        found = lloyd(points, centres, 2, effort, context.backend.upload(labels))
        if not found.groups.n.all():
            return None
    return found
