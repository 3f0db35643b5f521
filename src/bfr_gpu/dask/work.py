"""What runs on a worker: the single-machine estimator, a partition at a time."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
from dask.sizeof import sizeof

from bfr_gpu.algorithm.budget import final_effort, stream_effort
from bfr_gpu.algorithm.finish import Model, finish
from bfr_gpu.algorithm.regroup import Pool
from bfr_gpu.algorithm.state import State, combine
from bfr_gpu.checks import check_enough_rows
from bfr_gpu.estimator import BFR
from bfr_gpu.fitted import Fitted
from bfr_gpu.sources import Source, open_source

# Gives a partition's place for messages (None if its own name it), its rows and its weights.
Load = Callable[[], tuple[str | None, Any, Any]]


@sizeof.register(State)
def _state_bytes(state: State) -> int:
    """Dask places and spills results by their size, and would take a state for a few bytes."""
    rows = (*state.sample, *state.pending, state.leftovers.retained)
    summaries = (state.discard, state.fringe, state.basis, state.leftovers.compressed)
    in_rows = sum(array.nbytes for part in rows for array in part)
    return in_rows + sum(2 * summary.mean.nbytes for summary in summaries)


@dataclass(frozen=True)
class Job:
    params: dict[str, Any]
    start: Fitted  # an empty stream, with the columns and the seed

    def read(self, number: int, loads: Sequence[Load]) -> State:
        """One stream through consecutive partitions, of which one at a time is in memory."""
        entropy = np.random.SeedSequence([self.start.state.seed, number])
        model = self._model(replace(self.start.state, seed=int(entropy.generate_state(1, "u8")[0])))
        for load in loads:
            _add(model, *load())
        return model._held.state

    def read_one(self, number: int, place: str | None, rows: Any, weights: Any) -> State:
        return self.read(number, [lambda: (place, rows, weights)])

    def merge(self, *states: State) -> State:
        """Neighbouring streams as one that is no larger than a single stream."""
        state = reduce(combine, states)
        if not state.seeded and state.pending_size <= self.start.sample_size:
            return state
        if not replace(self.start, state=state).can_finish:
            return state
        model = self._model(state)
        stream = model._stream(model._held)
        pool = Pool(state.context(stream.backend, stream.settings), state)
        found = pool.solve(stream.settings.n_clusters, stream_effort(state, stream.settings)).found
        return pool.rebuild(found.groups)

    def conclude(self, *states: State) -> tuple[State, Model]:
        state = reduce(combine, states)
        model = self._model(state)
        check_enough_rows(model._held, model._held.least_rows)
        return finish(model._stream(model._held), state, final_effort if len(states) > 1 else None)

    def _model(self, state: State) -> BFR:
        model = BFR(**self.params)
        model._fitted = replace(self.start, state=state, cache={})
        return model


def apply(method: str, empty: Any, model: BFR, place: str | None, rows: Any, *more: Any) -> Any:
    """One partition's result of a method, which is `empty` if it has no rows."""
    with _located(place):
        source = _open(model, rows)
        return empty if source is None else getattr(model, method)(source, *more)


def _add(model: BFR, place: str | None, rows: Any, weights: Any) -> None:
    with _located(place):
        if (source := _open(model, rows)) is not None:
            model.partial_fit(source, sample_weight=weights)


def _open(model: BFR, rows: Any) -> Source | None:
    if isinstance(rows, Source):
        return rows
    if rows.shape[0] == 0:
        return None
    return open_source(rows, model._held.columns if hasattr(rows, "columns") else None)


@contextmanager
def _located(place: str | None) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        if place is None:
            raise
        raise ValueError(f"In {place}: {error}") from error
