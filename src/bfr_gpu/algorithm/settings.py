"""What a stream is asked to do, with every "auto" resolved."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bfr_gpu.backends.protocol import Backend


@dataclass(frozen=True, eq=False)
class Settings:
    """The estimator's parameters of the same names say what these mean."""

    n_clusters: int  # the most that are tried, when `choose_k`
    choose_k: bool
    assignment: str
    cutoff: float  # on the squared Mahalanobis distance
    init: str | np.ndarray
    init_oversampling: int
    rs_fraction: float
    rs_clusterer: Any
    max_retained: int
    cs_merge_variance: float
    sample_size: int  # the sample is thinned to about this when it passes twice this
    leftovers: str
    standardize: bool
    use_cuml: bool
    speed: float  # the back end's

    @property
    def spherical(self) -> bool:
        return self.assignment == "cosine"

    @property
    def by_precision(self) -> bool:
        return self.assignment in ("likelihood", "mahalanobis")

    @property
    def spares_strays(self) -> bool:
        """Whether isolated outliers are denied a centre, though one would lower the error."""
        return self.by_precision or self.leftovers == "exclude"


@dataclass(eq=False)
class Context:
    """What the steps of one operation share."""

    backend: Backend
    settings: Settings
    seed: tuple[int, ...]
    metric: np.ndarray | None  # weight of each column in a squared distance
    evaluations: int = 0  # row-to-centre comparisons since the stream began
    _rng: np.random.Generator | None = field(default=None, repr=False)

    @property
    def rng(self) -> np.random.Generator:
        if self._rng is None:
            self._rng = np.random.default_rng(self.seed)
        return self._rng

    def scaled(self, points: np.ndarray) -> np.ndarray:
        """Points in the clustered space, where distances are plain Euclidean."""
        return points if self.metric is None else points * np.sqrt(self.metric)

    def cost(self, squares: np.ndarray) -> np.ndarray:
        """Squares per column, added up as a distance adds them."""
        return (squares if self.metric is None else squares * self.metric).sum(axis=-1)

    def neighbours(
        self, queries: np.ndarray, points: np.ndarray, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        self.evaluations += len(queries) * len(points)
        count = min(count, len(points))
        return self.backend.neighbours(self.scaled(queries), self.scaled(points), count)
