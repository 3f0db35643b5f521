"""Each cluster's size, mean and spread, and the columns that most set it apart."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from bfr_gpu.algorithm.summary import Summary, per_weight
from bfr_gpu.backends import get_backend
from bfr_gpu.insights.text import Grid, amount, average, counted, number, percent, short
from bfr_gpu.labelling import Tables

if TYPE_CHECKING:
    import pyarrow as pa

    from bfr_gpu.estimator import BFR

_LEAST_CONTRAST = 0.1
_MOST_PRINTED = 50


@dataclass(frozen=True, eq=False, repr=False)
class Profile:
    """The clusters in the user's column names and units. Row i of each array is cluster i."""

    columns: tuple[str, ...]
    sizes: np.ndarray  # (k,)
    means: np.ndarray  # (k, d)
    spreads: np.ndarray  # (k, d): standard deviations, without the floor of `variances_`

    @property
    def shares(self) -> np.ndarray:
        return self.sizes / (self.sizes.sum() or 1)

    @property
    def overall_mean(self) -> np.ndarray:
        return self._overall.mean[0]

    @property
    def overall_spread(self) -> np.ndarray:
        return np.sqrt(self._overall.variance[0])

    @cached_property
    def contrasts(self) -> np.ndarray:
        """(k, d): how far each mean lies from the overall one, in overall standard deviations."""
        mean, spread = self.overall_mean, self.overall_spread
        varies = spread > 1e-13 * np.abs(mean)
        contrasts = (self.means - mean) / np.where(varies, spread, np.inf)
        return np.where(self.sizes[:, None] > 0, contrasts, 0) + 0.0

    @cached_property
    def _overall(self) -> Summary:
        return Summary(self.sizes, self.means, self.sizes[:, None] * self.spreads**2).total()

    def distinctive(self, cluster: int, n: int = 3) -> list[str]:
        """Up to `n` columns that set the cluster apart, the strongest first."""
        return [self.columns[j] for j in self._strongest(cluster, n)]

    def largest(self, n: int | None = None) -> np.ndarray:
        """The numbers of the `n` largest clusters, in rising order."""
        return np.sort(np.argsort(-self.sizes, kind="stable")[:n])

    def telling(self, n: int | None = None) -> np.ndarray:
        """The positions of the `n` columns in which the clusters differ most, in rising order."""
        return np.sort(np.argsort(-(self.shares @ self.contrasts**2), kind="stable")[:n])

    def to_dict(self) -> dict[str, Any]:
        """Plain lists, ready for JSON."""
        arrays = ("sizes", "means", "spreads", "contrasts", "overall_mean", "overall_spread")
        return {
            "columns": list(self.columns),
            **{name: getattr(self, name).tolist() for name in arrays},
            "distinctive": [self.distinctive(i) for i in range(len(self.sizes))],
        }

    def to_arrow(self) -> "pa.Table":
        """One row for each cluster and column."""
        import pyarrow as pa

        k, d = self.means.shape
        return pa.table(
            {
                "cluster": np.repeat(np.arange(k, dtype=np.int32), d),
                "size": np.repeat(self.sizes, d),
                "column": list(self.columns) * k,
                "mean": self.means.ravel(),
                "spread": self.spreads.ravel(),
                "contrast": self.contrasts.ravel(),
            }
        )

    def overview(self, most: int | None = None) -> Grid:
        """A line for each of the `most` largest clusters."""
        shares = self.shares
        rows = [
            [str(i), amount(self.sizes[i]), percent(shares[i]), self._describe(i)]
            for i in self.largest(most)
        ]
        return Grid(["cluster", "rows", "share", "set apart by (mean)"], rows, ">>><")

    def heading(self, cluster: int) -> str:
        rows, share = counted(self.sizes[cluster], "row"), percent(self.shares[cluster])
        return f"Cluster {cluster}: {rows} ({share})"

    def detail(self, cluster: int, most: int | None = None) -> Grid:
        """A line for each of the `most` columns that set one cluster apart, the strongest first."""
        if not 0 <= cluster < len(self.sizes):
            raise ValueError(
                f"There is no cluster {cluster}. Give a number from 0 to {len(self.sizes) - 1}."
            )
        mean, spread = self.overall_mean, self.overall_spread
        rows = [
            [
                short(self.columns[j]),
                self._mean(cluster, j),
                number(self.spreads[cluster, j]),
                average(mean[j], spread[j]),
                number(spread[j]),
                f"{self.contrasts[cluster, j]:+.2f}",
            ]
            for j in self._ranked(cluster)[:most]
        ]
        header = ["column", "mean", "spread", "overall mean", "overall spread", "contrast"]
        return Grid(header, rows, "<>>>>>")

    def __repr__(self) -> str:
        return f"{self._caption()}\n{self.overview(_MOST_PRINTED).text()}"

    def _repr_html_(self) -> str:
        return f"<p>{self._caption()}</p>{self.overview(_MOST_PRINTED).html()}"

    def _caption(self) -> str:
        k, d = self.means.shape
        shown = f" The {_MOST_PRINTED} largest:" if k > _MOST_PRINTED else ""
        rows = counted(self.sizes.sum(), "row")
        return f"{counted(k, 'cluster')} of {rows} in {counted(d, 'column')}.{shown}"

    def _ranked(self, cluster: int) -> np.ndarray:
        return np.argsort(-np.abs(self.contrasts[cluster]), kind="stable")

    def _strongest(self, cluster: int, n: int) -> list[int]:
        contrasts = np.abs(self.contrasts[cluster])
        return [j for j in self._ranked(cluster)[:n] if contrasts[j] >= _LEAST_CONTRAST]

    def _mean(self, cluster: int, column: int) -> str:
        spread = self.spreads[cluster, column] or self.overall_spread[column]
        return average(self.means[cluster, column], spread)

    def _describe(self, cluster: int) -> str:
        traits = [
            f"{'high' if self.contrasts[cluster, j] > 0 else 'low'} "
            f"{title(self.columns[j], 24)} ({self._mean(cluster, j)})"
            for j in self._strongest(cluster, 3)
        ]
        return ", ".join(traits) or ("near the overall mean" if self.sizes[cluster] else "empty")


def column_names(columns: Sequence[str] | None, d: int) -> tuple[str, ...]:
    """Columns without names go by their positions, as they do in `open_source`."""
    return tuple(map(str, range(d) if columns is None else columns))


def names_of(model: "BFR") -> tuple[str, ...]:
    return column_names(getattr(model, "feature_names_in_", None), model.n_features_in_)


def title(column: str, width: int = 32) -> str:
    """A column's name for use among other words and numbers."""
    return short(f"column {column}" if column.isdecimal() else column, width)


def profile(model: "BFR") -> Profile:
    """From the summaries alone; no data is read."""
    centres = model.cluster_centers_
    members = _members(model)
    spreads = np.zeros(centres.shape)
    variances = per_weight(members.squares_about(centres[: len(members)]), members.n)
    spreads[: len(members)] = np.sqrt(variances)
    return Profile(names_of(model), model.counts_, centres, spreads)


def _members(model: "BFR") -> Summary:
    """Each cluster's rows. DS alone lacks the tails, and would understate the spread."""
    state, finished = model._result
    members, leftovers = state.members, state.leftovers.as_groups()
    if model.leftovers == "exclude" or not len(leftovers):
        return members
    # The reference back end needs no compiling, and there are few rows.
    tables = Tables(finished, get_backend("numpy"), model.assignment, np.inf)
    labels = tables.backend.assign(leftovers.mean, tables.get(model.assignment)).labels
    return members + leftovers.grouped(labels.clip(0, len(members) - 1), len(members))
