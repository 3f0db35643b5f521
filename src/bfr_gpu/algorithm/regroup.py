"""Replace the clusters by better ones found in the sample, and sort every row again."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bfr_gpu.algorithm.kmeans import Effort
from bfr_gpu.algorithm.leftovers import Leftovers, add_isolated
from bfr_gpu.algorithm.mixture import fit_mixture
from bfr_gpu.algorithm.points import Points
from bfr_gpu.algorithm.rebuild import (
    calibrate,
    carry_over,
    carry_over_both,
    in_whole_rows,
    keep_numbers,
)
from bfr_gpu.algorithm.rules import Prior, describe, pooled_variance, table_for, tie_chances
from bfr_gpu.algorithm.sample import ISOLATED, Sample, chances_of, clipped_cost, stand_in_for, thin
from bfr_gpu.algorithm.settings import Context
from bfr_gpu.algorithm.solve import Solution, solve
from bfr_gpu.algorithm.state import State, standardising_metric
from bfr_gpu.algorithm.summary import Summary
from bfr_gpu.backends.protocol import Shortlist, Table, picks


class Regrouped(NamedTuple):
    state: State
    clusters: Summary  # the best estimate of each cluster, without strays
    counts: np.ndarray  # the weight that each is given, strays too
    squares: np.ndarray  # (d,), of all rows about their clusters' means


class _Placed(NamedTuple):
    """Where each point belongs among new clusters."""

    groups: Summary  # the clusters, in the order that the labels use
    labels: np.ndarray
    rejected: np.ndarray
    isolated: np.ndarray
    strays: np.ndarray
    chances: np.ndarray
    cost: float


class _Sums(NamedTuple):
    """Each cluster in three parts as the sample shows them, without strays."""

    discard: Summary
    fringe: Summary
    lone: Summary
    members: Summary  # the first two together, corrected by the old summaries


class Pool:
    """All that a state holds, pending rows too, as weighted points that can be clustered anew."""

    def __init__(self, context: Context, state: State, *, keep_metric: bool = False) -> None:
        settings, self.context = context.settings, context
        parts = [*state.sample, *state.pending]
        self.summaries = state.members
        if not settings.sample_size:
            self.summaries = Summary.stack([state.members, state.leftovers.compressed])
            parts.append(state.leftovers.retained)
        sample = Sample.join([Sample.empty(state.n_features), *parts])
        self.sample = stand_in_for(sample, self.summaries) if state.seeded else sample
        total = state.total
        if settings.standardize and not keep_metric:
            for part in state.pending:
                total += part.as_summary().total()
            context.metric = standardising_metric(total)
        rows = state.rows_absorbed + state.pending_size
        self.state = replace(state, total=total, pending=(), rows_absorbed=rows)
        self.points = Points(context, self.sample.rows, self.sample.weights)
        self.prior = Prior(self.sample.weights.sum() / rows, tie_chances(self.sample.rows))

    def solve(self, k: int, effort: Effort) -> Solution:
        if not self.state.seeded:
            return solve(self.points, None, k, effort)
        centres, outside = self.state.members.mean, self.sample.groups == ISOLATED
        if not self.context.settings.sample_size or outside.mean() > 0.5:
            return solve(self.points, centres, k, effort)
        labels = self.sample.groups.copy()
        if outside.any():
            labels[outside] = self.context.neighbours(self.sample.rows[outside], centres, 1)[0][
                :, 0
            ]
        return solve(self.points, centres, k, effort, near=self.context.backend.upload(labels))

    def rebuild(self, groups: Summary, *, renumber: bool = True) -> State:
        """Sort the points into DS, fringes and isolated rows around the clusters `groups`."""
        placed = self._place(groups, "euclidean", np.zeros(self.sample.size, bool), renumber)
        # Thinned further than a finished model's sample, which serves reclustering and merging.
        return self._state_for(placed, self._add_up(placed), thin_above=1.25)

    def rebuild_by_rule(self, solution: Solution, effort: Effort) -> Regrouped:
        """The final regroup, under the rule that will label the rows."""
        settings, groups, strays = self.context.settings, solution.found.groups, solution.strays
        blends = settings.by_precision and settings.sample_size > 0
        if blends:
            groups = fit_mixture(solution.points, solution.found, self.prior, effort)
        shortlist = None
        if not (strays.any() or settings.by_precision):
            shortlist = self.points.shortlist(solution.found.labels, groups.mean)
        placed = self._place(groups, settings.assignment, strays, True, shortlist)
        sums, labels = self._add_up(placed), placed.labels
        state, whole = self._state_for(placed, sums, thin_above=2), sums.members + sums.lone
        far = self.sample.take(strays).as_summary().squares_about(whole.mean[labels[strays]])
        squares = whole.squares.sum(axis=0) + far.sum(axis=0)
        if blends:
            # Cutting overlapping clusters apart biases their moments; the mixture's are sound.
            whole = carry_over(placed.groups, sums.discard + sums.fringe + sums.lone, whole)
        outside = np.bincount(labels, self.sample.weights * placed.isolated, len(groups))
        return Regrouped(state, whole, state.members.n + outside, squares)

    def _place(
        self,
        groups: Summary,
        assignment: str,
        strays: np.ndarray,
        renumber: bool,
        shortlist: Shortlist | None = None,
    ) -> _Placed:
        context, points, settings = self.context, self.points, self.context.settings
        clusters = describe(groups, self.prior, spherical=settings.spherical)
        table = table_for(clusters, assignment, context.metric, settings.cutoff)
        found = points.assign(table, shortlist)
        marked, size = points.host(found.labels), settings.sample_size or len(points)
        labels, rejected = picks(marked), marked < 0
        cost = clipped_cost(context.backend, found, points.held_weights, size)
        chances = chances_of(self.sample, labels, points.host(found.distances), size, cost)
        isolated = ((rejected & (chances == 1)) | strays) & self.sample.exact
        if renumber:
            numbers = keep_numbers(self.sample.groups, labels, self.sample.weights, len(groups))
            labels, groups = numbers[labels], groups[np.argsort(numbers)]
        return _Placed(groups, labels, rejected, isolated, strays, chances, cost)

    def _add_up(self, placed: _Placed) -> _Sums:
        k, labels = len(placed.groups), placed.labels
        parts = np.where(
            placed.strays, -1, labels + k * np.where(placed.isolated, 2, placed.rejected)
        )
        sums = self.points.summarise(parts, np.tile(placed.groups.mean, (3, 1)))
        discard, fringe = sums[:k], sums[k : 2 * k]
        homes = np.where(placed.isolated | placed.strays, ISOLATED, labels)
        members = calibrate(self.points, self.sample, self.summaries, homes, discard + fringe)
        return _Sums(discard, fringe, sums[2 * k :], members)

    def _sets_for(self, placed: _Placed, sums: _Sums) -> tuple[Summary, Summary]:
        """DS and the fringes."""
        sample, (discard, fringe, _, members) = self.sample, sums
        if (thinned := placed.strays & ~placed.isolated).any():
            # Strays too many to keep singly are known only by a sample, which joins the fringes.
            discard, fringe = carry_over_both(discard, fringe, members)
            fringe += sample.take(thinned).as_summary().grouped(placed.labels[thinned], len(fringe))
            members = discard + fringe
        if abs(self.prior.row_weight - 1) < 1e-10 and (sample.weights[sample.exact] == 1).all():
            members, discard, fringe = in_whole_rows(members, discard, fringe)
        return carry_over_both(discard, fringe, members)

    def _state_for(self, placed: _Placed, sums: _Sums, thin_above: float) -> State:
        context, size, rows = (
            self.context,
            self.context.settings.sample_size,
            self.state.rows_absorbed,
        )
        homes = np.where(placed.isolated, ISOLATED, placed.labels).astype(np.int32)
        sample, pooled = (
            self.sample._replace(groups=homes),
            pooled_variance(sums.members + sums.lone),
        )
        isolated, none = sample.take(placed.isolated), Leftovers.empty(len(pooled))
        leftovers = add_isolated(context, none, isolated, self.prior, pooled)
        if size and sample.size > thin_above * size:
            sample = thin(sample, placed.chances, context.rng.random())
        discard, fringe = self._sets_for(placed, sums)
        return replace(
            self.state,
            discard=discard,
            fringe=fringe,
            leftovers=leftovers,
            basis=sums.members,
            ties=self.prior.ties,
            metric=context.metric,
            sample=(sample,) if size else (),
            basis_rows=rows,
            regroup_rows=rows,
            isolated_since=0,
            cost=placed.cost,
            evaluations=context.evaluations,
        ).recorded()


def thin_sample(context: Context, state: State) -> State:
    """Bring the sample back to its size, leaving clusters and summaries as they are."""
    sample, centres = Sample.join(state.sample), state.basis.mean
    labels = sample.groups.clip(0)
    own = Shortlist(
        context.backend.upload(labels), np.arange(len(centres), dtype=np.int32)[:, None]
    )
    points = Points(context, sample.rows, sample.weights)
    distances = points.host(points.assign(Table(centres, state.metric), own).distances)
    chances = chances_of(sample, labels, distances, context.settings.sample_size, state.cost)
    sample = thin(sample, chances, context.rng.random())
    return replace(state, sample=(sample,), evaluations=context.evaluations)
