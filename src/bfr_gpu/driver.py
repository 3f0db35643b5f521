"""Runs the estimator's passes: from its parameters and a source to a fitted stream."""

import os
import warnings
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.validation import validate_data

from bfr_gpu import memory, parameters
from bfr_gpu.algorithm.budget import Plan
from bfr_gpu.algorithm.finish import Model, finish
from bfr_gpu.algorithm.state import State
from bfr_gpu.algorithm.stream import Stream
from bfr_gpu.attributes import FittedAttributes
from bfr_gpu.backends import get_backend
from bfr_gpu.backends.protocol import Array
from bfr_gpu.checks import check_enough_rows, doubts, refuse_read_once
from bfr_gpu.fitted import Fitted
from bfr_gpu.labelling import Labeller, Memos, Tables, Totals
from bfr_gpu.reading import KeepingReader, Reader, check_weights
from bfr_gpu.sources import Source, open_source

Path = str | os.PathLike[str]
_LAZY_LABEL_VALUES = 1 << 21  # a batch up to this size is kept, and labelled only if asked


class Driver(FittedAttributes):
    """The private half of `BFR`, whose constructor sets these parameters among others."""

    backend: str
    batch_size: int | None
    compute_labels: bool
    label_outliers: bool
    memory_limit: int | str
    nonfinite: str
    random_state: Any
    sample_size: int | str
    verbose: bool

    def _given(self) -> dict[str, Any]:
        """`get_params`, without its cost on every small call."""
        return {name: getattr(self, name) for name in parameters.NAMES}

    def _fit(
        self,
        X: Any,
        sample_weight: Any,
        *,
        labels: Path | None = None,
        return_labels: bool = False,
        checkpoint: Path | None = None,
        every: float = 0.0,
    ) -> Array:
        parameters.check_parameters(vars(self))
        if labels is not None:
            refuse_read_once(X, "Writing labels")
        source = open_source(X)
        if labels is not None:
            from bfr_gpu.outputs.labels import check_label_output

            check_label_output(labels, source.paths, source.keep)
        held = self._begin(source)
        keeps_labels, memos = self.compute_labels and source.in_memory, None
        twice = checkpoint is None and labels is None and (keeps_labels or return_labels)
        reader = self._reader(
            source, held, sample_weight, twice=twice, resumable=checkpoint is not None
        )
        if checkpoint is None:
            memos = _memos_for(reader) if twice else None
            held.state = _read(
                reader, self._stream(held), held.state, lambda state: None, memos=memos
            )
        else:
            from bfr_gpu.checkpoint import Checkpointer

            with Checkpointer(checkpoint, every, self._given(), held, reader) as saver:
                state = saver.resume()
                held.state = _read(
                    saver.reader, self._stream(held), state, saver.after_load, state.rows_read
                )
        self._conclude(held)
        if not (keeps_labels or return_labels or labels is not None):
            return None
        labeller = Labeller(reader, self._tables(), exact_inertia=True, memos=memos)
        result = None if labels is not None else labeller.labels()
        totals = labeller.totals if labels is None else write_labels_to(labeller, labels)
        state, model = self._result
        held.result = state, replace(model, counts=totals.counts, inertia=totals.inertia)
        if keeps_labels:
            held.labels = self._labeller(source).labels() if result is None else result
        return result

    def _continue(self, X: Any, sample_weight: Any) -> None:
        parameters.check_parameters(vars(self))
        source = self._open(X) if self.__sklearn_is_fitted__() else open_source(X)
        held = self._continued() if self.__sklearn_is_fitted__() else self._begin(source)
        reader, stream = self._reader(source, held, sample_weight), self._stream(held)

        def commit(state: State) -> None:
            cache = {"stream": held.cache["stream"]}
            self._fitted = Fitted(state, held.sample_size, held.fixed, held.columns, cache=cache)

        state = _read(reader, stream, held.state, commit)
        if state is not held.state or not self.__sklearn_is_fitted__():
            commit(stream.seed_early(state))
        if self.compute_labels and source.in_memory and source.n_rows:
            if source.on_device or source.n_rows * source.n_features > _LAZY_LABEL_VALUES:
                self._fitted.labels = (
                    self._labeller(source).labels() if self._fitted.can_finish else None
                )
            elif not reader.spherical and _ends_with(state, source.n_rows):
                self._fitted.unlabelled = state.pending[-1].rows
            else:
                loads = [np.array(load.rows) for load in source.loads(source.n_rows)]
                self._fitted.unlabelled = loads[0]

    def _begin(self, source: Source) -> Fitted:
        """An empty stream for these parameters and this source's columns."""
        needs = self._needs(self._given(), source.n_features)
        needs.fit_in(self._limit, source)
        if isinstance(self.random_state, np.random.Generator):
            key = self.random_state.bytes(8)
        elif isinstance(self.random_state, int | np.integer) and self.random_state >= 0:
            key = np.random.default_rng(self.random_state).bytes(8)
        else:
            key = check_random_state(self.random_state).bytes(8)
        state = State.start(int.from_bytes(key), source.n_features)
        fixed = {name: getattr(self, name) for name in parameters.FIXED}
        return Fitted(state, needs.sample_rows(self._limit), fixed, source.columns)

    def _needs(self, given: dict[str, Any], d: int) -> memory.Needs:
        k, spherical = parameters.stream_clusters(given), given["assignment"] == "cosine"
        backend = get_backend(self.backend)
        return memory.Needs(k, d, given["sample_size"], self.batch_size, backend, spherical)

    @property
    def _limit(self) -> int:
        return memory.parse_bytes(self.memory_limit)

    def _continued(self) -> Fitted:
        """The stream, checked to be one that can go on under the present parameters."""
        held = self._held
        if not held.has_rows:
            raise ValueError(
                "This model was saved without its retained rows and its sample, so it can only "
                "predict. Fit again, or use a copy that was saved with them."
            )
        for name, value in held.fixed.items():
            if getattr(self, name) != value:
                raise ValueError(
                    f"{name} was {value!r} when the stream began and is now "
                    f"{getattr(self, name)!r}. Set it back, or call fit to start again; "
                    "recluster changes the number of clusters."
                )
        return held

    def _conclude(self, held: Fitted, plan: Plan | None = None) -> None:
        """Finish the stream, and adopt it only if that succeeds."""
        held.result = self._finish(held, plan)
        held.state, held.labels, held.unlabelled = held.result[0], None, None
        self._fitted = held

    def _finish(self, held: Fitted | None = None, plan: Plan | None = None) -> tuple[State, Model]:
        held = held or self._held
        stream = self._stream(held)
        check_enough_rows(held, held.least_rows)
        state, model = finish(stream, held.state, plan)
        for doubt in doubts(model):
            warnings.warn(doubt, ConvergenceWarning, stacklevel=4)
        return state, model

    def _stream(self, held: Fitted) -> Stream:
        """Made anew only when a parameter has changed, since `partial_fit` may be called often."""
        given = self._given()
        made_for, stream = held.cache.get("stream", ({}, None))
        if stream is None or any(made_for.get(name) is not value for name, value in given.items()):
            parameters.check_parameters(given)
            d, in_force = held.state.n_features, given | held.fixed
            needs = self._needs(in_force, d)
            settings = parameters.settings_for(in_force, needs.backend, d, held.sample_size)
            stream = Stream(needs.backend, settings, needs.load_rows(self._limit))
            held.cache["stream"] = given, stream
        return stream

    def _open(self, X: Any) -> Source:
        """The input with the model's columns, matched by name where both have names."""
        source, names = open_source(X), self._held.columns
        if names is not None and source.columns is not None and source.columns != names:
            shared = tuple(name for name in source.columns if name in set(names))
            if type(X).__module__.startswith("pandas") and shared != names:
                # scikit-learn's rule for pandas; open_source(frame) matches by name instead.
                validate_data(self, X, reset=False, skip_check_array=True)
            source = source.select(names)
        if source.n_features != self.n_features_in_:
            raise ValueError(
                f"X has {source.n_features} features, but BFR is expecting {self.n_features_in_} "
                "features as input. Give the columns that the model was fitted on."
            )
        return source

    def _reader(
        self,
        source: Source,
        held: Fitted,
        sample_weight: Any,
        width: int | None = None,
        *,
        twice: bool = False,
        resumable: bool = False,
    ) -> Reader:
        """A pass that only applies the model gives `width`: 0, or its many results per row."""
        given = held.fixed | {"sample_size": held.sample_size if width is None else 0}
        needs, limit = self._needs(given, source.n_features)._replace(width=width or 0), self._limit
        # A checkpoint fixes the load size, so there it must not depend on the rows' layout.
        # With no sample, all of a load's rejected rows come to the host.
        fixed_loads = resumable or needs.spherical or (width is None and not held.sample_size)
        if source.in_place and needs.backend.name == "cupy" and not fixed_loads:
            needs = needs._replace(in_place=True)
        source = needs.fit_in(limit, source)
        weights = check_weights(sample_weight, source.n_rows)
        options = (needs.spherical, self.nonfinite == "skip", bool(self.verbose))
        reader = Reader(source, needs.backend, needs.load_rows(limit), *options, weights)
        if twice and not source.on_device and (spare := needs.backend.spare_bytes()):
            return KeepingReader(
                **vars(reader), room=min(spare, limit) - needs.total(limit, source)
            )
        return reader

    def _tables(self, rule: str | None = None) -> Tables:
        held, model = self._held, self._result[1]
        stream = self._stream(held)
        rule = rule or stream.settings.assignment
        cutoff = stream.settings.cutoff if self.label_outliers else np.inf
        key = f"{rule} {cutoff} {stream.backend.name}"
        if key not in held.cache:
            held.cache[key] = Tables(model, stream.backend, rule, cutoff)
        return held.cache[key]

    def _labeller(
        self, X: Any, sample_weight: Any = None, *, rule: str | None = None, wide: bool = False
    ) -> Labeller:
        tables = self._tables(rule)
        width = len(tables.model.counts) if wide else 0
        return Labeller(self._reader(self._open(X), self._held, sample_weight, width), tables)


def _ends_with(state: State, n_rows: int) -> bool:
    """Whether the last pending part is a copy of exactly the last `n_rows` rows read."""
    numbers = state.pending[-1].numbers if state.pending else np.empty(0)
    return len(numbers) == n_rows and numbers[0] == state.rows_read - n_rows


def _memos_for(reader: Reader) -> Memos | None:
    """Only for rows in the host's memory: a file may change between passes."""
    source = reader.source
    return (
        Memos(source.n_rows)
        if source.in_memory and source.n_rows and not source.on_device
        else None
    )


def _read(
    reader: Reader,
    stream: Stream,
    state: State,
    after_load: Callable[[State], None],
    start: int = 0,
    memos: Memos | None = None,
) -> State:
    """Feed the source's rows from `start` on to the stream."""
    offset = state.rows_read - start
    with closing(reader.batches("Clustering", start)) as batches:
        for batch in batches:
            state = stream.feed(
                state,
                batch.rows,
                batch.weights,
                lambda row, values: reader.on_invalid(row - offset, values),
                memos.start if memos else None,
            )
            after_load(state)
    return state


def write_labels_to(labeller: Labeller, path: Path) -> Totals:
    from bfr_gpu.outputs.labels import open_label_writer

    with open_label_writer(path, labeller.reader.source.paths) as writer:
        for load in labeller.each_load():
            writer.write(load.kept, load.labels, load.outlier_scores)
    return labeller.totals
