"""Notice a spreadsheet's row of totals, which would be clustered as one enormous outlier."""

import re
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_LABELLED = re.compile(rb'[\r\n]"?(grand )?(totals?|sum)\b[^\r\n]*\s*$', re.IGNORECASE)
_COLUMNS = 8  # enough to tell
_BEYOND_CHANCE = 20  # rows


class TotalsWatch:
    def __init__(self) -> None:
        self._sums = self._last = np.zeros(1)
        self._tail = b""

    def see(self, features: pa.Table, tail: bytes) -> None:
        """Take the next rows, and the end of their text."""
        if features.num_rows:
            first = islice(features.itercolumns(), _COLUMNS)
            columns = [column for column in first if column.type == "double"]
            self._sums = self._sums + np.array([pc.sum(each).as_py() or 0 for each in columns])
            self._last, self._tail = np.array([each[-1].as_py() for each in columns], float), tail

    @property
    def is_labelled(self) -> bool:
        return _LABELLED.search(self._tail) is not None

    @np.errstate(invalid="ignore")
    def adds_up(self, n_rows: int) -> bool:
        """Whether the last row is the sum of the others."""
        telling = np.isfinite(self._last) & (self._last != 0)
        matches = np.isclose(self._sums - self._last, self._last, rtol=1e-4, atol=0)[telling]
        by_sums_alone = n_rows > _BEYOND_CHANCE and matches.all()
        return bool(matches.any() and (self.is_labelled or by_sums_alone))
