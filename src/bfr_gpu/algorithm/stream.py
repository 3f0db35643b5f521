"""The pass over the rows: cutting loads into steps, seeding, and deciding when to regroup."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from bfr_gpu.algorithm import budget
from bfr_gpu.algorithm.absorb import OnInvalid, Rule, Step, absorb, skip, unusable_rows
from bfr_gpu.algorithm.leftovers import claim
from bfr_gpu.algorithm.points import Points
from bfr_gpu.algorithm.regroup import Pool, thin_sample
from bfr_gpu.algorithm.rules import Prior, describe, table_for, tie_chances
from bfr_gpu.algorithm.sample import Sample
from bfr_gpu.algorithm.seeding import seed_without_singletons
from bfr_gpu.algorithm.settings import Settings
from bfr_gpu.algorithm.solve import rough_size, rough_subsample, solve
from bfr_gpu.algorithm.state import State, standardising_metric
from bfr_gpu.algorithm.summary import Summary
from bfr_gpu.backends.protocol import Array, Backend, Memo

_GROWTH = 3  # a step is at most this many times the rows before it
_REFRESH = 1.5  # the table is made anew when the stream has grown by this factor
_SURPRISE = 3.0  # a step whose rows cost this many times the usual has found something new
_WORTH_MOVING = 0.8  # a subsample flatters centres fitted to it, so they must win by this much
_LENIENCE = 4  # on the first step's cutoff, as seeding knows the variances only roughly


class Stream:
    """Takes a state from one load to the next."""

    def __init__(self, backend: Backend, settings: Settings, batch_size: int) -> None:
        self.backend, self.settings, self.batch_size = backend, settings, batch_size
        self._latest: tuple[Summary, Rule] | None = None

    def feed(
        self,
        state: State,
        rows: Array,
        weights: np.ndarray | None,
        on_invalid: OnInvalid,
        memo_for: Callable[[range], Memo | None] | None = None,
    ) -> State:
        """Take in a load, in steps that start small while the clusters are still uncertain."""
        first = state.rows_read
        while (done := state.rows_read - first) < len(rows):
            size, least = len(rows) - done, self._least_step(state)
            waits = size < least or not state.seeded
            if not state.seeded:
                size = min(size, max(least - state.pending_size, 1))
            elif self.settings.sample_size:
                size = min(size, max(_GROWTH * state.rows_absorbed, least))
            part, numbers = slice(done, done + size), range(first + done, first + done + size)
            step = Step(rows[part], None if weights is None else weights[part], numbers, on_invalid)
            if waits:
                state = self._hold(replace(state, rows_read=numbers.stop), step)
                state = self.flush(state) if state.pending_size >= least else state
            else:
                step = step._replace(memo=memo_for(numbers) if memo_for else None)
                state = self._step(replace(self.flush(state), rows_read=numbers.stop), step)
        return state if self.settings.sample_size else self.seed_early(state)

    def seed_early(self, state: State) -> State:
        """Seed from what there is, so that clusters have numbers to keep."""
        enough = self.settings.init_oversampling * self.settings.n_clusters
        if not self.settings.sample_size:  # these seeds are for good
            enough = max(enough, min(self.batch_size, 256))
        return state if state.seeded or state.pending_size < enough else self.flush(state)

    def flush(self, state: State) -> State:
        """Take a step with the pending rows."""
        if not state.pending:
            return state
        held, state = Sample.join(state.pending), replace(state, pending=())
        step = Step(self.backend.upload(held.rows), held.weights, held.numbers)
        return self._step(state, step) if state.seeded else self._seed(state, held, step)

    def _least_step(self, state: State) -> int:
        """Fewer rows than this wait for more."""
        settings = self.settings
        if not state.seeded:
            return settings.sample_size or max(64 * settings.n_clusters, 8192)
        if not settings.sample_size:
            return min(self.batch_size, 256)
        return min(self.batch_size, 8192, max(state.rows_absorbed // 2, 1))

    def _hold(self, state: State, step: Step) -> State:
        rows = self.backend.download(step.rows, np.empty(step.rows.shape, step.rows.dtype))
        weights = np.ones(len(rows)) if step.weights is None else step.weights.copy()
        usable = weights > 0
        if len(bad := unusable_rows(rows)):
            state, usable[bad] = skip(state, step, bad, rows[bad]), False
        numbers = np.arange(len(rows)) + step.numbers[0]
        held = Sample.of_rows(rows, weights, numbers).take(usable)
        return replace(state, pending=(*state.pending, held)) if held.size else state

    def _seed(self, state: State, held: Sample, step: Step) -> State:
        """Step 1."""
        settings, k, total = self.settings, self.settings.n_clusters, state.total
        if settings.standardize:
            total = held.as_summary().total()
            state = replace(state, metric=standardising_metric(total))
        context = state.context(self.backend, settings)
        effort = budget.stream_effort(state, settings)._replace(attempts=0)
        points = Points(context, held.rows, held.weights)
        if settings.sample_size:
            found = solve(rough_subsample(points, k), None, k, effort).found
        else:
            found, alone = seed_without_singletons(points, k, effort)
        basis = found.groups[found.groups.n > 0]
        empty = Summary.empty(basis.mean)
        state = replace(
            state, discard=empty, fringe=empty, basis=basis, ties=tie_chances(held.rows)
        )
        state = replace(state, regroup_rows=held.size, evaluations=context.evaluations)
        if not settings.sample_size:
            leftovers = state.leftovers._replace(retained=held.take(alone))
            return (
                replace(
                    state, discard=basis, leftovers=leftovers, total=total, rows_absorbed=held.size
                )
                .refreshed()
                .recorded()
            )
        prior = state.prior._replace(row_weight=float(held.weights.mean()))
        clusters = describe(basis, prior, spherical=settings.spherical)
        table = table_for(clusters, "euclidean", state.metric, _LENIENCE * settings.cutoff)
        state = absorb(
            self.backend, settings, state, step, Rule(table, self.backend.prepare(table))
        )
        return replace(state.refreshed(), isolated_since=0).recorded()

    def _rule(self, state: State) -> Rule:
        """With a sample, rows stream by distance alone: `assignment` has its say at the finish."""
        latest, settings = self._latest, self.settings
        if latest is None or latest[0] is not state.basis:
            prior = state.prior
            if settings.sample_size:  # from the basis alone, so that a resumed run agrees
                prior = Prior(state.basis.n.sum() / state.basis_rows, state.ties)
            clusters = describe(state.basis, prior, spherical=settings.spherical)
            assignment = "euclidean" if settings.sample_size else settings.assignment
            table = table_for(clusters, assignment, state.metric, settings.cutoff)
            self._latest = latest = state.basis, Rule(table, self.backend.prepare(table))
        return latest[1]

    def _step(self, before: State, step: Step) -> State:
        settings = self.settings
        state = absorb(self.backend, settings, before, step, self._rule(before))
        if not settings.sample_size:
            return self._claim_groups(state).recorded()
        full = state.sample_size > 2 * settings.sample_size
        wanted = self._has_changed(before, state) or (full and budget.may_look(state, settings))
        after_a_scan = state.evaluations + settings.n_clusters * state.sample_size
        if wanted and budget.stream_effort(state, settings).allows(after_a_scan):
            return self._regroup(before, state, step)
        if state.rows_absorbed >= _REFRESH * state.basis_rows:
            state = state.refreshed()
        if full:
            state = thin_sample(state.context(self.backend, settings), state)
        return state.recorded()

    def _claim_groups(self, state: State) -> State:
        """The rest of step 5: CS groups that a cluster now accepts join it."""
        if self.settings.standardize:
            state = replace(state, metric=standardising_metric(state.total))
        state = state.refreshed()
        context = state.context(self.backend, self.settings)
        joined, others = claim(context, state.leftovers.compressed, self._rule(state).table)
        return replace(
            state,
            discard=state.discard + joined,
            leftovers=state.leftovers._replace(compressed=others),
            evaluations=context.evaluations,
        ).refreshed()

    def _has_changed(self, before: State, state: State) -> bool:
        """Whether the clusters may no longer suit the rows."""
        size = self.settings.sample_size
        rescaled = state.metric is not None and bool(
            np.abs(np.log(standardising_metric(state.total) / state.metric)).max() > np.log(4)
        )
        young = (
            state.regroup_rows < rough_size(self.settings.n_clusters)
            and state.rows_absorbed >= 4 * state.regroup_rows
        )
        crowded = state.isolated_since > size // 8
        return rescaled or young or crowded or self._surprised(before, state)

    def _surprised(self, before: State, state: State) -> bool:
        if before.rows_absorbed < self.settings.sample_size:
            return False  # every row is in the sample, and the clipped cost means little
        added = (state.cost - before.cost) / (state.weight - before.weight or np.inf)
        return added > _SURPRISE * before.cost / before.weight

    def _regroup(self, before: State, state: State, step: Step) -> State:
        settings, k = self.settings, self.settings.n_clusters
        context, effort = (
            state.context(self.backend, settings),
            budget.stream_effort(state, settings),
        )
        pool, groups = Pool(context, state), state.members[state.members.n > 0]
        few = rough_subsample(pool.points, k)
        old = few.partition(groups.mean)
        to_beat = _WORTH_MOVING * (old.cost + old.gain)
        useless = to_beat if len(groups) == k else np.inf
        found = solve(few, old.centres, k, effort._replace(useless_cost=useless)).found
        moves = found.cost < to_beat or len(found.groups) > len(groups)
        after = pool.rebuild(found.groups if moves else groups)
        affordable = effort.allows(after.evaluations + k * (len(step.rows) + before.sample_size))
        if not (moves and affordable and self._surprised(before, state)):
            return after
        # The step blurred new clusters into old summaries. Taking it again keeps them exact.
        earlier = Pool(context, before, keep_metric=True).rebuild(after.basis, renumber=False)
        state = absorb(self.backend, settings, earlier, step, self._rule(after)).refreshed()
        return replace(
            state, regroup_rows=state.rows_absorbed, isolated_since=0, history=before.history
        ).recorded()
