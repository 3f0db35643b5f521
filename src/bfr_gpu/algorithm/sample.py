"""The weighted sample from which clusters are regrouped.

A row's chance grows with its share of the cost and with its share of its cluster's weight, so
far rows and rare clusters are kept. A kept row's weight is divided by its chance.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bfr_gpu import threads
from bfr_gpu.algorithm.summary import Summary, by_label
from bfr_gpu.backends.protocol import Array, Assignment, Backend

ISOLATED = -1


class Sample(NamedTuple):
    rows: np.ndarray  # (m, d)
    weights: np.ndarray  # (m,)
    groups: np.ndarray  # (m,) int32: the cluster whose summaries hold the row, or ISOLATED
    exact: np.ndarray  # (m,) bool: the row was certain to be kept, and stands for itself alone
    numbers: np.ndarray  # (m,) int64: its place in the stream

    @classmethod
    def of_rows(cls, rows: np.ndarray, weights: np.ndarray, numbers: np.ndarray) -> "Sample":
        """Rows that are in no summary."""
        return cls(rows, weights, np.full(len(rows), ISOLATED, np.int32), weights > 0, numbers)

    @classmethod
    def empty(cls, d: int) -> "Sample":
        return cls.of_rows(np.empty((0, d), np.uint8), np.empty(0), np.empty(0, np.int64))

    @classmethod
    def join(cls, parts: Sequence["Sample"]) -> "Sample":
        parts = [part for part in parts if part.size] or parts[:1]
        return parts[0] if len(parts) == 1 else cls(*map(threads.join, zip(*parts, strict=True)))

    @property
    def size(self) -> int:
        return len(self.weights)

    def as_summary(self) -> Summary:
        return Summary.of_points(self.rows, self.weights)

    def take(self, which: np.ndarray) -> "Sample":
        if which.dtype == bool:
            if which.all():
                return self
            which = np.flatnonzero(which)
        return Sample(*(threads.take(field, which) for field in self))


def clipped_cost(
    backend: Backend, found: Assignment, weights: Array | None, size: int, before: float = 0.0
) -> float:
    """The running cost F, in which no row counts for more than it takes to be certain.

    Without clipping, one wild row would take all the chances. F solves
    F = before + sum(min(cost, 2 * F / size)), by Newton's method from above.
    """
    total = before + found.cost
    for _ in range(8):
        if found.peak_cost <= 2 * total / size or total == 0:
            break
        below, n_clipped = backend.clip_cost(found, weights, 2 * total / size)
        if 2 * n_clipped >= size:
            break
        previous, total = total, (before + below) / (1 - 2 * n_clipped / size)
        if total > 0.9 * previous:
            break
    return total


def rates(size: int, cost: float, weights: np.ndarray) -> tuple[float, np.ndarray]:
    """A row's chance per unit of cost, and per unit of weight in each cluster."""
    return size / (2 * max(cost, 1e-290)), size / (2 * len(weights) * np.maximum(weights, 1e-290))


def chances_of(
    sample: Sample, labels: np.ndarray, distances: np.ndarray, size: int, cost: float
) -> np.ndarray:
    per_cost, per_weight = rates(size, cost, np.bincount(labels, sample.weights))
    with np.errstate(over="ignore"):
        return np.minimum(sample.weights * (per_cost * distances + per_weight[labels]), 1)


def thin(sample: Sample, chances: np.ndarray, start: float) -> Sample:
    """Keep each row with its chance, and every isolated row.

    Rows are taken at even steps through each cluster, which adds less noise than coin flips.
    """
    chances = np.where(sample.groups == ISOLATED, 1, chances)
    order = by_label(sample.groups + 1)
    marks = np.floor(start + np.cumsum(np.where(chances < 1, chances, 0)[order]))
    kept = chances == 1
    kept[order[np.diff(marks, prepend=0) > 0]] = True
    chances, sample = chances[kept], sample.take(kept)
    return sample._replace(weights=sample.weights / chances, exact=sample.exact & (chances == 1))


def _narrowed(means: np.ndarray, summaries: Summary) -> np.ndarray:
    """In float32 if the groups' spread hides the rounding. Else they widen the whole sample."""
    with np.errstate(over="ignore"):
        narrow = means.astype(np.float32)
        lost = (narrow - means) ** 2 * summaries.n.sum()
    return narrow if (lost <= 1e-6 * summaries.squares.sum(axis=0)).all() else means


def stand_in_for(sample: Sample, summaries: Summary) -> Sample:
    """Reweight the sample so that each summary's rows weigh exactly what it does."""
    g = len(summaries)

    def weight_of(which: np.ndarray) -> np.ndarray:
        return np.bincount(sample.groups + 1, sample.weights * which, g + 1)[1:]

    # A summary whose exact rows fall short, and which has no others, stretches those.
    short = (weight_of(~sample.exact) == 0) & (weight_of(sample.exact) < summaries.n * (1 - 1e-12))
    exact = sample.exact & ~np.append(short, False)[sample.groups]
    certain, estimated = weight_of(exact), weight_of(~exact)
    factors = np.maximum(summaries.n - certain, 0) / np.where(estimated > 0, estimated, 1)
    weights = np.where(exact, sample.weights, sample.weights * np.append(factors, 1)[sample.groups])
    sample = sample._replace(weights=weights, exact=exact).take(weights > 0)
    unsampled = np.flatnonzero((certain + estimated == 0) & (summaries.n > 0))
    if not len(unsampled):
        return sample
    points = Sample(
        _narrowed(summaries.mean[unsampled], summaries),
        summaries.n[unsampled],
        unsampled.astype(np.int32),
        np.zeros(len(unsampled), bool),
        np.full(len(unsampled), -1),
    )
    return Sample.join([sample, points])
