"""The BFR estimator: parameters, validation and scikit-learn's conventions."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

from scipy.sparse import issparse
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    TransformerMixin,
    clone,
)

from bfr_gpu import parameters
from bfr_gpu.algorithm.budget import final_effort, recluster_effort
from bfr_gpu.algorithm.choose_k import Sweep, sweep
from bfr_gpu.algorithm.regroup import Pool
from bfr_gpu.algorithm.state import combine
from bfr_gpu.backends.protocol import Array
from bfr_gpu.checks import check_enough_rows, check_mergeable, refuse_read_once
from bfr_gpu.driver import Driver, Path, write_labels_to
from bfr_gpu.fitted import Fitted
from bfr_gpu.labelling import Labelled, Totals

if TYPE_CHECKING:
    import pyarrow as pa

    from bfr_gpu.insights.profile import Profile


class BFR(Driver, ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):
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
        """Read the rows once, starting afresh. If the reading fails, the estimator is as it was.

        `labels` names a Parquet, CSV or .npy file to which a second pass writes each row's cluster.
        `checkpoint` names a file that is saved every `checkpoint_every` seconds (0: every load),
        and from which the same call resumes.
        """
        self._fit(X, sample_weight, labels=labels, checkpoint=checkpoint, every=checkpoint_every)
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Fit, then label the same rows with the final model."""
        refuse_read_once(X, "fit_predict")
        return self._fit(X, sample_weight, return_labels=True)

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        refuse_read_once(X, "fit_transform")
        return self.fit(X, sample_weight=sample_weight).transform(X)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Continue the stream. If a load fails, the estimator is as it was before that load."""
        self._continue(X, sample_weight)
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
        return write_labels_to(self._labeller(X), path)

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
        if held.can_finish:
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
        check_mergeable(mine, theirs)
        merged, state = clone(self), combine(mine.state, theirs.state)
        merged._fitted = Fitted(state, mine.sample_size, mine.fixed, mine.columns)
        if merged._fitted.can_finish:
            merged._conclude(merged._fitted, final_effort)
        return merged

    def recluster(self, n_clusters: int | str) -> Self:
        """A new model of the same rows with another number of clusters. Reads no data."""
        held, changed = self._continued(), clone(self).set_params(n_clusters=n_clusters)
        changed.init = changed.init if isinstance(changed.init, str) else "overcluster"
        parameters.check_parameters(vars(changed))
        fixed = {name: getattr(changed, name) for name in parameters.FIXED}
        needs = changed._needs(fixed, held.state.n_features)
        size = max(held.sample_size, needs.sample_rows(self._limit))
        changed._conclude(replace(held, sample_size=size, fixed=fixed, cache={}), recluster_effort)
        return changed

    def sweep(self, max_clusters: int | None = None) -> Sweep:
        """The estimated error and the criterion for each k up to `max_clusters`. Reads no data."""
        held, most = self._continued(), self.max_clusters if max_clusters is None else max_clusters
        parameters.check_parameters({**vars(self), "max_clusters": most})
        stream = self._stream(held)
        check_enough_rows(held, 1)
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
