"""Steps 3 to 5: the compression set and the retained set."""

import math
from typing import NamedTuple

import numpy as np

from bfr_gpu.algorithm.kmeans import Effort, settle_centres
from bfr_gpu.algorithm.points import Points
from bfr_gpu.algorithm.rules import Prior, describe, table_for
from bfr_gpu.algorithm.sample import Sample
from bfr_gpu.algorithm.seeding import random_rows
from bfr_gpu.algorithm.settings import Context, Settings
from bfr_gpu.algorithm.summary import Summary
from bfr_gpu.algorithm.ward import renumber, ward_labels
from bfr_gpu.backends.protocol import Table

# Every isolated row is compared with every CS group, and every RS row with every new centre.
_MOST_GROUPS = 256
_MOST_CENTRES = 1024
_MOST_RETAINED = 4096  # when `max_retained` is 0, and so sets no bound
_EFFORT = Effort(attempts=0, tolerance=1e-2, evaluations=np.inf)


class Leftovers(NamedTuple):
    compressed: Summary
    retained: Sample

    @classmethod
    def empty(cls, d: int) -> "Leftovers":
        return cls(Summary.empty(np.empty((0, d))), Sample.empty(d))

    def as_groups(self) -> Summary:
        """The CS groups, then one group for each retained row."""
        return Summary.stack([self.compressed, self.retained.as_summary()])


def most_groups(settings: Settings) -> int:
    """With a sample, CS decides nothing, so it may cost no more than DS does."""
    return settings.n_clusters if settings.sample_size else max(settings.n_clusters, _MOST_GROUPS)


def add_isolated(
    context: Context, before: Leftovers, rows: Sample, prior: Prior, pooled: np.ndarray
) -> Leftovers:
    """Let rows join CS groups, retain the others, and recluster RS if it has grown too large."""
    settings, compressed = context.settings, before.compressed
    if rows.size and len(compressed):
        groups = describe(compressed, prior, spherical=settings.spherical, pooled=pooled)
        table = table_for(groups, settings.assignment, context.metric, settings.cutoff)
        points = Points(context, rows.rows, rows.weights)
        found = points.assign(table, moments=True)
        assert found.moments is not None
        compressed += Summary.from_moments(found.moments, table.centres)
        rows = rows.take(points.host(found.labels) < 0)
    after = Leftovers(compressed, Sample.join([before.retained, rows]))
    if after.retained.size <= max(settings.max_retained, 1):
        return after
    after = _recluster(context, after, settings.rs_fraction, settings.rs_clusterer)
    while after.retained.size > (settings.max_retained or _MOST_RETAINED):
        after = _recluster(context, after, min(settings.rs_fraction, 0.25), None)
    return after._replace(compressed=_merge_groups(context, after.compressed, pooled))


def _recluster(
    context: Context, before: Leftovers, fraction: float, clusterer: object
) -> Leftovers:
    """Step 4: groups of retained rows become CS summaries, and singletons stay."""
    retained = before.retained
    if clusterer is not None:
        from sklearn.base import clone

        scaled = context.scaled(retained.rows.astype(np.float64))
        labels = np.asarray(clone(clusterer).fit_predict(scaled), np.int64)
    else:
        points = Points(context, retained.rows, retained.weights)
        most = 4 * most_groups(context.settings) if context.settings.sample_size else _MOST_CENTRES
        count = min(math.ceil(fraction * retained.size), most, retained.size - 1)
        centres = retained.rows[random_rows(points, count)].astype(np.float64)
        labels = points.host(settle_centres(points, centres, 3, _EFFORT).labels)
    grouped = (labels >= 0) & (np.bincount(labels.clip(0), labels >= 0)[labels.clip(0)] > 1)
    names, labels = np.unique(labels[grouped], return_inverse=True)
    rows = retained.take(grouped).as_summary()
    compressed = Summary.stack([before.compressed, rows.grouped(labels, len(names))])
    return Leftovers(compressed, retained.take(~grouped))


def _merge_groups(context: Context, groups: Summary, pooled: np.ndarray) -> Summary:
    """Step 5: merge nearest pairs while their combined variance is low, then keep to the cap."""
    while len(groups) > 1:
        own = np.arange(len(groups))
        near = context.neighbours(groups.mean, groups.mean, 2)[0]
        partners = np.where(near[:, 0] == own, near[:, 1], near[:, 0])
        combined = ((groups + groups[partners]).variance / pooled).mean(axis=1)
        tight = combined < context.settings.cs_merge_variance
        moves = tight & (partners[partners] == own) & (partners < own)
        if not moves.any():
            break
        labels, stays = renumber(np.where(moves, partners, own))
        groups = groups.grouped(labels, int(stays.sum()))
    if len(groups) > most_groups(context.settings):
        labels, centres = ward_labels(context, groups, most_groups(context.settings))
        groups = groups.grouped(labels, len(centres))
    return groups


def claim(context: Context, groups: Summary, table: Table) -> tuple[Summary, Summary]:
    """Split groups by their centroids: those that each cluster accepts, merged, and the others."""
    if not len(groups):
        return Summary.empty(table.centres), groups
    points = Points(context, groups.mean, groups.n)
    labels = points.host(points.assign(table).labels)
    taken = labels >= 0
    return groups[taken].grouped(labels[taken], len(table.centres)), groups[~taken]
