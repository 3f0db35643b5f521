"""Refine a k-means partition into a Gaussian mixture, by expectation-maximisation (EM)."""

from typing import NamedTuple

import numpy as np

from bfr_gpu.algorithm.kmeans import Effort
from bfr_gpu.algorithm.points import Partition, Points
from bfr_gpu.algorithm.rules import (
    Clusters,
    Prior,
    describe,
    log_penalty,
    pooled_variance,
    table_for,
)
from bfr_gpu.algorithm.summary import Summary
from bfr_gpu.algorithm.ward import PARTNERS, cheap_merges, renumber
from bfr_gpu.backends.protocol import Table

_STEPS = 40
_TOLERANCE = 3e-4  # in -2 log likelihood per row
_ATTEMPTS = 12
_PATIENCE = 4  # failed attempts that end the search
_REVIVALS = 3
_CLEAR = 0.01  # an entropy below which clusters hardly overlap, and k-means has found them
_NEARLY_CLEAR = 0.05  # below this, what splitting every cluster misses, splitting fewer does too
_NARROW = 32  # in more columns, a random split misses often enough to be worth repeating
_BLURRED = np.log(1.5)  # an entropy above which a cluster that grows has taken others' rows
_MOST_GROWTH = 2.0
_PAIRED = 1 << 14  # values of merged pairs that are held at once


class _Mixture(NamedTuple):
    groups: Summary  # each cluster's share of the points
    cost: float  # -2 log likelihood per row, up to a constant
    entropy: float  # of a row's shares


def fit_mixture(points: Points, start: Partition, prior: Prior, effort: Effort) -> Summary:
    """Each cluster's share of the points; the k-means partition if no mixture shows in them.

    Where clusters overlap, k-means often puts two centres in one and one between two, and EM
    cannot undo that. So clusters are split and merged again while that raises the likelihood.
    """
    solver, k = _Solver(points, start, prior, effort), len(start.groups)
    steps, narrow = min(_STEPS, 10 + len(points) // 200), points.rows.shape[1] <= _NARROW
    best, count, failures = solver.climb(start.groups, steps), k, 0
    if not solver.trusts(best):
        return start.groups
    for _ in range(_ATTEMPTS if effort.attempts > 2 else effort.attempts - 1):
        patience = 1 if narrow and best.entropy < _NEARLY_CLEAR else _PATIENCE
        if best.entropy < _CLEAR or solver.spent or failures >= patience:
            break
        grown = solver.climb(solver.split(best.groups, count), steps // 2)
        found = solver.climb(solver.merge(grown.groups, k), steps)
        if found.cost > best.cost - 3 * _TOLERANCE:
            count, failures = max(count // 2, 1), failures + 1
        best = found if found.cost < best.cost and solver.trusts(found) else best
    if best.entropy < _CLEAR and (best.groups.n > 0.5 * start.groups.n).all():
        return best.groups
    for _ in range(_REVIVALS):
        # A cluster can hold a share of many rows and yet be the likeliest for none.
        wins = points.assign(solver.table(best.groups)).weight > 0
        if wins.all() and len(wins) == k:
            return best.groups
        best = solver.climb(solver.split(best.groups[wins], k - wins.sum(), by_error=True), 3)
    return start.groups


class _Solver:
    def __init__(self, points: Points, start: Partition, prior: Prior, effort: Effort) -> None:
        self.points, self.start, self.prior, self.effort = points, start, prior, effort
        self.context = points.context
        # Fixed, so that the floors it sets do not shift between the mixtures being compared.
        self.pooled = pooled_variance(start.groups)

    @property
    def spent(self) -> bool:
        return not self.effort.allows(self.context.evaluations)

    def _describe(self, groups: Summary) -> Clusters:
        return describe(groups, self.prior, pooled=self.pooled)

    def trusts(self, found: _Mixture) -> bool:
        """In data with no such structure, chance lets a few clusters swallow the rest."""
        if found.entropy < _CLEAR:
            return True
        whole = found.groups.total()
        single = self._describe(whole)
        cost = log_penalty(single)[0] + (whole.variance / single.variances).sum()
        by_chance = 3 * (2 * found.groups.mean.size) / len(self.points)
        swollen = found.groups.n.max() > _MOST_GROWTH * self.start.groups.n.max()
        return found.cost < cost - by_chance and not (swollen and found.entropy > _BLURRED)

    def table(self, groups: Summary) -> Table:
        return table_for(self._describe(groups), "likelihood", self.context.metric)

    def climb(self, groups: Summary, steps: int) -> _Mixture:
        """EM, in strides that lengthen while they succeed."""
        shortlist = self.points.shortlist(self.start.labels, groups.mean, self.start.centres)
        clusters, best, stride = self._describe(groups), _Mixture(groups, np.inf, 0.0), 1.0
        for step in range(steps):
            table = table_for(clusters, "likelihood", self.context.metric)
            moments, cost = self.points.blend(table, shortlist)
            weight = moments.weight.sum()
            labelled = moments.weight @ table.bias + (moments.second * table.precision).sum()
            found = _Mixture(
                Summary.from_moments(moments, clusters.centres),
                cost / weight + log_penalty(clusters).min(),
                (labelled - cost) / weight / 2,
            )
            gain = best.cost - found.cost
            if gain < 0 and stride > 1:
                clusters, stride = self._describe(best.groups), 1.0
                continue
            best = found
            if gain < _TOLERANCE or (step > 0 and (best.entropy < 1e-4 or self.spent)):
                break
            stride = min(stride * 1.4, 6.0) if step else 1.0
            clusters = _stride(clusters, self._describe(best.groups), stride)
        return best

    def split(self, groups: Summary, count: int, *, by_error: bool = False) -> Summary:
        """Halve `count` clusters, heavy or wide ones first, along random directions."""
        rng, variances = self.context.rng, self._describe(groups).variances
        sizes = (groups.squares / self.pooled).sum(axis=1) if by_error else groups.n
        chosen = np.argsort(-sizes * rng.uniform(0.5, 1, len(groups)))[:count]
        directions = rng.standard_normal(variances[chosen].shape) * variances[chosen] / self.pooled
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        offsets = np.zeros(groups.mean.shape)
        offsets[chosen] = 0.6 * directions * np.sqrt(variances[chosen])
        share = np.ones(len(groups))
        share[chosen] = 0.5
        n = groups.n * share
        squares = np.maximum(groups.squares * share[:, None] - n[:, None] * offsets**2, 0)
        halves = [Summary(n, groups.mean + sign * offsets, squares) for sign in (1, -1)]
        return Summary.stack([halves[0], halves[1][chosen]])

    def merge(self, groups: Summary, k: int) -> Summary:
        """Join the pairs that one Gaussian describes nearly as well as two."""
        while len(groups) > k:
            near = self.context.neighbours(groups.mean, groups.mean, PARTNERS + 1)[0]
            alone, pairs = self._spread(groups), np.arange(near.size)
            joined = [
                self._spread(groups[some // near.shape[1]] + groups[near.flat[some]])
                for some in np.array_split(pairs, near.size * len(self.pooled) // _PAIRED + 1)
            ]
            costs = np.concatenate(joined).reshape(near.shape) - alone[:, None] - alone[near]
            labels, stays = renumber(cheap_merges(groups.n, near, costs, len(groups) - k))
            groups = groups.grouped(labels, int(stays.sum()))
        return groups

    def _spread(self, groups: Summary) -> np.ndarray:
        return groups.n * np.log(self._describe(groups).variances / self.pooled).sum(axis=1)


def _stride(old: Clusters, new: Clusters, length: float) -> Clusters:
    """Go `length` times as far as EM did, keeping weights and variances positive."""

    def scale(before: np.ndarray, after: np.ndarray) -> np.ndarray:
        return after * np.clip(after / np.maximum(before, 1e-300), 0.8, 1.25) ** (length - 1)

    centres = new.centres + (length - 1) * (new.centres - old.centres)
    return Clusters(scale(old.weights, new.weights), centres, scale(old.variances, new.variances))
