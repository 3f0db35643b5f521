"""From summaries to the table that an assignment rule needs."""

from typing import NamedTuple

import numpy as np

from bfr_gpu.algorithm.summary import Summary
from bfr_gpu.backends.protocol import Table

_PRIOR_ROWS = 2.0
_LEAST_FLOOR = 1e-4
_TIE_ROWS = 512


class Clusters(NamedTuple):
    """Gaussians with independent axes."""

    weights: np.ndarray  # (k,)
    centres: np.ndarray  # (k, d)
    variances: np.ndarray  # (k, d), positive


class Prior(NamedTuple):
    """What keeps a variance from collapsing."""

    row_weight: float  # of an average row, so that scaling the weights changes nothing
    ties: np.ndarray  # (d,), the chance that two rows are equal in a column


def tie_chances(rows: np.ndarray) -> np.ndarray:
    """Near 0 for a continuous column, and near 1 for one that is mostly a single value."""
    some = np.array(rows[:: len(rows) // _TIE_ROWS + 1].T, order="C")
    some.sort(axis=1)
    places = np.arange(1, some.shape[1], dtype=np.int16)
    starts, chances = some[:, 1:] != some[:, :-1], np.zeros(len(some))
    tied = ~starts.all(axis=1)
    equal_before = places - np.maximum.accumulate(starts[tied] * places, axis=1)
    chances[tied] = equal_before.sum(axis=1) / max(places.sum(), 1)
    return chances


def on_sphere(centres: np.ndarray) -> np.ndarray:
    """Centres at unit length; one with no direction takes the first axis."""
    lengths = np.linalg.norm(centres, axis=1, keepdims=True)
    return np.where(
        lengths > 0, centres / np.where(lengths > 0, lengths, 1), np.eye(1, centres.shape[1])
    )


def pooled_variance(groups: Summary) -> np.ndarray:
    """The variance within groups, (d,). A column that has none gets a tiny one."""
    pooled = groups.squares.sum(axis=0) / groups.n.sum()
    rounding = (2.0**-48 * np.abs(groups.mean[groups.n.argmax()])) ** 2
    if not (pooled > np.maximum(rounding, 1e-30 * pooled.max())).all():
        varied, apart = pooled[pooled > rounding], np.ptp(groups.mean, axis=0).max()
        usual = np.sort(varied)[len(varied) // 2] if len(varied) else 1e-6 * (apart**2 or 1)
        flat = pooled <= np.maximum(rounding, 1e-30 * usual)
        pooled = np.where(flat, np.maximum(1e-6 * usual, 1e4 * rounding), pooled)
    return np.maximum(pooled, 1e-290)


def describe(
    groups: Summary, prior: Prior, *, spherical: bool = False, pooled: np.ndarray | None = None
) -> Clusters:
    """Groups as Gaussians whose variances are safe to divide by.

    Variances lean toward the pooled one as if each group had a few more rows. The floor is high
    in columns full of ties, where a cluster could otherwise win by shrinking onto one value.
    """
    pooled = pooled_variance(groups) if pooled is None else pooled
    centres = on_sphere(groups.mean) if spherical else groups.mean
    squares = groups.squares_about(centres) if spherical else groups.squares
    extra = _PRIOR_ROWS * prior.row_weight
    variances = (squares + extra * pooled) / (groups.n + extra)[:, None]
    floor = pooled * np.clip(prior.ties, _LEAST_FLOOR, 1)
    return Clusters(groups.n, centres, np.maximum(variances, floor, out=variances))


def log_penalty(clusters: Clusters) -> np.ndarray:
    """Add a squared Mahalanobis distance to get -2 log(share * density), up to a constant."""
    shares = np.maximum(clusters.weights / clusters.weights.sum(), 1e-300)
    return np.log(clusters.variances).sum(axis=1) - 2 * np.log(shares)


def table_for(
    clusters: Clusters, assignment: str, metric: np.ndarray | None, cutoff: float = np.inf
) -> Table:
    bias = None
    if assignment == "likelihood":
        bias = log_penalty(clusters)
        bias -= bias.min()
    elif assignment == "cosine":
        # A zero row is equally far from every centre; this sends it to the first.
        bias = 1e-13 * (np.arange(len(clusters.centres)) > 0)
    by_precision = assignment in ("likelihood", "mahalanobis")
    return Table(clusters.centres, metric, 1 / clusters.variances, by_precision, bias, cutoff)
