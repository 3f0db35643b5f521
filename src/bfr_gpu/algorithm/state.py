"""Everything that a stream knows. A state never changes; each step makes a new one."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bfr_gpu.algorithm.leftovers import Leftovers
from bfr_gpu.algorithm.rules import Prior
from bfr_gpu.algorithm.sample import Sample
from bfr_gpu.algorithm.settings import Context, Settings
from bfr_gpu.algorithm.summary import Summary
from bfr_gpu.backends.protocol import Backend

HISTORY = np.dtype(
    [
        ("rows", np.int64),
        ("discard_weight", np.float64),
        ("compression_weight", np.float64),
        ("compression_groups", np.int64),
        ("retained_rows", np.int64),
        ("sample_rows", np.int64),
    ]
)
_MOST_HISTORY = 256


@dataclass(frozen=True, eq=False)
class State:
    seed: int
    discard: Summary  # no groups until the stream is seeded
    fringe: Summary  # for each cluster, the rows that it rejected but that are not isolated
    leftovers: Leftovers  # the isolated rows
    basis: Summary  # the clusters that rows are now assigned to
    total: Summary  # one group: every row that is not pending, exactly; only when standardising
    ties: np.ndarray
    missing: np.ndarray  # (d,) int64: unusable cells in the rows skipped
    metric: np.ndarray | None = None
    sample: tuple[Sample, ...] = ()  # in parts, so that a step copies only what it adds
    pending: tuple[Sample, ...] = ()  # rows that are read but wait for a step
    history: tuple[tuple[float, ...], ...] = ()
    rows_read: int = 0  # skipped and pending ones too
    rows_skipped: int = 0
    rows_absorbed: int = 0
    basis_rows: int = 0  # rows absorbed when `basis` was taken
    regroup_rows: int = 0  # rows absorbed at the last regroup
    isolated_since: int = 0  # rows isolated since then
    cost: float = 0.0  # clipped
    evaluations: int = 0

    @classmethod
    def start(cls, seed: int, d: int) -> "State":
        none, total = Summary.empty(np.empty((0, d))), Summary.empty(np.zeros((1, d)))
        return cls(
            seed, none, none, Leftovers.empty(d), none, total, np.zeros(d), np.zeros(d, np.int64)
        )

    @property
    def n_features(self) -> int:
        return len(self.ties)

    @property
    def seeded(self) -> bool:
        return len(self.discard) > 0

    @property
    def sample_size(self) -> int:
        return sum(part.size for part in self.sample)

    @property
    def pending_size(self) -> int:
        return sum(part.size for part in self.pending)

    @cached_property
    def members(self) -> Summary:
        """Each cluster with its fringe."""
        return self.discard + self.fringe

    @property
    def weight(self) -> float:
        """Of the rows absorbed."""
        compressed, retained = self.leftovers
        parts = (self.discard.n, self.fringe.n, compressed.n, retained.weights)
        return float(sum(part.sum() for part in parts))

    @property
    def prior(self) -> Prior:
        return Prior(self.weight / max(self.rows_absorbed, 1), self.ties)

    @property
    def compression_set(self) -> Summary:
        return Summary.stack([self.fringe[self.fringe.n > 0], self.leftovers.compressed])

    def context(self, backend: Backend, settings: Settings) -> Context:
        seed = (self.seed, self.rows_absorbed)
        return Context(backend, settings, seed, self.metric, self.evaluations)

    def refreshed(self) -> "State":
        """With rows assigned from now on to the clusters as they stand."""
        return replace(self, basis=self.members, basis_rows=self.rows_absorbed)

    def recorded(self) -> "State":
        """With the present set sizes at the end of the history."""
        compressed, retained = self.leftovers
        entry = (
            self.rows_absorbed,
            float(self.discard.n.sum()),
            float(self.fringe.n.sum() + compressed.n.sum()),
            int(np.count_nonzero(self.fringe.n)) + len(compressed),
            retained.size,
            self.sample_size,
        )
        history = (
            self.history[:-1]
            if self.history[-1:] and self.history[-1][0] == entry[0]
            else self.history
        )
        if len(history) >= _MOST_HISTORY:
            # Keep the first entry of each stretch, so that the record stays even along the stream.
            stretches = [old[0] * (_MOST_HISTORY // 2) // entry[0] for old in history]
            history = tuple(history[i] for i in np.unique(stretches, return_index=True)[1])
        return replace(self, history=(*history, entry))


def combine(first: State, second: State) -> State:
    """Two streams end to end. The result has the clusters of both, until it is regrouped."""

    def follow(part: Sample) -> Sample:
        groups = np.where(part.groups < 0, part.groups, part.groups + len(first.discard))
        numbers = np.where(part.numbers < 0, part.numbers, part.numbers + first.rows_read)
        return part._replace(groups=groups, numbers=numbers)

    compressed = Summary.stack([first.leftovers.compressed, second.leftovers.compressed])
    retained = Sample.join([first.leftovers.retained, follow(second.leftovers.retained)])
    counts = ("missing", "rows_read", "rows_skipped", "rows_absorbed", "cost")
    return replace(
        first,
        discard=Summary.stack([first.discard, second.discard]),
        fringe=Summary.stack([first.fringe, second.fringe]),
        leftovers=Leftovers(compressed, retained),
        total=first.total + second.total,
        evaluations=0,  # what either has spent must not starve the search of both
        sample=(*first.sample, *map(follow, second.sample)),
        pending=(*first.pending, *map(follow, second.pending)),
        **{name: getattr(first, name) + getattr(second, name) for name in counts},
    )


def standardising_metric(total: Summary) -> np.ndarray:
    """One over each column's variance; 1 for a constant column."""
    variance = total.variance[0]
    varies = variance > (2.0**-48 * total.mean[0]) ** 2 + 1e-290
    return 1 / np.where(varies, variance, 1)
