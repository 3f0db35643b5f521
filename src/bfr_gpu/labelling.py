"""Passes that set rows against a finished model."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from bfr_gpu.algorithm.finish import Model
from bfr_gpu.algorithm.rules import table_for
from bfr_gpu.backends.protocol import INVALID, Array, Assignment, Backend, Memo, Table
from bfr_gpu.reading import Batch, Reader

_LEAST_NOTED_ROWS = 1024


class Labelled(NamedTuple):
    """One load's results, on the host."""

    first_row: int
    labels: np.ndarray
    outlier_scores: np.ndarray  # NaN for a skipped row
    kept: Any  # a pyarrow.Table of the source's `keep` columns, or None


class Totals:
    """What a labelling pass has added up."""

    def __init__(self, k: int) -> None:
        self.counts, self.inertia, self.n_rows, self.n_skipped = np.zeros(k), 0.0, 0, 0


class Memos:
    """What a fit notes for the labelling that follows, in the array that will hold the labels."""

    def __init__(self, n_rows: int) -> None:
        self.notes = np.empty(n_rows, np.int32)
        self._by_first_row: dict[int, Memo] = {}

    def start(self, numbers: range) -> Memo | None:
        """For a step with these rows."""
        if len(numbers) < _LEAST_NOTED_ROWS:
            return None
        # Early steps are few, and would each keep centres of their own alive.
        held, first = self._by_first_row, numbers.start
        while held and (oldest := next(iter(held))) < first // 16:
            del held[oldest]
        held[first] = Memo(self.notes[first : numbers.stop])
        return held[first]

    def by_step(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        """The batches, cut where noted steps begin and end."""
        noted = {at: len(memo.notes) for at, memo in self._by_first_row.items() if memo.basis}
        cuts = np.unique([*noted, *(at + size for at, size in noted.items())]).astype(np.int64)
        for first, rows, weights, _ in batches:
            low, high = np.searchsorted(cuts, [first + 1, first + len(rows)])
            for start, stop in pairwise([0, *(cuts[low:high] - first).tolist(), len(rows)]):
                part = slice(start, stop)
                yield Batch(
                    first + start, rows[part], None if weights is None else weights[part], None
                )

    def take(self, batch: Batch) -> Memo | None:
        memo = self._by_first_row.pop(batch.first_row, None)
        return None if memo is None or memo.basis is None else memo


class Tables:
    """A model's tables on one back end, each prepared when first needed."""

    def __init__(self, model: Model, backend: Backend, assignment: str, cutoff: float) -> None:
        self.model, self.backend, self.assignment, self.cutoff = model, backend, assignment, cutoff
        self._prepared: dict[tuple[str, bool], Any] = {}

    def get(self, rule: str, *, tested: bool = False) -> Any:
        """`tested` keeps what a rule needs only for Mahalanobis distances and the cutoff."""
        if (rule, tested) not in self._prepared:
            cutoff = self.cutoff if tested else np.inf
            table = table_for(self.model.clusters, rule, self.model.metric, cutoff)
            if not (tested or table.by_precision):
                table = Table(table.centres, table.metric, bias=table.bias)
            self._prepared[rule, tested] = self.backend.prepare(table)
        return self._prepared[rule, tested]


class Labeller:
    """Runs one pass. A cutoff in the tables means that rejected rows are labelled -1."""

    def __init__(
        self,
        reader: Reader,
        tables: Tables,
        *,
        exact_inertia: bool = False,
        memos: Memos | None = None,
    ) -> None:
        self._memos, self._exact_inertia = memos, exact_inertia
        self.reader, self.tables, self.backend = reader, tables, reader.backend
        self.totals = Totals(len(tables.model.counts))
        # The other rules need not pick the nearest centre, so the inertia takes its own scan.
        self._rescan = exact_inertia and tables.assignment in ("likelihood", "mahalanobis")

    def assign(
        self, batch: Batch, *, scored: bool = False, cost: bool = True, out: Array | None = None
    ) -> Assignment:
        backend, tables, totals = self.backend, self.tables, self.totals
        weights = None if batch.weights is None else backend.upload(batch.weights)
        prepared = tables.get(tables.assignment, tested=scored or tables.cutoff < np.inf)
        memo, nearest = self._memos.take(batch) if self._memos else None, None
        if self._rescan:  # first, since the labels may overwrite the memo
            nearest = backend.assign(batch.rows, tables.get("euclidean"), weights, memo=memo)
        found = backend.assign(
            batch.rows, prepared, weights, mahalanobis=scored, cost=cost, out=out, memo=memo
        )
        if found.n_invalid:
            self._report(batch, backend.download(found.labels) == INVALID)
        totals.counts += found.weight
        totals.inertia += (nearest or found).cost
        totals.n_rows += len(batch.rows)
        totals.n_skipped += found.n_invalid
        return found

    def labels(self) -> Array:
        """Leaves an inertia in the totals only with `exact_inertia`."""
        cost = self._exact_inertia and not self._rescan

        def compute(batch: Batch, out: Array | None) -> Array:
            labels = self.assign(batch, cost=cost, out=out).labels
            return labels.clip(INVALID, None) if self.tables.cutoff < np.inf else labels

        return self._collect(compute, np.int32, self._memos.notes if self._memos else None)

    def outlier_scores(self) -> Array:
        return self._collect(lambda batch, _: self._scored(batch)[1], np.float64)

    def each_load(self) -> Iterator[Labelled]:
        with closing(self.reader.batches("Labelling", kept=True)) as batches:
            for batch in batches:
                labels, scores = map(self.backend.download, self._scored(batch))
                yield Labelled(batch.first_row, labels.clip(INVALID, None), scores, batch.kept)

    def add_up(self) -> Totals:
        with closing(self.reader.batches("Scoring")) as batches:
            for batch in batches:
                self.assign(batch)
        return self.totals

    def distances(self, rule: str) -> Array:
        return self._collect(
            lambda batch, _: self._scores(batch, rule, True), np.float64, wide=True
        )

    def probabilities(self) -> Array:
        def compute(batch: Batch, _: Array | None) -> Array:
            scores = self._scores(batch, "likelihood", False)
            shares = np.exp((scores.min(axis=1, keepdims=True) - scores) * 0.5)
            return shares / shares.sum(axis=1, keepdims=True)

        return self._collect(compute, np.float64, wide=True)

    def _scored(self, batch: Batch) -> tuple[Array, Array]:
        found = self.assign(batch, scored=True)
        assert found.mahalanobis is not None
        return found.labels, found.mahalanobis**0.5

    def _scores(self, batch: Batch, rule: str, root: bool) -> Array:
        scores = self.backend.scores(batch.rows, self.tables.get(rule), root=root)
        invalid = ~np.isfinite(self.backend.download(scores[:, 0]))
        if invalid.any():
            self._report(batch, invalid)
        return scores

    def _report(self, batch: Batch, invalid: np.ndarray) -> None:
        at = int(invalid.argmax())
        self.reader.on_invalid(
            batch.first_row + at, self.backend.download(batch.rows[at : at + 1])[0]
        )

    def _collect(
        self,
        compute: Callable[[Batch, Array | None], Array],
        dtype: Any,
        result: Array | None = None,
        *,
        wide: bool = False,
    ) -> Array:
        """Every load's result in one array, which is on the device if the input is."""
        backend, source = self.backend, self.reader.source
        in_place = source.on_device or backend.name != "cupy"
        allocate = backend.allocate if in_place else np.empty
        tail = (len(self.totals.counts),) if wide else ()
        n_rows = source.n_rows or 0
        if result is None and n_rows > self.reader.batch_size:
            result = allocate((n_rows, *tail), dtype)
        parts = []
        with closing(self.reader.batches("Labelling")) as batches:
            for batch in self._memos.by_step(batches) if self._memos else batches:
                span = slice(batch.first_row, batch.first_row + len(batch.rows))
                out = result[span] if result is not None and in_place else None
                part = compute(batch, out)
                if result is None:
                    parts.append(part if in_place else backend.download(part))
                elif not in_place:
                    backend.download(part, result[span])
                elif part is not out:
                    result[span] = part
        if result is not None or len(parts) == 1:
            return parts[0] if result is None else result
        result, start = allocate((sum(map(len, parts)), *tail), dtype), 0
        for part in parts:
            result[start : start + len(part)] = part
            start += len(part)
        return result
