"""Step 6: from a stream's state to a model."""

from dataclasses import dataclass, replace

import numpy as np

from bfr_gpu.algorithm.budget import Plan, final_effort
from bfr_gpu.algorithm.choose_k import Sweep, sweep
from bfr_gpu.algorithm.leftovers import claim
from bfr_gpu.algorithm.regroup import Pool, Regrouped
from bfr_gpu.algorithm.rules import Clusters, describe, table_for
from bfr_gpu.algorithm.settings import Context
from bfr_gpu.algorithm.solve import solve
from bfr_gpu.algorithm.state import State
from bfr_gpu.algorithm.stream import Stream
from bfr_gpu.algorithm.summary import Summary


@dataclass(frozen=True, eq=False)
class Model:
    """What predicting needs. Clusters that the data could not fill come last, with no weight."""

    clusters: Clusters
    metric: np.ndarray | None
    counts: np.ndarray
    inertia: float
    sweep: Sweep | None = None  # how k was chosen, if it was


def finish(stream: Stream, state: State, plan: Plan | None = None) -> tuple[State, Model]:
    """The model, and the state that matches it. With no sample, clusters move only by a `plan`."""
    settings, k = stream.settings, stream.settings.n_clusters
    regroup = plan is not None or settings.sample_size > 0
    state = state if regroup else stream.flush(state)
    context, table = state.context(stream.backend, settings), None
    if not regroup:
        return state, _model(context, _give_out_leftovers(context, state), k)
    pool = Pool(context, state)
    effort = (plan or final_effort)(state, settings, k)
    if settings.choose_k:
        table, centres = sweep(pool, k, effort)
        k = table.best
        solution = solve(pool.points, centres, k, effort._replace(attempts=0, restarts=0))
    else:
        solution = pool.solve(k, effort)
    regrouped = pool.rebuild_by_rule(solution, effort)
    return regrouped.state, replace(_model(context, regrouped, k), sweep=table)


def _give_out_leftovers(context: Context, state: State) -> Regrouped:
    settings, members = context.settings, state.members
    clusters = describe(members, state.prior, spherical=settings.spherical)
    table = table_for(clusters, settings.assignment, state.metric)
    whole = members + claim(context, state.leftovers.as_groups(), table)[0]
    return Regrouped(state, whole, whole.n, whole.squares.sum(axis=0))


def _model(context: Context, regrouped: Regrouped, k: int) -> Model:
    settings, (state, whole, counts, squares) = context.settings, regrouped
    groups = whole
    if settings.leftovers == "exclude":
        # The fringe still widens a cluster: without it, the test of step 2 would keep tightening.
        members, centres = state.members, state.discard.mean
        groups = Summary(members.n, centres, members.squares_about(centres))
    clusters = describe(groups, state.prior, spherical=settings.spherical)
    squares = squares + (whole.n[:, None] * (whole.mean - clusters.centres) ** 2).sum(axis=0)
    spare = np.zeros(k - len(counts))
    copies = np.concatenate([np.arange(len(counts)), spare.astype(int)])
    clusters = Clusters(
        np.append(clusters.weights, spare), clusters.centres[copies], clusters.variances[copies]
    )
    return Model(clusters, state.metric, np.append(counts, spare), float(context.cost(squares)))
