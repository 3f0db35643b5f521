"""One step of the pass: steps 2 to 5 for a run of rows."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from bfr_gpu import threads
from bfr_gpu.algorithm.leftovers import add_isolated
from bfr_gpu.algorithm.rules import pooled_variance
from bfr_gpu.algorithm.sample import ISOLATED, Sample, clipped_cost, rates
from bfr_gpu.algorithm.settings import Settings
from bfr_gpu.algorithm.state import State
from bfr_gpu.algorithm.summary import Summary
from bfr_gpu.backends.protocol import INVALID, Array, Backend, Draw, Lottery, Memo, Table, picks

LARGEST_VALUE = 1e150  # squares of larger ones leave float64's range
_SKIPPED = 1 << 20  # values of unusable rows that are copied at once

# Called with the row number and the values of a row that cannot be used; it may raise.
OnInvalid = Callable[[int, np.ndarray], None]


class Step(NamedTuple):
    rows: Array
    weights: np.ndarray | None  # on the host
    numbers: range | np.ndarray
    on_invalid: OnInvalid | None = None
    memo: Memo | None = None


class Rule(NamedTuple):
    table: Table
    prepared: Any


def unusable(rows: np.ndarray) -> np.ndarray:
    """A mask of the cells that are missing, infinite or too large."""
    return ~(np.abs(rows) < LARGEST_VALUE) if rows.dtype == np.float64 else ~np.isfinite(rows)


def unusable_rows(rows: np.ndarray) -> np.ndarray:
    """The positions of the rows that hold such a cell."""
    found = np.zeros(len(rows), bool)

    def search(piece: slice) -> None:
        if (cells := unusable(rows[piece])).any():
            found[piece] = cells.any(axis=1)

    if rows.dtype.kind == "f":
        threads.in_pieces(rows, search)
    return np.flatnonzero(found)


def skip(state: State, step: Step, positions: np.ndarray, rows: np.ndarray) -> State:
    """Count the step's unusable rows, which are at `positions`."""
    if step.on_invalid is not None:
        step.on_invalid(int(step.numbers[positions[0]]), rows[0])
    missing = state.missing + unusable(rows).sum(axis=0)
    return replace(state, missing=missing, rows_skipped=state.rows_skipped + len(rows))


def absorb(backend: Backend, settings: Settings, state: State, step: Step, rule: Rule) -> State:
    """Accepted rows go to DS, isolated ones on to CS and RS, and the rest to the fringes."""
    centres, size, prior = rule.table.centres, settings.sample_size, state.prior
    weights = None if step.weights is None else backend.upload(step.weights)
    found = backend.assign(
        step.rows, rule.prepared, weights, moments=True, distances=True, memo=step.memo
    )
    assert found.moments is not None
    bad = np.empty(0, np.int64)
    if found.n_invalid:
        bad = np.flatnonzero(backend.download(found.labels) == INVALID)
        for some in np.array_split(bad, min(len(bad), len(bad) * state.n_features // _SKIPPED + 1)):
            state = skip(state, step, some, backend.download(step.rows[backend.upload(some)]))

    cost, odds = 0.0, (0.0, np.zeros(len(centres)))
    if size:
        cost = clipped_cost(backend, found, weights, size, state.cost)
        odds = rates(size, cost, state.discard.n + state.fringe.n + found.weight)
    lottery = Lottery(*odds, state.seed, int(step.numbers[0]), isolate_all=not size)
    draw = backend.draw(step.rows, rule.prepared, weights, found, lottery)
    drawn, isolated = _as_sample(draw, step), (draw.chances == 1) & (draw.labels < 0)
    lone, fringe = drawn.take(isolated), state.fringe.plus_moments(draw.fringe, centres)

    total = state.total
    if settings.standardize:
        parts = [Summary.from_moments(moments, centres) for moments in (found.moments, draw.fringe)]
        total += Summary.stack([*parts, lone.as_summary()]).total()
    if size and lone.size and state.isolated_since > size // 4:
        # A regroup is overdue. Until the budget allows one, RS must not grow.
        fringe += lone.as_summary().grouped(lone.groups, len(centres))
        lone = Sample.empty(state.n_features)
    else:
        drawn.groups[isolated] = lone.groups[:] = ISOLATED
    state = replace(
        state,
        discard=state.discard.plus_moments(found.moments, centres),
        fringe=fringe,
        total=total,
        sample=(*state.sample, drawn) if size and drawn.size else state.sample,
        rows_absorbed=state.rows_absorbed + _count_usable(step, bad),
        isolated_since=state.isolated_since + lone.size,
        cost=cost,
        evaluations=state.evaluations + found.evaluations,
    )
    if not lone.size:
        return state
    context, pooled = state.context(backend, settings), pooled_variance(state.basis)
    leftovers = add_isolated(context, state.leftovers, lone, prior, pooled)
    return replace(state, leftovers=leftovers, evaluations=context.evaluations)


def _count_usable(step: Step, bad: np.ndarray) -> int:
    if step.weights is None:
        return len(step.rows) - len(bad)
    return int(np.count_nonzero(step.weights) - np.count_nonzero(step.weights[bad]))


def _as_sample(draw: Draw, step: Step) -> Sample:
    at = draw.positions
    return Sample(
        draw.rows,
        (1 if step.weights is None else step.weights[at]) / draw.chances,
        picks(draw.labels),
        draw.chances == 1,
        at + step.numbers.start if isinstance(step.numbers, range) else step.numbers[at],
    )
