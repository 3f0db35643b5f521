"""N, SUM and SUMSQ for groups of rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from bfr_gpu.backends.protocol import Moments
from bfr_gpu.threads import by_rows

_SMALL = 4096


def add_by_label(values: np.ndarray, labels: np.ndarray, n_groups: int) -> np.ndarray:
    """Sum the rows of `values` that share a label."""
    n, d = values.shape
    if values.size <= _SMALL:
        cells = (labels[:, None] * d + np.arange(d)).ravel()
        return np.bincount(cells, values.ravel(), n_groups * d).reshape(n_groups, d) + 0.0
    return csr_array((np.ones(n), labels, np.arange(n + 1)), shape=(n, n_groups)).T @ values


def by_label(labels: np.ndarray) -> np.ndarray:
    """The order that sorts labels, none negative. In a narrow type NumPy sorts by counting."""
    return np.argsort(labels.astype(np.min_scalar_type(labels.max())), kind="stable")


def per_weight(totals: np.ndarray, n: np.ndarray) -> np.ndarray:
    """Each row of `totals` over its weight; zero for an empty group, whose totals are zero."""
    return totals / np.where(n > 0, n, 1)[:, None]


_MeanAndSquares = tuple[np.ndarray, np.ndarray]


def _of_moments(
    weight: np.ndarray, first: np.ndarray, second: np.ndarray, centres: np.ndarray
) -> _MeanAndSquares:
    shift = per_weight(first, weight)
    squares = second - shift * first
    squares *= squares > 1e-13 * second  # less is rounding, in a constant column
    return centres + shift, squares


def _merged(*fields: np.ndarray) -> _MeanAndSquares:
    n, mean, squares, other_n, other_mean, other_squares = fields
    share = per_weight(other_n[:, None], n + other_n)
    apart = other_mean - mean
    moved = share * apart
    # Stepping from the heavier side keeps its mean exact when the other is empty.
    mean = np.where(share > 0.5, other_mean - (apart - moved), mean + moved)
    return mean, squares + other_squares + n[:, None] * moved * apart


def _plus_moments(*fields: np.ndarray) -> _MeanAndSquares:
    n, mean, old_squares, weight, given_first, given_second, centres = fields
    offset = centres - mean
    first = weight[:, None] * offset
    first += given_first
    squares = first + given_first
    squares *= offset
    squares += given_second
    shift = np.multiply(first, per_weight(np.ones((len(n), 1)), n + weight), out=offset)
    first *= shift
    squares -= first
    np.maximum(squares, 0, out=squares)
    squares += old_squares
    shift += mean
    return shift, squares


@dataclass(frozen=True, eq=False)
class Summary:
    """The weight `n` (g,), `mean` (g, d) and centred `squares` (g, d) of g groups, in float64.

    SUM and SUMSQ are derived, because a variance taken from them is lost far from the origin.
    An empty group keeps a position as its mean.
    """

    n: np.ndarray
    mean: np.ndarray
    squares: np.ndarray

    @classmethod
    def from_rows(cls, X: Any, labels: Any = None, sample_weight: Any = None) -> "Summary":
        """Summarise rows as one group, or as groups 0 to `max(labels)`; label -1 is left out."""
        rows = np.asarray(X, np.float64)
        if rows.ndim != 2:
            raise ValueError(f"X has shape {rows.shape}; give a 2-D array of rows by columns.")
        n = len(rows)
        weights = np.ones(n) if sample_weight is None else np.asarray(sample_weight, np.float64)
        labels = np.zeros(n, np.int64) if labels is None else np.asarray(labels)
        if weights.shape != (n,) or labels.shape != (n,):
            raise ValueError(f"labels and sample_weight need one value for each of the {n} rows.")
        if labels.dtype.kind not in "iub" or not (weights >= 0).all():
            raise ValueError("labels must be integers, and sample_weight must not be negative.")
        kept, labels = labels >= 0, labels.astype(np.int64)
        n_groups = int(labels.max(initial=0)) + 1
        return cls.of_points(rows[kept], weights[kept]).grouped(labels[kept], n_groups)

    @classmethod
    def of_points(cls, rows: np.ndarray, weights: np.ndarray) -> "Summary":
        """One group for each row."""
        return cls(weights, rows.astype(np.float64), np.zeros(rows.shape))

    @classmethod
    def empty(cls, centres: np.ndarray) -> "Summary":
        return cls.of_points(centres, np.zeros(len(centres)))

    @classmethod
    def from_moments(cls, moments: Moments, centres: np.ndarray) -> "Summary":
        return cls(moments.weight.copy(), *by_rows(_of_moments, *moments, centres))

    @classmethod
    def stack(cls, parts: Sequence["Summary"]) -> "Summary":
        fields = zip(*((part.n, part.mean, part.squares) for part in parts), strict=True)
        return cls(*map(np.concatenate, fields))

    @property
    def sum(self) -> np.ndarray:
        return self.n[:, None] * self.mean

    @property
    def sumsq(self) -> np.ndarray:
        return self.squares + self.n[:, None] * self.mean**2

    @property
    def variance(self) -> np.ndarray:
        return per_weight(self.squares, self.n)

    def __len__(self) -> int:
        return len(self.n)

    def __getitem__(self, groups: Any) -> "Summary":
        groups = [groups] if np.ndim(groups) == 0 and not isinstance(groups, slice) else groups
        return Summary(self.n[groups], self.mean[groups], self.squares[groups])

    def __add__(self, other: "Summary") -> "Summary":
        """Merge group i with group i."""
        if self.mean.shape != other.mean.shape:
            raise ValueError(
                f"Summaries of {self.mean.shape} and {other.mean.shape} groups by columns cannot "
                "be added; both numbers must match."
            )
        fields = self.n, self.mean, self.squares, other.n, other.mean, other.squares
        return Summary(self.n + other.n, *by_rows(_merged, *fields))

    def plus_moments(self, moments: Moments, centres: np.ndarray) -> "Summary":
        """`self + from_moments(...)` in half the time, for groups that lie near `centres`."""
        if not moments.weight.any():
            return self
        fields = self.n, self.mean, self.squares, *moments, centres
        return Summary(self.n + moments.weight, *by_rows(_plus_moments, *fields))

    def grouped(self, labels: np.ndarray, n_groups: int) -> "Summary":
        """Merge the groups that share a label."""
        n = np.bincount(labels, self.n, n_groups).astype(np.float64)
        # Differences from the heaviest member keep a constant column exact.
        anchors, order = np.zeros((n_groups, self.mean.shape[1])), np.argsort(self.n, kind="stable")
        anchors[labels[order]] = self.mean[order]
        apart = self.mean - anchors[labels]
        shift = per_weight(add_by_label(self.n[:, None] * apart, labels, n_groups), n)
        apart -= shift[labels]
        squares = add_by_label(self.squares + self.n[:, None] * apart**2, labels, n_groups)
        return Summary(n, anchors + shift, squares)

    def total(self) -> "Summary":
        return self.grouped(np.zeros(len(self), np.int64), 1)

    def squares_about(self, centres: np.ndarray) -> np.ndarray:
        return self.squares + self.n[:, None] * (self.mean - centres) ** 2
