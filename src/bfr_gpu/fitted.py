"""What an estimator holds once it has seen rows."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bfr_gpu.algorithm.finish import Model
from bfr_gpu.algorithm.state import State
from bfr_gpu.backends import get_backend


@dataclass(eq=False)
class Fitted:
    """A stream, and results that are worked out from it when first read."""

    state: State
    sample_size: int
    fixed: dict[str, Any]  # the parameters that cannot change along the stream
    columns: tuple[str, ...] | None
    # The model and the state that matches it. The stream goes on from `state` instead, so that
    # reading results changes nothing.
    result: tuple[State, Model] | None = None
    has_rows: bool = True  # False once saved without RS and the sample: it can only predict
    labels: Any = None
    unlabelled: np.ndarray | None = None  # the latest batch, whose labels may yet be read
    cache: dict[str, Any] = field(default_factory=dict)  # holds back-end objects

    @property
    def least_rows(self) -> int:
        return 1 if self.fixed["n_clusters"] == "auto" else int(self.fixed["n_clusters"])

    @property
    def can_finish(self) -> bool:
        return self.state.rows_absorbed + self.state.pending_size >= self.least_rows

    def __getstate__(self) -> dict[str, Any]:
        labels = self.labels
        if labels is not None and not isinstance(labels, np.ndarray):
            labels = get_backend("cupy").download(labels)  # so that it opens without a GPU
        return {**self.__dict__, "labels": labels, "cache": {}}
