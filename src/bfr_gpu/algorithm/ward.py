"""Merge groups by Ward's cost: the rise in squared error that a merge brings."""

import numpy as np

from bfr_gpu import threads
from bfr_gpu.algorithm.settings import Context
from bfr_gpu.algorithm.summary import Summary, add_by_label

PARTNERS = 8
_LEAST_ASKED = 128  # looking up fewer groups takes as long


def renumber(targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Given where each group goes, the gapless labels and which groups stay."""
    stays = targets == np.arange(len(targets))
    return (np.cumsum(stays) - 1)[targets], stays


def ward_labels(context: Context, groups: Summary, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Each group's cluster, and the centres of at most k clusters.

    Many cheap merges are made in each round, so there is no table of all pairs and few rounds.
    """
    labels, n, mean = np.arange(len(groups)), np.maximum(groups.n, 1e-300), groups.mean
    floors = np.zeros(len(n))
    while len(n) > k:
        near, costs = _cheapest_partners(context, n, mean, floors, len(n) - k + 1)
        targets = cheap_merges(n, near, costs, len(n) - k)
        merged, stays = renumber(targets)
        movers = np.flatnonzero(~stays)
        pull = n[movers, None] * (mean[movers] - mean[targets[movers]])
        n, mean = np.bincount(merged, n), threads.take(mean, np.flatnonzero(stays))
        grown, homes = np.unique(merged[movers], return_inverse=True)
        mean[grown] += add_by_label(pull, homes, len(grown)) / n[grown, None]
        labels, floors = merged[labels], floors[stays]
    return labels, mean


def _cheapest_partners(
    context: Context, n: np.ndarray, mean: np.ndarray, floors: np.ndarray, wanted: int
) -> tuple[np.ndarray, np.ndarray]:
    """Partners and their costs for at least the `wanted` groups that are cheapest to merge.

    A round seldom makes a merge cheaper, so `floors` keeps each group's least cost for the next.
    """
    near = np.zeros((len(n), min(PARTNERS + 1, len(n))), np.int32)
    costs, known = np.full(near.shape, np.inf), np.zeros(len(n), bool)
    while not known[(order := np.argsort(floors, kind="stable"))[:wanted]].all():
        asked = order[~known[order]][: 4 * wanted + _LEAST_ASKED]
        partners, distances = context.neighbours(mean[asked], mean, PARTNERS + 1)
        distances[partners == asked[:, None]] = np.inf
        near[asked], costs[asked] = partners, distances / (1 / n[asked, None] + 1 / n[partners])
        floors[asked], known[asked] = costs[asked].min(axis=1), True
    return near, costs


def cheap_merges(n: np.ndarray, near: np.ndarray, costs: np.ndarray, wanted: int) -> np.ndarray:
    """Where each group goes in this round: at least one moves, and at most `wanted`.

    Joining group i to group near[i, j] costs costs[i, j].
    """
    own = np.arange(len(n))
    costs[near == own[:, None]] = np.inf
    column = costs.argmin(axis=1)
    partners, costs = near[own, column], costs[own, column]
    # A pair is usually listed from both ends, so the `wanted` cheapest entries are merges that
    # a one-at-a-time Ward would make too.
    cheap = np.argsort(costs, kind="stable")[: wanted + 1]
    partner = partners[cheap]
    lighter = (n[cheap] < n[partner]) | ((n[cheap] == n[partner]) & (cheap > partner))
    movers = cheap[lighter]
    # Only light groups move, and only to groups that stay, so no merge bridges two heavy ones.
    moving = np.zeros(len(n), bool)
    moving[movers] = True
    movers = movers[~moving[partners[movers]]][:wanted]
    targets = own.copy()
    movers = movers if len(movers) else cheap[:1]
    targets[movers] = partners[movers]
    return targets
