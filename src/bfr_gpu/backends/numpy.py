"""The plain float64 reference that the other back ends are tested against."""

from collections.abc import Generator, Iterable, Iterator
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist
from scipy.special import logsumexp

from bfr_gpu import threads
from bfr_gpu.backends.hashing import uniform
from bfr_gpu.backends.protocol import (
    INVALID,
    Assignment,
    Draw,
    Lottery,
    Memo,
    Moments,
    Shortlist,
    Table,
    picks,
)

_BLOCK_ELEMENTS = 1 << 18


def _blocks(n_rows: int, width: int) -> Iterator[slice]:
    """Slices that keep an (n_rows, width) temporary small."""
    step = max(1, _BLOCK_ELEMENTS // width)
    return (slice(start, start + step) for start in range(0, n_rows, step))


def _moments(
    rows: np.ndarray, centres: np.ndarray, labels: np.ndarray, weights: np.ndarray
) -> Moments:
    """Moments of the rows whose weight is positive."""
    first, second = np.zeros_like(centres), np.zeros_like(centres)
    chosen = np.flatnonzero(weights > 0)
    for block in _blocks(len(chosen), rows.shape[1]):
        at = chosen[block]
        members = csr_array(
            (weights[at], (labels[at], np.arange(len(at)))), shape=(len(centres), len(at))
        )
        differences = rows[at] - centres[labels[at]]
        first += members @ differences
        second += members @ differences**2
    weight = np.bincount(labels[chosen], weights[chosen], len(centres)).astype(np.float64)
    return Moments(weight, first, second)


def _or_ones(weights: np.ndarray | None, n_rows: int) -> np.ndarray:
    return np.ones(n_rows) if weights is None else weights


def _chances(
    weights: np.ndarray | None, found: Assignment, lottery: Lottery, at: Any
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Some rows' picks, whether they were rejected, and their chances: NaN if invalid."""
    assert found.distances is not None
    labels, weight = found.labels[at], 1.0 if weights is None else weights[at]
    picked, rejected = picks(labels), labels < INVALID
    chances = weight * (lottery.per_cost * found.distances[at] + lottery.per_weight[picked])
    if lottery.isolate_all:
        chances[rejected & (weight > 0)] = 1
    return picked, rejected, np.minimum(chances, 1)


def drawn_rows(
    rows: np.ndarray,
    weights: np.ndarray | None,
    found: Assignment,
    lottery: Lottery,
    positions: np.ndarray,
    fringe: Moments,
) -> Draw:
    chances = _chances(weights, found, lottery, positions)[2]
    return Draw(positions, threads.take(rows, positions), found.labels[positions], chances, fringe)


class NumpyBackend:
    """See `Backend` for what each operation means."""

    name = "numpy"
    load_bytes = 64 << 20
    speed = 1.0

    def upload(self, array: Any) -> np.ndarray:
        if not isinstance(array, np.ndarray):
            array = np.from_dlpack(array, device="cpu")
        return np.ascontiguousarray(array)

    def allocate(self, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        return np.empty(shape, dtype)

    def download(self, array: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        if out is None:
            return array
        threads.copy(out, array)
        return out

    load_buffer = allocate

    def spare_bytes(self) -> int:
        return 0

    def stream(self, loads: Iterable[Any]) -> Generator[np.ndarray, None, None]:
        for load in loads:
            yield self.upload(load)

    @np.errstate(invalid="ignore")
    def normalise(self, rows: np.ndarray) -> np.ndarray:
        unit = np.empty(rows.shape, np.result_type(rows.dtype, np.float32))
        for block in _blocks(*rows.shape):
            wide = rows[block].astype(np.float64)
            # Dividing by the largest value first keeps the squares in range.
            peak = np.abs(wide).max(axis=1, keepdims=True)
            wide /= np.where(peak == 0, 1, peak)
            unit[block] = wide / np.maximum(np.linalg.norm(wide, axis=1, keepdims=True), 1)
        return unit

    def prepare(self, table: Table) -> Any:
        return table

    @np.errstate(invalid="ignore", over="ignore")
    def assign(
        self,
        rows: np.ndarray,
        prepared: Any,
        weights: np.ndarray | None = None,
        *,
        moments: bool = False,
        distances: bool = False,
        mahalanobis: bool = False,
        cost: bool = True,
        shortlist: Shortlist | None = None,
        out: np.ndarray | None = None,
        memo: Memo | None = None,
    ) -> Assignment:
        table: Table = prepared
        n, k = len(rows), len(table.centres)
        picked, near, scaled = np.empty(n, np.int32), np.empty(n), np.zeros(n)
        for block in _blocks(n, max(table.centres.shape)):
            picked[block] = self.scores(rows[block], table).argmin(axis=1)
            squares = (rows[block] - table.centres[picked[block]]) ** 2
            near[block] = (squares if table.metric is None else squares * table.metric).sum(axis=1)
            if table.precision is not None:
                scaled[block] = (squares * table.precision[picked[block]]).sum(axis=1)
        valid = np.isfinite(near)
        rejected = (scaled >= table.cutoff) & (table.cutoff < np.inf)
        near[~valid] = scaled[~valid] = np.nan
        weights = _or_ones(weights, n) * valid
        costs = (weights * near)[valid]
        labels = np.empty(n, np.int32) if out is None else out
        labels[:] = np.where(valid, np.where(rejected, -2 - picked, picked), INVALID)
        return Assignment(
            labels=labels,
            distances=near if distances else None,
            mahalanobis=scaled if mahalanobis else None,
            weight=np.bincount(picked, weights, k).astype(np.float64),
            cost=float(costs.sum()),
            peak_cost=float(costs.max(initial=0)),
            n_invalid=n - int(valid.sum()),
            moments=_moments(rows, table.centres, picked, weights * ~rejected) if moments else None,
            evaluations=n * k,
        )

    def clip_cost(
        self, found: Assignment, weights: np.ndarray | None, cap: float
    ) -> tuple[float, int]:
        costs = _or_ones(weights, len(found.labels)) * found.distances
        return float(costs[costs < cap].sum()), int((costs >= cap).sum())

    def draw(
        self,
        rows: np.ndarray,
        prepared: Any,
        weights: np.ndarray | None,
        found: Assignment,
        lottery: Lottery,
    ) -> Draw:
        picked, rejected, chances = _chances(weights, found, lottery, slice(None))
        row_numbers = lottery.first_row + np.arange(len(rows))
        positions = np.flatnonzero(uniform(lottery.key, row_numbers) < chances)
        in_fringe = _or_ones(weights, len(rows)) * (rejected & (chances < 1))
        fringe = _moments(rows, prepared.centres, picked, in_fringe)
        return drawn_rows(rows, weights, found, lottery, positions, fringe)

    def scores(self, rows: np.ndarray, prepared: Any, *, root: bool = False) -> np.ndarray:
        table: Table = prepared
        rows = rows.astype(np.float64, copy=False)
        if table.by_precision:
            assert table.precision is not None
            scores = np.empty((len(rows), len(table.centres)))
            for j, centre in enumerate(table.centres):
                scores[:, j] = cdist(centre[None], rows, "sqeuclidean", w=table.precision[j])[0]
        else:
            scores = cdist(rows, table.centres, "sqeuclidean", w=table.metric)
        if table.bias is not None:
            scores += table.bias
        return np.sqrt(scores, out=scores) if root else scores

    def blend(
        self,
        rows: np.ndarray,
        prepared: Any,
        weights: np.ndarray,
        shortlist: Shortlist | None = None,
    ) -> tuple[Moments, float, int]:
        centres = prepared.centres
        total = Moments(np.zeros(len(centres)), np.zeros_like(centres), np.zeros_like(centres))
        cost = 0.0
        for block in _blocks(len(rows), max(centres.shape)):
            logs = -0.5 * self.scores(rows[block], prepared)
            evidence = logsumexp(logs, axis=1)
            shares = np.exp(logs - evidence[:, None])
            shares[shares < 1e-9] = 0
            shares *= (weights[block] / shares.sum(axis=1))[:, None]
            cost -= 2 * float((weights[block] * evidence).sum())
            for j in np.flatnonzero(shares.any(axis=0)):
                at = np.flatnonzero(shares[:, j])
                differences = rows[block][at] - centres[j]
                total.weight[j] += shares[at, j].sum()
                total.first[j] += np.einsum("i,ij->j", shares[at, j], differences)
                total.second[j] += np.einsum("i,ij->j", shares[at, j], differences**2)
        return total, cost, len(rows) * len(centres)

    def neighbours(
        self, queries: np.ndarray, points: np.ndarray, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        indices = np.empty((len(queries), count), np.int32)
        distances = np.empty((len(queries), count))
        for block in _blocks(len(queries), len(points)):
            table = cdist(queries[block], points, "sqeuclidean")
            indices[block] = np.argsort(table, axis=1, kind="stable")[:, :count]
            distances[block] = np.take_along_axis(table, indices[block], axis=1)
        return indices, distances
