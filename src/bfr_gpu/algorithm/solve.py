"""Find clusters in the sample."""

from typing import NamedTuple

import numpy as np

from bfr_gpu.algorithm.kmeans import Effort, lloyd, merge_down, search
from bfr_gpu.algorithm.mending import mend
from bfr_gpu.algorithm.points import Partition, Points
from bfr_gpu.algorithm.seeding import seed
from bfr_gpu.algorithm.strays import find_strays
from bfr_gpu.backends.protocol import Array

_ROWS_PER_CLUSTER = 24  # enough to see each cluster, though not to place it well
_LEAST_ROWS = 1024
_STRAY_ROUNDS = 3


class Solution(NamedTuple):
    points: Points  # without the strays
    found: Partition
    strays: np.ndarray  # bool, for each point that was given


def rough_size(k: int) -> int:
    return max(_ROWS_PER_CLUSTER * k, _LEAST_ROWS)


def rough_subsample(points: Points, k: int) -> Points:
    return points.subsample(rough_size(k))


def _cluster(
    points: Points, centres: np.ndarray | None, k: int, effort: Effort, near: Array | None = None
) -> Partition:
    if centres is None:
        few = rough_subsample(points, k)
        found = seed(few, k, effort)
        found = found if few is points else lloyd(points, found.centres, 20, effort)
    else:
        found = lloyd(points, centres, 20, effort, near)
    if len(found.centres) > k:
        found = merge_down(points, found, k, effort, steps=20)
    mended = mend(points, found, effort) if effort.hurried and len(found.centres) == k else None
    found = mended or search(points, found, k, effort)
    # Where clusters touch, centres creep, and many small gains add up.
    fine = effort._replace(tolerance=effort.tolerance / 30)
    if effort.polish and found.gain > fine.tolerance * found.cost:
        found = lloyd(points, found.centres, effort.polish, fine, found.labels)
    return found


def solve(
    points: Points,
    centres: np.ndarray | None,
    k: int,
    effort: Effort,
    near: Array | None = None,
) -> Solution:
    """At most k clusters, none empty, from the given centres or else by seeding.

    `near` gives each point one of the centres, at or close to its best.
    """
    strays = np.zeros(len(points), bool)
    found = _cluster(points, centres, k, effort, near)
    for _ in range(effort.restarts):
        found = min(found, _cluster(points, None, k, effort), key=lambda each: each.cost)
    for _ in range(_STRAY_ROUNDS if points.context.settings.spares_strays else 0):
        more = find_strays(points, found, effort)
        if not len(more):
            break
        strays[np.flatnonzero(~strays)[more]], cost = True, found.cost
        near = points.context.backend.upload(np.delete(points.host(found.labels), more))
        points = points.take(np.delete(np.arange(len(points)), more))
        found = _cluster(points, found.centres, k, effort, near)
        # A few more would win no centre, and are not worth another search.
        if found.groups.n.min() > 0.02 * found.groups.n.mean() and found.cost > 0.5 * cost:
            break
    if not found.groups.n.all():
        found = merge_down(points, found, k, effort, steps=1)
    return Solution(points, found, strays)
