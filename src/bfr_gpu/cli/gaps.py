"""Count the rows that have missing cells, and stop if they are most of the input."""

from collections.abc import Generator, Sequence
from contextlib import closing

import numpy as np

from bfr_gpu.algorithm.absorb import LARGEST_VALUE, unusable
from bfr_gpu.insights.overview import Gaps
from bfr_gpu.insights.profile import column_names
from bfr_gpu.sources import Load, Source
from bfr_gpu.sources.base import Empty

_CELLS_AT_ONCE = 1 << 17  # few enough to stay in the cache for a second look


class MostRowsMissing(ValueError):
    """Nothing is written after this."""


def check_gaps(gaps: Gaps, total: int) -> None:
    """Refuse to go on if the rows skipped so far are most of `total`."""
    if 2 * gaps.n_skipped > total:
        early = f" Reading stopped early: the input has {total:,} rows." * (gaps.n_rows < total)
        raise MostRowsMissing(
            f"Most rows would be dropped: {gaps.describe()}.{early} Fill those cells, or fit "
            "with those columns left out by --exclude."
        )


class CheckedSource(Source):
    """A source whose first whole pass counts its gaps, and fails before it ends if need be."""

    def __init__(self, source: Source) -> None:
        self.unchecked, self._counted = source, False
        shared = ("n_features", "n_rows", "columns", "keep", "left_out", "notes", "paths")
        for name in (*shared, "rereadable"):
            setattr(self, name, getattr(source, name))
        names = column_names(source.columns, source.n_features)
        self.gaps = Gaps(names, 0, 0, np.zeros(len(names), np.int64))

    def loads(
        self, batch_size: int, start: int = 0, *, kept: bool = False, empty: Empty = np.empty
    ) -> Generator[Load, None, None]:
        loads = self.unchecked.loads(batch_size, start, kept=kept, empty=empty)
        return loads if self._counted or start else self._counting(loads)

    def _counting(self, loads: Generator[Load, None, None]) -> Generator[Load, None, None]:
        gaps = self.gaps
        with closing(loads):
            for load in loads:
                gaps = _add(gaps, load.rows)
                # Of an unknown number of rows, a bad start proves nothing.
                if self.n_rows is not None:
                    check_gaps(gaps, self.n_rows)
                yield load
        check_gaps(gaps, gaps.n_rows)
        self.gaps, self._counted = gaps, True

    def select(self, columns: Sequence[str]) -> Source:
        return CheckedSource(self.unchecked.select(columns))

    def locate(self, row: int, column: int) -> str:
        return self.unchecked.locate(row, column)

    def fingerprint(self) -> dict[str, str]:
        return self.unchecked.fingerprint()

    def reader_bytes(self, batch_size: int) -> int:
        return self.unchecked.reader_bytes(batch_size)

    def frugal(self) -> Source:
        self.unchecked = self.unchecked.frugal()  # a copy would count the gaps out of sight
        return self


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
