"""The BFR estimator: parameters, validation and scikit-learn's conventions."""

import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy.sparse import issparse
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    TransformerMixin,
    clone,
)
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.validation import validate_data

from bfr_gpu import memory, parameters
from bfr_gpu.algorithm.budget import final_effort
from bfr_gpu.algorithm.choose_k import Sweep, sweep
from bfr_gpu.algorithm.finish import Model, finish
from bfr_gpu.algorithm.regroup import Pool
from bfr_gpu.algorithm.state import State, combine
from bfr_gpu.algorithm.stream import Stream
from bfr_gpu.attributes import FittedAttributes
from bfr_gpu.backends import get_backend
from bfr_gpu.backends.protocol import Array
from bfr_gpu.fitted import Fitted
from bfr_gpu.labelling import Labelled, Labeller, Tables, Totals
from bfr_gpu.reading import Reader, check_weights
from bfr_gpu.sources import Source, is_read_once, open_source

if TYPE_CHECKING:
    import pyarrow as pa

    from bfr_gpu.insights.profile import Profile

Path = str | os.PathLike[str]
_LAZY_LABEL_VALUES = 1 << 21  # a batch up to this size is kept, and labelled only if asked


class BFR(
    FittedAttributes, ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator
):
    """Cluster rows in one pass, with the algorithm of Bradley, Fayyad and Reina.

    `X` is anything that `open_source` takes: an array on the host or the device, a data frame,
    a path, a glob or folder of shards, or an iterator of arrays.

    Parameters
    ----------
    n_clusters : int or "auto"
    max_clusters : int
        The largest number that "auto" tries.
    assignment : "likelihood", "mahalanobis", "euclidean" or "cosine"
        How a row picks its cluster. "euclidean" is k-means.
    confidence : float
        The share of a Gaussian cluster that counts as close enough to it.
    threshold : float or None
        If set, close enough means a Mahalanobis distance below `threshold * sqrt(d)` instead.
    init : "overcluster", "k-means++", "farthest", "random" or an array of centres
    init_oversampling : int
        How many times k centres "overcluster" starts with.
    rs_fraction : float
        RS is reclustered with this many centres per row.
    rs_clusterer : scikit-learn clusterer or None
        Reclusters RS in place of k-means.
    max_retained : int or "auto"
        RS is reclustered when it passes this many rows; 0 means after every load.
    cs_merge_variance : float
        Two CS groups merge if their joint variance is below this times the pooled DS variance.
    sample_size : int or "auto"
        Rows kept for regrouping, between this and twice this. 0 gives the textbook algorithm.
    leftovers : "assign" or "exclude"
        Whether CS and RS move the centres.
    label_outliers : bool
        Label -1 the rows that are not close enough to their cluster.
    standardize : bool
        Cluster in columns of unit variance. Results stay in the user's units.
    nonfinite : "raise" or "skip"
        Skipped rows, those with NaN, null or infinity, are counted and labelled -1.
    memory_limit : str or int
        Working memory, on the host and on the device.
    batch_size : int or None
        Rows per load; by default it follows from the shape and `memory_limit`.
    backend : "auto", "cupy", "numba" or "numpy"
        "auto" takes the first that works; a named one never falls back.
    kmeans_backend : "auto", "cuml" or "builtin"
        What runs the k-means of seeding and of reclustering RS.
    compute_labels : bool
        Set `labels_` when the input is in memory, which takes a second pass.
    random_state : int, RandomState, Generator or None
    verbose : bool
        Show progress bars.
    """

    def __init__(
        self,
        n_clusters: int | str = 8,
        *,
        max_clusters: int = 64,
        assignment: str = "likelihood",
        confidence: float = 0.99,
        threshold: float | None = None,
        init: Any = "overcluster",
        init_oversampling: int = 4,
        rs_fraction: float = 0.7,
        rs_clusterer: Any = None,
        max_retained: int | str = "auto",
        cs_merge_variance: float = 1.0,
        sample_size: int | str = "auto",
        leftovers: str = "assign",
        label_outliers: bool = False,
        standardize: bool = False,
        nonfinite: str = "raise",
        memory_limit: int | str = "1GiB",
        batch_size: int | None = None,
        backend: str = "auto",
        kmeans_backend: str = "auto",
        compute_labels: bool = True,
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self.n_clusters = n_clusters
        self.max_clusters = max_clusters
        self.assignment = assignment
        self.confidence = confidence
        self.threshold = threshold
        self.init = init
        self.init_oversampling = init_oversampling
        self.rs_fraction = rs_fraction
        self.rs_clusterer = rs_clusterer
        self.max_retained = max_retained
        self.cs_merge_variance = cs_merge_variance
        self.sample_size = sample_size
        self.leftovers = leftovers
        self.label_outliers = label_outliers
        self.standardize = standardize
        self.nonfinite = nonfinite
        self.memory_limit = memory_limit
        self.batch_size = batch_size
        self.backend = backend
        self.kmeans_backend = kmeans_backend
        self.compute_labels = compute_labels
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        labels: Path | None = None,
        checkpoint: Path | None = None,
        checkpoint_every: float = 60.0,
    ) -> Self:
        """Read the rows once, starting afresh. If that fails, the estimator is as it was.

        `labels` names a Parquet, CSV or .npy file to which a second pass writes each row's cluster.
        `checkpoint` names a file that is saved every `checkpoint_every` seconds (0: every load),
        and from which the same call resumes.
        """
        self._fit(X, sample_weight, labels=labels, checkpoint=checkpoint, every=checkpoint_every)
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Fit, then label the same rows with the final model."""
        _refuse_read_once(X, "fit_predict")
        return self._fit(X, sample_weight, return_labels=True)

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        _refuse_read_once(X, "fit_transform")
        return self.fit(X, sample_weight=sample_weight).transform(X)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Continue the stream. If a load fails, the estimator is as it was before that load."""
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
                enough = state.rows_absorbed + state.pending_size >= self._least_rows(held)
                self._fitted.labels = self.predict(source) if enough else None
            else:
                loads = [np.array(load.rows) for load in source.loads(source.n_rows)]
                self._fitted.unlabelled = loads[0]
        return self

    def predict(self, X: Any) -> Array:
        """Each row's cluster under `assignment`, as int32."""
        return self._labeller(X).labels()

    def transform(self, X: Any) -> Array:
        """Euclidean distances in the clustered space, rows by clusters."""
        return self._labeller(X, wide=True).distances("euclidean")

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the weighted sum of squared Euclidean distances to the nearest centres."""
        return -self._labeller(X, sample_weight, rule="euclidean").add_up().inertia

    def mahalanobis_distances(self, X: Any) -> Array:
        """Rows by clusters, not squared."""
        return self._labeller(X, wide=True).distances("mahalanobis")

    def predict_proba(self, X: Any) -> Array:
        """Rows by clusters: the probability of each under the Gaussians and their weights."""
        if issparse(X):
            # scikit-learn takes an estimator that answers this call for a classifier.
            raise TypeError("predict_proba takes a sparse matrix only as open_source(matrix).")
        return self._labeller(X, wide=True).probabilities()

    def outlier_score(self, X: Any) -> Array:
        """Each row's Mahalanobis distance to its own cluster."""
        return self._labeller(X).outlier_scores()

    def iter_labels(self, X: Any) -> Iterator[Labelled]:
        """Labels, outlier scores and kept columns, a load at a time."""
        return self._labeller(X).each_load()

    def write_labels(self, X: Any, path: Path) -> Totals:
        """Stream labels to a Parquet, CSV or .npy file, one row for each input row."""
        return _write_labels(self._labeller(X), path)

    def profile(self) -> "Profile":
        """Each cluster's size, mean and spread, and the columns that most set it apart."""
        from bfr_gpu.insights.profile import profile

        return profile(self)

    def outliers(self, X: Any, n: int = 100) -> "pa.Table":
        """The `n` rows of highest outlier score, each with the column most to blame."""
        from bfr_gpu.insights.outliers import strangest

        return strangest(self._labeller(X), self._held.columns, n)

    def save(self, path: Path, *, keep_rows: bool = True) -> None:
        """Write one .npz file. Without `keep_rows` it holds none of the data, and only predicts."""
        from bfr_gpu.storage import save_model

        held = self._held
        if held.state.rows_absorbed + held.state.pending_size >= self._least_rows(held):
            held.result = self._result
        save_model(path, self.get_params(deep=False), held, keep_rows=keep_rows)

    @classmethod
    def load(cls, path: Path) -> Self:
        """Open a saved model, on whichever back end works here if its own does not."""
        from bfr_gpu.storage import load_model

        given, held = load_model(path)
        model = cls(**given)
        model._fitted = held
        return model

    def merge(self, other: "BFR") -> Self:
        """A new model of this one's rows followed by the other's. Reads no data."""
        if not isinstance(other, BFR):
            raise TypeError(f"Only another BFR can be merged, not {type(other).__name__}.")
        mine, theirs = self._continued(), other._continued()
        _check_mergeable(mine, theirs)
        merged, state = clone(self), combine(mine.state, theirs.state)
        merged._fitted = Fitted(state, mine.sample_size, mine.fixed, mine.columns)
        if state.seeded or state.pending_size >= self._least_rows(mine):
            merged._conclude(merged._fitted, regroup=True)
        return merged

    def recluster(self, n_clusters: int | str) -> Self:
        """A new model of the same rows with another number of clusters. Reads no data."""
        held, changed = self._continued(), clone(self).set_params(n_clusters=n_clusters)
        changed.init = changed.init if isinstance(changed.init, str) else "overcluster"
        parameters.check_parameters(vars(changed))
        fixed = {name: getattr(changed, name) for name in parameters.FIXED}
        size = max(held.sample_size, changed._sample_size(held.state.n_features))
        changed._conclude(replace(held, sample_size=size, fixed=fixed, cache={}), True)
        return changed

    def sweep(self, max_clusters: int | None = None) -> Sweep:
        """The estimated error and the criterion for each k up to `max_clusters`. Reads no data."""
        held, most = self._continued(), self.max_clusters if max_clusters is None else max_clusters
        parameters.check_parameters({**vars(self), "max_clusters": most})
        stream = self._stream(held)
        _check_enough_rows(held, 1)
        pool = Pool(held.state.context(stream.backend, stream.settings), held.state)
        return sweep(pool, most, final_effort(held.state, stream.settings, most))[0]

    @property
    def labels_(self) -> Array:
        """The labels of the rows last given, if they were in memory."""
        held = self._held
        if held.unlabelled is not None:
            held.labels, held.unlabelled = self.predict(held.unlabelled), None
        if held.labels is None:
            raise AttributeError(
                "labels_ is set only for in-memory input with compute_labels=True. "
                "Call predict or write_labels on the data instead."
            )
        return held.labels

    @property
    def backend_(self) -> str:
        return self._stream(self._held).backend.name

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self.nonfinite == "skip"
        return tags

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
            _refuse_read_once(X, "Writing labels")
        source = open_source(X)
        if labels is not None:
            from bfr_gpu.outputs.labels import check_label_output

            check_label_output(labels, source.paths, source.keep)
        held = self._begin(source)
        reader = self._reader(source, held, sample_weight)
        if checkpoint is None:
            held.state = _read(reader, self._stream(held), held.state, lambda state: None)
        else:
            from bfr_gpu.checkpoint import Checkpointer

            with Checkpointer(
                checkpoint, every, self.get_params(deep=False), held, reader
            ) as saver:
                state = saver.resume()
                held.state = _read(
                    reader, self._stream(held), state, saver.after_load, state.rows_read
                )
        self._conclude(held)
        keeps_labels = self.compute_labels and source.in_memory
        if not (keeps_labels or return_labels or labels is not None):
            return None
        labeller = Labeller(reader, self._tables(), exact_inertia=True)
        result = None if labels is not None else labeller.labels()
        totals = labeller.totals if labels is None else _write_labels(labeller, labels)
        state, model = self._result
        held.result = state, replace(model, counts=totals.counts, inertia=totals.inertia)
        if keeps_labels:
            held.labels = self.predict(source) if result is None else result
        return result

    def _begin(self, source: Source) -> Fitted:
        """An empty stream for these parameters and this source's columns."""
        if isinstance(self.random_state, np.random.Generator):
            key = self.random_state.bytes(8)
        elif isinstance(self.random_state, int | np.integer) and self.random_state >= 0:
            key = np.random.default_rng(self.random_state).bytes(8)
        else:
            key = check_random_state(self.random_state).bytes(8)
        state = State.start(int.from_bytes(key), source.n_features)
        fixed = {name: getattr(self, name) for name in parameters.FIXED}
        return Fitted(state, self._sample_size(source.n_features), fixed, source.columns)

    def _sample_size(self, d: int) -> int:
        limit, k = memory.parse_bytes(self.memory_limit), parameters.stream_clusters(vars(self))
        return memory.plan_sample(limit, k, d, self.sample_size)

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

    def _conclude(self, held: Fitted, regroup: bool = False) -> None:
        """Finish the stream, and adopt it only if that succeeds."""
        held.result = self._finish(held, regroup)
        held.state, held.labels, held.unlabelled = held.result[0], None, None
        self._fitted = held

    def _finish(self, held: Fitted | None = None, regroup: bool = False) -> tuple[State, Model]:
        held = held or self._held
        stream = self._stream(held)
        _check_enough_rows(held, self._least_rows(held))
        state, model = finish(stream, held.state, regroup=regroup)
        for doubt in _doubts(model):
            warnings.warn(doubt, ConvergenceWarning, stacklevel=4)
        return state, model

    @staticmethod
    def _least_rows(held: Fitted) -> int:
        return 1 if held.fixed["n_clusters"] == "auto" else int(held.fixed["n_clusters"])

    def _stream(self, held: Fitted) -> Stream:
        """Made anew only when a parameter has changed, since `partial_fit` may be called often."""
        given = {name: value for name, value in vars(self).items() if name != "_fitted"}
        made_for, stream = held.cache.get("stream", ({}, None))
        if stream is None or any(made_for.get(name) is not value for name, value in given.items()):
            parameters.check_parameters(given)
            backend, d = get_backend(self.backend), held.state.n_features
            settings = parameters.settings_for(given | held.fixed, backend, d, held.sample_size)
            limit = memory.parse_bytes(self.memory_limit)
            stream = Stream(
                backend, settings, memory.plan_load(limit, d, self.batch_size, backend.load_bytes)
            )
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

    def _reader(self, source: Source, held: Fitted, sample_weight: Any, width: int = 0) -> Reader:
        """`width` is the number of results per row, when there are many."""
        stream, d = self._stream(held), source.n_features
        limit, k = memory.parse_bytes(self.memory_limit), stream.settings.n_clusters
        size = stream.batch_size
        if width:
            size = min(size, memory.plan_load(limit, d + width, None, stream.backend.load_bytes))
        rows = size if source.n_rows is None else min(size, source.n_rows)
        memory.check_fits(limit, k, d, held.sample_size, rows, source.reader_bytes(size))
        weights = check_weights(sample_weight, source.n_rows)
        skip, spherical = self.nonfinite == "skip", stream.settings.spherical
        return Reader(source, stream.backend, size, spherical, skip, bool(self.verbose), weights)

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


def _read(
    reader: Reader,
    stream: Stream,
    state: State,
    after_load: Callable[[State], None],
    start: int = 0,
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
            )
            after_load(state)
    return state


def _write_labels(labeller: Labeller, path: Path) -> Totals:
    from bfr_gpu.outputs.labels import open_label_writer

    with open_label_writer(path, labeller.reader.source.paths) as writer:
        for load in labeller.each_load():
            writer.write(load.kept, load.labels, load.outlier_scores)
    return labeller.totals


def _refuse_read_once(X: Any, action: str) -> None:
    if is_read_once(X):
        raise ValueError(
            f"{action} reads the rows twice, but this input can be read only once. Call fit, and "
            "then predict on a second iterator; or save the rows to a file first."
        )


def _check_enough_rows(held: Fitted, k: int) -> None:
    state = held.state
    usable = state.rows_absorbed + state.pending_size
    if usable >= k:
        return
    message = f"n_samples={usable} should be >= n_clusters={k}."
    if state.rows_skipped:
        names = held.columns or [f"column {i}" for i in range(state.n_features)]
        worst = [names[i] for i in np.argsort(-state.missing)[:5] if state.missing[i]]
        message += (
            f" {state.rows_skipped:,} rows were skipped for missing values in {', '.join(worst)}."
        )
    if (weightless := state.rows_read - state.rows_skipped - usable) > 0:
        message += f" {weightless:,} rows have a sample weight of zero."
    raise ValueError(f"{message} Give more usable rows, or ask for fewer clusters.")


def _check_mergeable(first: Fitted, second: Fitted) -> None:
    def facts(held: Fitted) -> dict[str, Any]:
        shape = {"number of columns": held.state.n_features, "columns": held.columns}
        return held.fixed | shape | {"sample_size": "on" if held.sample_size else 0}

    for (name, mine), theirs in zip(facts(first).items(), facts(second).values(), strict=True):
        if mine != theirs:
            raise ValueError(
                f"The models cannot be merged, as they differ in {name}: {mine!r} and {theirs!r}. "
                "Fit both with the same columns and parameters."
            )


def _doubts(model: Model) -> Iterator[str]:
    found, k = int(np.count_nonzero(model.clusters.weights)), len(model.counts)
    if found < k:
        yield (
            f"Only {found} distinct clusters were found for n_clusters={k}; the others are empty. "
            "The data probably has too few distinct rows, so ask for fewer clusters."
        )
    if model.sweep is not None and model.sweep.at_maximum:
        yield f"The best k found, {k}, is at the maximum tried. Raise max_clusters to look further."
    elif model.sweep is not None and not model.sweep.clear:
        yield f"The data has no clear number of clusters; k={k} was only the best of those tried."
