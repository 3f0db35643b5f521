"""A table laid out for the kernels. Each layout is made when it is first needed."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bfr_gpu.backends.numba.compiling import REGISTER_BYTES
from bfr_gpu.backends.numba.padding import padded, round_up
from bfr_gpu.backends.numba.panels import Screen, screen_for
from bfr_gpu.backends.numba.shifting import MOST_SORTED, shift_table
from bfr_gpu.backends.numba.tiles import SLACK
from bfr_gpu.backends.protocol import Table

HAS_WIDTH_12 = REGISTER_BYTES < 64  # three narrow registers are quicker than four
# Rows may be four times as far out as the farthest centre, and scores stay positive in int32.
GRID_REACH, GRID_OFFSET = 8000.0, 1 << 30
# With gains, a difference must fit int16, and the bias and squared differences int32.
_GAINED_ROW, _GAINED_COLUMN, _GAINED_BIAS = 20_000.0, 12_000.0, 4e8
_NO_WORDS = np.empty(0, np.int32)


class Exact(NamedTuple):
    """The table in float64, with rows padded by zeros to `width`."""

    centres: np.ndarray
    metric: np.ndarray
    precision: np.ndarray  # empty if there is none
    bias: np.ndarray
    width: int
    by_precision: bool
    cutoff: float


class Direct(NamedTuple):
    """With t = (x - origin) * scale, score * unit is sum((t * gains - centres)**2) + bias."""

    origin: np.ndarray
    scale: np.ndarray
    centres: np.ndarray
    gains: np.ndarray  # at most 1; empty for ones
    bias: np.ndarray
    unit: float


class Grid(NamedTuple):
    """The centres of `Direct`, times `steps` and rounded; padded to a multiple of four."""

    centres: np.ndarray  # int32 words that hold two columns as int16; times -2 without gains
    gains: np.ndarray  # likewise, in 2**-15; empty for ones
    starts: np.ndarray  # of the scores: with gains the bias, else GRID_OFFSET and the squared norm
    steps: float  # 0 if there is no grid
    reach: float  # in steps: a row of this norm or more is off the grid
    slack: float  # in steps: the most that rounding changes a distance


NO_GRID = Grid(_NO_WORDS, _NO_WORDS, _NO_WORDS, 0.0, 0.0, 0.0)


class Layouts:
    """The prepared form of a table."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.k, self.d = table.centres.shape
        self.rows_scanned = 0
        self._shifts: dict[Any, tuple[Any, ...]] = {}
        self._direct: dict[tuple[Any, Any], Direct] = {}
        self._grid: dict[Any, Grid] = {}
        self._screen: dict[Any, Screen] = {}

    @cached_property
    def exact(self) -> Exact:
        table, width = self.table, round_up(self.d, 4)
        if not (width == 4 or (width == 12 and HAS_WIDTH_12)):
            width = round_up(width, 8)
        return Exact(
            padded(table.centres, width),
            padded(np.ones(self.d) if table.metric is None else table.metric, width),
            np.empty(0) if table.precision is None else padded(table.precision, width),
            np.zeros(self.k) if table.bias is None else np.array(table.bias, np.float64),
            width,
            bool(table.by_precision),
            # NaN rejects nothing, not even a distance that overflowed.
            float(table.cutoff) if table.cutoff < np.inf else np.nan,
        )

    def direct(self, working: np.dtype, dtype: Any = np.float32) -> Direct:
        """For rows in the `working` type and scores in `dtype`."""
        if (working, dtype) not in self._direct:
            origin, scale, centres, gains, bias, unit = self._shifted(working)
            with np.errstate(over="ignore"):
                self._direct[working, dtype] = Direct(
                    origin,
                    scale,
                    (centres if gains is None else centres * gains).astype(dtype).ravel(),
                    np.empty(0, dtype) if gains is None else gains.astype(dtype).ravel(),
                    bias.astype(dtype),
                    unit,
                )
        return self._direct[working, dtype]

    def grid(self, working: np.dtype) -> Grid:
        if working not in self._grid:
            self._grid[working] = _grid(*self._shifted(working)[2:-1])
        return self._grid[working]

    def screen(self, working: np.dtype) -> Screen:
        if working not in self._screen:
            self._screen[working] = screen_for(*self._shifted(working)[:-1])
        return self._screen[working]

    def _shifted(self, working: np.dtype) -> tuple[Any, ...]:
        if working not in self._shifts:
            self._shifts[working] = self._shift(working)
        return self._shifts[working]

    def _shift(self, working: np.dtype) -> tuple[Any, ...]:
        """The table about its middle, at a size whose squares suit float32."""
        table, d = self.table, self.d
        centres, gains = np.array(table.centres, np.float64, order="C"), None
        if table.by_precision:
            assert table.precision is not None
            gains = np.sqrt(table.precision, dtype=np.float64, order="C")
        both = np.zeros((2, round_up(d, SLACK)))
        both[1, :d] = 1 if table.metric is None else np.sqrt(table.metric)
        given = (centres, centres[:0] if gains is None else gains, working == np.float32)
        unit = shift_table(*given, both[0], both[1], np.zeros(MOST_SORTED + d))
        bias = np.zeros(self.k) if table.bias is None else table.bias * unit
        both = padded(both, both.shape[1], working).reshape(2, -1)
        return both[0], both[1], centres, gains, bias, unit


def _as_pairs(values: np.ndarray) -> np.ndarray:
    """Words in the order that they are read: (group of four centres, word, centre)."""
    k, d = values.shape
    pairs = np.zeros((round_up(k, 4), round_up(d, 2)), np.int16)
    pairs[:k, :d] = np.rint(values)
    return pairs.view(np.int32).reshape(len(pairs) // 4, 4, -1).mT.ravel()


def _grid(centres: np.ndarray, gains: np.ndarray | None, bias: np.ndarray) -> Grid:
    (k, d), norms = centres.shape, np.linalg.norm(centres, axis=1)
    starts = np.zeros(round_up(k, 4), np.int32)
    if gains is None:
        steps = float(np.float32(GRID_REACH / max(norms.max(), 1e-9)))
        if not (steps > 0 and bias.max() * steps**2 < 1):
            return NO_GRID
        rounded = np.rint(centres * steps)
        starts[:k] = (rounded**2).sum(axis=1) + GRID_OFFSET
        return Grid(
            _as_pairs(-2 * rounded), _NO_WORDS, starts, steps, 4 * GRID_REACH, 1.02 * d**0.5
        )
    # The grid must hold each cluster's rows, whose standard deviations are 1 / gains.
    extent = np.sqrt(norms**2 + (gains**-2).sum(axis=1)) + 4 / gains.min(axis=1)
    sizes = (
        extent.max() / _GAINED_ROW,
        np.abs(centres * gains).max() / _GAINED_COLUMN,
        np.sqrt(bias.max() / _GAINED_BIAS),
    )
    steps = float(np.float32(1 / np.max(sizes)))
    if not steps > 1:
        return NO_GRID
    unit = steps * 32767 / 32768
    starts[:k] = np.rint(bias * unit**2)
    # Half a step each for the row, the product and the centre, and a third for the gain.
    words = _as_pairs(centres * gains * unit), _as_pairs(gains * 32767)
    return Grid(*words, starts, steps, _GAINED_ROW, 1.85 * d**0.5)
