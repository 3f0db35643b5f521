"""Replace the clusters by better ones found in the sample, and sort every row again."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bfr_gpu.algorithm.kmeans import Effort
from bfr_gpu.algorithm.leftovers import Leftovers, add_isolated
from bfr_gpu.algorithm.mixture import fit_mixture
from bfr_gpu.algorithm.points import Points
from bfr_gpu.algorithm.rebuild import calibrate, carry_over, in_whole_rows, keep_numbers
from bfr_gpu.algorithm.rules import Prior, describe, pooled_variance, table_for, tie_chances
from bfr_gpu.algorithm.sample import ISOLATED, Sample, chances_of, clipped_cost, stand_in_for, thin
from bfr_gpu.algorithm.settings import Context
from bfr_gpu.algorithm.solve import Solution, solve
from bfr_gpu.algorithm.state import State, standardising_metric
from bfr_gpu.algorithm.summary import Summary
from bfr_gpu.backends.protocol import Shortlist, Table


class Regrouped(NamedTuple):
    state: State
    clusters: Summary  # the best estimate of each cluster, without strays
    counts: np.ndarray  # the weight that each is given, strays too
    squares: np.ndarray  # (d,), of all rows about their clusters' means


class _Placed(NamedTuple):
    """Where each point belongs among new clusters."""

    labels: np.ndarray
    rejected: np.ndarray
    chances: np.ndarray
    cost: float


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
        centres, near = None, None
        if self.state.seeded:
            centres = self.summaries.mean[: len(self.state.discard)]
        outside = self.sample.groups == ISOLATED
        if effort.hurried and self.context.settings.sample_size and outside.mean() < 0.05:
            labels, rows = self.sample.groups.copy(), self.sample.rows[outside]
            if len(rows):
                labels[outside] = self.context.neighbours(rows, self.summaries.mean, 1)[0][:, 0]
            near = self.context.backend.upload(labels)
        return solve(self.points, self.sample.exact, centres, k, effort, near)

    def rebuild_by_rule(self, solution: Solution, effort: Effort) -> Regrouped:
        """The final regroup, under the rule that will label the rows."""
        settings, groups = self.context.settings, solution.found.groups
        if settings.by_precision and settings.sample_size:
            groups = fit_mixture(solution.points, solution.found, self.prior, effort)
        return self.rebuild(groups, solution.strays)

    def rebuild(
        self, groups: Summary, strays: np.ndarray | None = None, *, renumber: bool = True
    ) -> Regrouped:
        """Sort the points into DS, fringes and isolated rows around the clusters `groups`.

        `strays` is given in the final regroup only.
        """
        settings, sample, k, final = (
            self.context.settings,
            self.sample,
            len(groups),
            strays is not None,
        )
        strays = np.zeros(sample.size, bool) if strays is None else strays
        placed = self._place(groups, settings.assignment if final else "euclidean")
        labels = placed.labels
        if renumber:
            numbers = keep_numbers(sample.groups, labels, sample.weights, k)
            labels, groups = numbers[labels], groups[np.argsort(numbers)]
        isolated = (placed.rejected & sample.exact & (placed.chances == 1)) | strays
        homes = np.where(isolated, ISOLATED, labels).astype(np.int32)

        # Each cluster in three parts: accepted, fringe and isolated.
        parts = np.where(strays, -1, labels + k * np.where(isolated, 2, placed.rejected))
        sums = self.points.summarise(parts, np.tile(groups.mean, (3, 1)))
        discard, fringe, lone = sums[:k], sums[k : 2 * k], sums[2 * k :]
        estimated = discard + fringe
        members = calibrate(self.points, sample, self.summaries, homes, estimated)
        whole = members + lone
        far = sample.take(strays).as_summary().squares_about(whole.mean[labels[strays]])
        squares = whole.squares.sum(axis=0) + far.sum(axis=0)
        if final and settings.by_precision and settings.sample_size:
            # Cutting overlapping clusters apart biases their moments; the mixture's are sound.
            whole = carry_over(groups, estimated + lone, whole)
        if abs(self.prior.row_weight - 1) < 1e-10 and (sample.weights[sample.exact] == 1).all():
            members, discard, fringe = in_whole_rows(members, discard, fringe)
            estimated = discard + fringe

        state = replace(
            self._with_sample(sample._replace(groups=homes), placed, pooled_variance(whole), final),
            discard=carry_over(discard, estimated, members),
            fringe=carry_over(fringe, estimated, members),
            basis=members,
        )
        counts = members.n + np.bincount(labels[isolated], sample.weights[isolated], k)
        return Regrouped(state.recorded(), whole, counts, squares)

    def _place(self, groups: Summary, assignment: str) -> _Placed:
        context, points, settings = self.context, self.points, self.context.settings
        clusters = describe(groups, self.prior, spherical=settings.spherical)
        found = points.assign(table_for(clusters, assignment, context.metric, settings.cutoff))
        marked, size = points.host(found.labels), settings.sample_size or len(points)
        labels = np.where(marked < 0, -2 - marked, marked)
        cost = clipped_cost(context.backend, found, points.held_weights, size)
        chances = chances_of(self.sample, labels, points.host(found.distances), size, cost)
        return _Placed(labels, marked < 0, chances, cost)

    def _with_sample(
        self, sample: Sample, placed: _Placed, pooled: np.ndarray, final: bool
    ) -> State:
        """The state with this sample, thinned, and with its isolated rows as the leftovers."""
        context, size, rows = (
            self.context,
            self.context.settings.sample_size,
            self.state.rows_absorbed,
        )
        isolated = sample.take(sample.groups == ISOLATED)
        leftovers = add_isolated(
            context, Leftovers.empty(len(pooled)), isolated, self.prior, pooled
        )
        # A finished model keeps more rows, for reclustering and merging.
        if size and sample.size > (2 if final else 1.25) * size:
            sample = thin(sample, placed.chances, context.rng.random())
        return replace(
            self.state,
            leftovers=leftovers,
            ties=self.prior.ties,
            metric=context.metric,
            sample=(sample,) if size else (),
            basis_rows=rows,
            regroup_rows=rows,
            isolated_since=0,
            cost=placed.cost,
            evaluations=context.evaluations,
        )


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
