"""The estimator whose passes run on Dask workers."""

import warnings
from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import dask
import dask.array as da
import numpy as np
from sklearn.exceptions import ConvergenceWarning

from bfr_gpu import estimator
from bfr_gpu.algorithm.state import State
from bfr_gpu.checks import doubts
from bfr_gpu.dask import work
from bfr_gpu.dask.graph import fit_graph, places
from bfr_gpu.dask.partitions import (
    Partitions,
    is_frame,
    is_partitioned,
    outline,
    split,
    split_weights,
    task,
)
from bfr_gpu.fitted import Fitted
from bfr_gpu.outputs.atomic import StrPath
from bfr_gpu.outputs.labels import check_label_output
from bfr_gpu.parameters import check_parameters
from bfr_gpu.sources import Source
from bfr_gpu.storage.models import without_rows


class BFR(estimator.BFR):
    """`bfr_gpu.BFR` for Dask arrays, Dask data frames and shard files, with the same parameters.

    Shards are a list of paths, a glob, a folder, or what `open_source` makes of those. For all of
    these the workers read the rows, and per-row methods return lazy Dask arrays in row order.
    Any other input is handled in this process.
    """

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        labels: StrPath | None = None,
        checkpoint: StrPath | None = None,
        checkpoint_every: float = 60.0,
        streams: int | None = None,
    ) -> Self:
        """Read the rows once, starting afresh.

        At most `streams` tasks each read a run of partitions; by default the number follows from
        the size of the data and of the cluster. This process writes `labels`.
        """
        if not is_partitioned(X):
            saving: Any = {"checkpoint": checkpoint, "checkpoint_every": checkpoint_every}
            return super().fit(X, y, sample_weight, labels=labels, **saving)
        if checkpoint is not None:
            raise ValueError(
                "A fit on Dask takes no checkpoint, since Dask redoes the work of a lost worker. "
                "Leave it out, or fit on one machine."
            )
        check_parameters(self.get_params(deep=False))
        source = outline(X)
        if labels is not None:
            check_label_output(labels, source.paths, source.keep)
        self._run(split(X, source), sample_weight, streams, self._begin(source), None)
        if labels is not None:
            self.write_labels(source if source.paths else X, labels)
        return self

    def partial_fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, streams: int | None = None
    ) -> Self:
        """Add rows to the model. If that fails, the estimator is as it was."""
        if not is_partitioned(X):
            return super().partial_fit(X, y, sample_weight)
        if not self.__sklearn_is_fitted__():
            return self.fit(X, y, sample_weight, streams=streams)
        check_parameters(self.get_params(deep=False))
        held = self._continued()
        seed = held.state.seed + held.state.rows_read  # new rows must not repeat old draws
        empty = State.start(seed, held.state.n_features)
        start = Fitted(empty, held.sample_size, held.fixed, held.columns)
        self._run(self._split(X), sample_weight, streams, start, held.state)
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        if not is_partitioned(X):
            return super().fit_predict(X, y, sample_weight)
        return self.fit(X, y, sample_weight).predict(X)

    def predict(self, X: Any) -> Any:
        return self._per_row("predict", X, np.int32)

    def outlier_score(self, X: Any) -> Any:
        return self._per_row("outlier_score", X, np.float64)

    def transform(self, X: Any) -> Any:
        return self._per_row("transform", X, np.float64, self.n_clusters_)

    def mahalanobis_distances(self, X: Any) -> Any:
        return self._per_row("mahalanobis_distances", X, np.float64, self.n_clusters_)

    def predict_proba(self, X: Any) -> Any:
        return self._per_row("predict_proba", X, np.float64, self.n_clusters_)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        if not is_partitioned(X):
            return super().score(X, y, sample_weight)
        partitions, model = self._split(X), self._predictor()
        score = task(work.apply, "score", 0.0)
        weights = split_weights(sample_weight, partitions)
        parts = zip(places(partitions), partitions.parts, weights, strict=True)
        return sum(dask.compute(*(score(model, place, rows, None, w) for place, rows, w in parts)))

    def _run(
        self,
        partitions: Partitions,
        sample_weight: Any,
        streams: int | None,
        start: Fitted,
        before: State | None,
    ) -> None:
        if streams is not None and not (isinstance(streams, Integral) and streams >= 1):
            raise ValueError(f"streams must be an integer of 1 or more or None, not {streams!r}.")
        job, weights = (
            work.Job(self._worker_params(), start),
            split_weights(sample_weight, partitions),
        )
        state, model = fit_graph(job, partitions, weights, streams, before).compute()
        for doubt in doubts(model):
            warnings.warn(doubt, ConvergenceWarning, stacklevel=3)
        self._fitted = replace(start, state=state, result=(state, model), cache={})

    def _per_row(self, method: str, X: Any, dtype: type, *width: int) -> Any:
        if not is_partitioned(X):
            return getattr(super(), method)(X)
        partitions, model = self._split(X), self._predictor()
        empty: Any = np.empty_like(partitions.like, dtype, shape=(0, *width))
        apply = task(work.apply, method, empty)
        sizes: Any = partitions.sizes or [np.nan] * len(partitions.parts)
        blocks = [
            da.from_delayed(apply(model, place, rows), (size, *width), meta=empty)
            for place, rows, size in zip(places(partitions), partitions.parts, sizes, strict=True)
        ]
        return da.concatenate(blocks)

    def _split(self, X: Any) -> Partitions:
        return split(X, super()._open(outline(X)))

    def _open(self, X: Any) -> Source:
        """For passes that end in this process, such as `write_labels`."""
        if is_frame(X) or isinstance(X, da.Array):
            X = (part.compute() for part in self._split(X).parts)
        return super()._open(X)

    def _worker_params(self) -> dict[str, Any]:
        return self.get_params(deep=False) | {"compute_labels": False, "verbose": False}

    def _predictor(self) -> Any:
        """A small copy for the workers, which later changes to this model do not reach."""
        model = estimator.BFR(**self._worker_params())
        model._fitted = without_rows(replace(self._held, result=self._result))
        return dask.delayed(model, traverse=False)
