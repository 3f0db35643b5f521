"""Step 1: the first k clusters."""

import numpy as np

from bfr_gpu.algorithm.kmeans import Effort, draw_by_cost, lloyd, merge_down, settle_centres
from bfr_gpu.algorithm.points import Partition, Points
from bfr_gpu.backends.protocol import Table

_STEPS = 2  # of Lloyd's, before merging


class _Spread:
    """Centres picked among the points, and each point's nearest one."""

    def __init__(self, points: Points, first: np.ndarray) -> None:
        self.points, self.picked = points, np.empty(0, np.int64)
        self.labels = np.zeros(len(points), np.int32)
        self.distances = np.full(len(points), np.inf)
        self.add(first)

    @property
    def centres(self) -> np.ndarray:
        return self.points.rows[self.picked].astype(np.float64)

    def add(self, picked: np.ndarray) -> None:
        points = self.points
        if not len(picked):
            return
        found = points.assign(Table(points.rows[picked].astype(np.float64), points.context.metric))
        distances = points.host(found.distances)
        closer = distances < self.distances
        self.labels = np.where(closer, points.host(found.labels) + len(self.picked), self.labels)
        self.distances = np.minimum(distances, self.distances)
        self.picked = np.concatenate([self.picked, picked])

    def add_by_cost(self, count: int) -> None:
        costs = self.points.weights * self.distances
        self.add(draw_by_cost(self.points, self.labels, costs, count))


def random_rows(points: Points, count: int) -> np.ndarray:
    """Distinct points, each as likely as its weight says."""
    keys = points.context.rng.exponential(size=len(points)) / points.weights
    return np.argsort(keys)[:count]


def overcluster(points: Points, k: int, effort: Effort) -> Partition:
    """K-means with several times k centres, drawn in rounds in proportion to cost."""
    spread = _Spread(points, random_rows(points, k))
    for _ in range(points.context.settings.init_oversampling - 1):
        spread.add_by_cost(k)
    # The draws have already found each point's nearest centre.
    context, groups = points.context, points.summarise(spread.labels, spread.centres)
    near, distances = map(context.backend.upload, (spread.labels, spread.distances))
    if context.settings.sample_size and not context.settings.use_cuml:
        cost = float(context.cost(groups.squares).sum())
        return Partition(near, distances, groups, groups.mean, cost, 0.0)  # regroups will refine it
    return settle_centres(points, groups.mean, _STEPS, effort, near)


def _one_at_a_time(points: Points, k: int, farthest: bool) -> np.ndarray:
    spread = _Spread(points, random_rows(points, 1))
    while len(spread.picked) < k and spread.distances.max() > 0:
        if farthest:
            spread.add(np.array([spread.distances.argmax()]))
        else:
            spread.add_by_cost(1)
    return spread.centres


def seed(points: Points, k: int, effort: Effort) -> Partition:
    """The points in at most k clusters, by the `init` setting."""
    init = points.context.settings.init
    if isinstance(init, np.ndarray):
        return points.partition(init)
    if init == "overcluster":
        return merge_down(points, overcluster(points, k, effort), k, effort, steps=20)
    if init == "k-means++":
        return settle_centres(points, _one_at_a_time(points, k, farthest=False), 20, effort)
    if init == "farthest":
        return points.partition(_one_at_a_time(points, k, farthest=True))
    return lloyd(points, points.rows[random_rows(points, k)].astype(np.float64), 1, effort)


def seed_without_singletons(points: Points, k: int, effort: Effort) -> tuple[Partition, np.ndarray]:
    """Textbook seeding: the clusters, and which points over-clustering left on their own."""
    alone = np.zeros(len(points), bool)
    if not (isinstance(init := points.context.settings.init, str) and init == "overcluster"):
        return seed(points, k, effort), alone
    found = overcluster(points, k, effort)
    labels = points.host(found.labels)
    sizes = np.bincount(labels, minlength=len(found.centres))
    if (sizes > 1).sum() >= k and (sizes == 1).any():
        alone = sizes[labels] == 1
        points = points.take(~alone)
        found = points.partition(found.centres[sizes > 1])
    return merge_down(points, found, k, effort, steps=20), alone
