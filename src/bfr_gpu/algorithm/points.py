"""Weighted rows that fit in memory, held by the back end for repeated passes."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from bfr_gpu import threads
from bfr_gpu.algorithm.rules import on_sphere
from bfr_gpu.algorithm.settings import Context
from bfr_gpu.algorithm.summary import Summary
from bfr_gpu.backends.protocol import Array, Assignment, Lottery, Moments, Shortlist, Table


class Partition(NamedTuple):
    """Points, each with its nearest centre."""

    labels: Array
    distances: Array  # squared
    groups: Summary
    centres: np.ndarray  # of the groups; the distances are to the centres of the step before
    cost: float  # of the groups about `centres`
    gain: float  # by which moving the centres lowered the cost


class Points:
    def __init__(self, context: Context, rows: np.ndarray, weights: np.ndarray) -> None:
        self.context, self.rows, self.weights = context, rows, weights

    @cached_property
    def held_rows(self) -> Array:
        """Uploaded on first use, since some points are only subsampled."""
        return self.context.backend.upload(self.rows)

    @cached_property
    def held_weights(self) -> Array:
        return self.context.backend.upload(self.weights)

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, which: np.ndarray) -> "Points":
        return Points(self.context, self.rows[which], self.weights[which])

    def subsample(self, size: int) -> "Points":
        """About `size` of the points, reweighted. A sample's rows all matter about equally."""
        if len(self) <= 1.5 * size:
            return self
        which = np.sort(self.context.rng.choice(len(self), size, replace=False))
        weights = self.weights[which] * (len(self) / size)
        return Points(self.context, threads.take(self.rows, which), weights)

    def assign(
        self, table: Table, shortlist: Shortlist | None = None, *, moments: bool = False
    ) -> Assignment:
        backend = self.context.backend
        self._charge(table, shortlist)
        return backend.assign(
            self.held_rows,
            backend.prepare(table),
            self.held_weights,
            moments=moments,
            distances=True,
            shortlist=shortlist,
        )

    def blend(self, table: Table, shortlist: Shortlist | None) -> tuple[Moments, float]:
        backend = self.context.backend
        self._charge(table, shortlist)
        prepared = backend.prepare(table)
        return backend.blend(self.held_rows, prepared, self.held_weights, shortlist)[:2]

    def _charge(self, table: Table, shortlist: Shortlist | None) -> None:
        """Count what was asked for, so that a back end that scans in full searches as long."""
        compared = len(table.centres) if shortlist is None else shortlist.candidates.shape[1]
        self.context.evaluations += len(self) * compared

    def partition(self, centres: np.ndarray, shortlist: Shortlist | None = None) -> Partition:
        """One Lloyd step."""
        context = self.context
        centres = on_sphere(centres) if context.settings.spherical else centres
        found = self.assign(Table(centres, context.metric), shortlist, moments=True)
        assert found.moments is not None
        groups = Summary.from_moments(found.moments, centres)
        moved, squares = groups.mean, groups.squares
        if context.settings.spherical:
            moved = on_sphere(moved)
            squares = groups.squares_about(moved)
        cost = float(context.cost(squares.sum(axis=0)))
        return Partition(found.labels, found.distances, groups, moved, cost, found.cost - cost)

    def shortlist(
        self, labels: Array, centres: np.ndarray, homes: np.ndarray | None = None
    ) -> Shortlist | None:
        """Confine each point to the centres near its own, which is where nearly all moves go.

        `homes` are the centres that `labels` name, if those are not `centres`.
        """
        k, d = centres.shape
        count = (8 if d <= 3 else 16) * (1 if homes is None else 2)
        homes = centres if homes is None else homes
        if k < 1.5 * count or len(self) * (k - count) < 2 * k * k:
            return None
        return Shortlist(labels, self.context.neighbours(homes, centres, count)[0])

    def summarise(self, labels: np.ndarray, near: np.ndarray) -> Summary:
        """The points by the given labels, of which -1 is left out. Group j lies about near[j]."""
        # Rejected rows that win no lottery are added up under the labels that they carry.
        backend, n_groups = self.context.backend, len(near)
        rejected = np.where(labels < 0, 0, -2 - labels).astype(np.int32)
        found = Assignment(
            backend.upload(rejected), backend.upload(np.zeros(len(self))), None,
            np.zeros(n_groups), 0.0, 0.0, 0, None, 0,
        )  # fmt: skip
        nobody = Lottery(0.0, np.zeros(n_groups), 0, 0)
        prepared = backend.prepare(Table(near))
        draw = backend.draw(self.held_rows, prepared, self.held_weights, found, nobody)
        return Summary.from_moments(draw.fringe, near)

    def host(self, array: Array) -> np.ndarray:
        return self.context.backend.download(array)
