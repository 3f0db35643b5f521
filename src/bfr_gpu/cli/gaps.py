"""Count the rows that have missing cells, and stop if they are most of the input."""

from collections.abc import Generator, Sequence
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from bfr_gpu.algorithm.stream import LARGEST_VALUE, unusable
from bfr_gpu.insights.profile import column_names, title
from bfr_gpu.insights.text import counted, listed
from bfr_gpu.sources import Load, Source

_CELLS_AT_ONCE = 1 << 17  # few enough to stay in the cache for a second look


class MostRowsMissing(ValueError):
    """Nothing is written after this."""


class Gaps(NamedTuple):
    columns: Sequence[str]
    n_rows: int
    n_skipped: int
    by_column: np.ndarray  # (d,)

    @classmethod
    def of_model(cls, model: Any) -> "Gaps":
        columns = column_names(getattr(model, "feature_names_in_", None), model.n_features_in_)
        skipped = model.n_samples_skipped_
        return cls(columns, model.n_samples_seen_ + skipped, skipped, model.missing_by_column_)

    def counts(self) -> dict[str, int]:
        """The columns that have gaps, the worst first."""
        order = np.argsort(-self.by_column, kind="stable")
        return {self.columns[j]: int(self.by_column[j]) for j in order if self.by_column[j]}

    def describe(self) -> str:
        where = listed((f"{title(name)!r} ({n:,})" for name, n in self.counts().items()), 8)
        rows = counted(self.n_rows, "row")
        return f"{self.n_skipped:,} of {rows} for missing or infinite cells, in {where}"

    def check(self, total: int) -> None:
        """Refuse to go on if the rows skipped so far are most of `total`."""
        if 2 * self.n_skipped > total:
            read = f" Reading stopped there, of {total:,}." if self.n_rows < total else ""
            raise MostRowsMissing(
                f"Most rows would be dropped: {self.describe()}.{read} Fill those cells, or fit "
                "with those columns left out by --exclude."
            )


class CheckedSource(Source):
    """A source whose first whole pass counts its gaps, and fails before it ends if need be."""

    def __init__(self, source: Source) -> None:
        self._source, self._counted = source, False
        shared = ("n_features", "n_rows", "columns", "keep", "left_out", "notes", "paths")
        for name in (*shared, "rereadable"):
            setattr(self, name, getattr(source, name))
        names = column_names(source.columns, source.n_features)
        self.gaps = Gaps(names, 0, 0, np.zeros(len(names), np.int64))

    def loads(
        self, batch_size: int, start: int = 0, *, kept: bool = False
    ) -> Generator[Load, None, None]:
        loads = self._source.loads(batch_size, start, kept=kept)
        return loads if self._counted or start else self._counting(loads)

    def _counting(self, loads: Generator[Load, None, None]) -> Generator[Load, None, None]:
        gaps = self.gaps
        with closing(loads):
            for load in loads:
                gaps = _add(gaps, load.rows)
                # Of an unknown number of rows, a bad start proves nothing.
                if self.n_rows is not None:
                    gaps.check(self.n_rows)
                yield load
        gaps.check(gaps.n_rows)
        self.gaps, self._counted = gaps, True

    def select(self, columns: Sequence[str]) -> Source:
        return CheckedSource(self._source.select(columns))

    def locate(self, row: int, column: int) -> str:
        return self._source.locate(row, column)

    def fingerprint(self) -> dict[str, str]:
        return self._source.fingerprint()

    def reader_bytes(self, batch_size: int) -> int:
        return self._source.reader_bytes(batch_size)


def _add(gaps: Gaps, rows: np.ndarray) -> Gaps:
    skipped, by_column = gaps.n_skipped, gaps.by_column.copy()
    step = _CELLS_AT_ONCE // rows.shape[1] + 1
    for start in range(0, len(rows) if rows.dtype.kind == "f" else 0, step):
        part = rows[start : start + step]
        if not _is_clean(part):
            cells = unusable(part)
            cells = cells[cells.any(axis=1)]
            skipped += len(cells)
            by_column += cells.sum(axis=0)
    return Gaps(gaps.columns, gaps.n_rows + len(rows), skipped, by_column)


def _is_clean(rows: np.ndarray) -> bool:
    if rows.dtype == np.float64:
        return bool(rows.min() > -LARGEST_VALUE and rows.max() < LARGEST_VALUE)
    return bool(np.isfinite(rows).all())
