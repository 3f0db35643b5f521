"""The estimator's fitted attributes."""

from abc import ABC, abstractmethod

import numpy as np
from sklearn.exceptions import NotFittedError

from bfr_gpu.algorithm.choose_k import Sweep
from bfr_gpu.algorithm.finish import Model
from bfr_gpu.algorithm.state import HISTORY, State
from bfr_gpu.algorithm.summary import Summary
from bfr_gpu.fitted import Fitted


class FittedAttributes(ABC):
    """Properties, because after `partial_fit` the model is worked out only if it is read."""

    _fitted: Fitted

    @abstractmethod
    def _finish(self) -> tuple[State, Model]: ...

    def __sklearn_is_fitted__(self) -> bool:
        return "_fitted" in self.__dict__

    @property
    def _held(self) -> Fitted:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(
                "This BFR instance is not fitted yet. Call fit or partial_fit first."
            )
        return self._fitted

    @property
    def _result(self) -> tuple[State, Model]:
        held = self._held
        if held.result is None:
            held.result = self._finish()
        return held.result

    @property
    def cluster_centers_(self) -> np.ndarray:
        """(k, d), in the user's units."""
        return self._result[1].clusters.centres

    @property
    def variances_(self) -> np.ndarray:
        """(k, d): the floored variances that distances use."""
        return self._result[1].clusters.variances

    @property
    def counts_(self) -> np.ndarray:
        """Weight per cluster: exact if the fit labelled its rows, else estimated."""
        return self._result[1].counts

    @property
    def weights_(self) -> np.ndarray:
        """(k,): each cluster's share of the weight, as the likelihood uses it."""
        weights = self._result[1].clusters.weights
        return weights / weights.sum()

    @property
    def inertia_(self) -> float:
        """`-score(X)` of the rows fitted: exact if the fit labelled them, else estimated."""
        return self._result[1].inertia

    @property
    def n_clusters_(self) -> int:
        return len(self.counts_)

    @property
    def sweep_(self) -> Sweep | None:
        """The table from which `n_clusters="auto"` chose, else None."""
        return self._result[1].sweep

    @property
    def scale_(self) -> np.ndarray:
        """(d,): what each column is divided by; ones unless `standardize` is set."""
        metric = self._result[1].metric
        return np.ones(self.n_features_in_) if metric is None else metric**-0.5

    @property
    def discard_set_(self) -> Summary:
        discard = self._result[0].discard
        return Summary.stack([discard, Summary.empty(self.cluster_centers_[len(discard) :])])

    @property
    def compression_set_(self) -> Summary:
        return self._result[0].compression_set

    @property
    def retained_set_(self) -> np.ndarray:
        return self._result[0].leftovers.retained.rows.astype(np.float64)

    @property
    def retained_indices_(self) -> np.ndarray:
        return self._result[0].leftovers.retained.numbers

    @property
    def retained_weights_(self) -> np.ndarray:
        return self._result[0].leftovers.retained.weights

    @property
    def history_(self) -> np.ndarray:
        """A structured array of the sets' sizes along the stream, of at most 256 entries."""
        return np.array(list(self._result[0].history), HISTORY)

    @property
    def n_distance_evaluations_(self) -> int:
        """Comparisons of a row or a centre with a centre, apart from labelling."""
        return self._result[0].evaluations

    @property
    def n_samples_seen_(self) -> int:
        """Rows read, less those skipped."""
        return self._held.state.rows_read - self.n_samples_skipped_

    @property
    def n_samples_skipped_(self) -> int:
        return self._held.state.rows_skipped

    @property
    def missing_by_column_(self) -> np.ndarray:
        """(d,): how many skipped rows had no usable value in each column."""
        return self._held.state.missing

    @property
    def n_features_in_(self) -> int:
        return self._held.state.n_features

    @property
    def feature_names_in_(self) -> np.ndarray:
        if self._held.columns is None:
            raise AttributeError("The input had no column names, so there is no feature_names_in_.")
        return np.array(self._held.columns, object)

    @property
    def _n_features_out(self) -> int:
        return self.n_clusters_
