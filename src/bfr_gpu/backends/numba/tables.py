"""A table laid out for the kernels. Each layout is made when it is first needed."""

from collections.abc import Callable
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from bfr_gpu.backends.numba.compiling import BLOCK_BYTES, HAS_BYTE_DOT
from bfr_gpu.backends.numba.shifting import MOST_SORTED, shift_table
from bfr_gpu.backends.numba.tiles import SLACK
from bfr_gpu.backends.protocol import Table

PANEL = BLOCK_BYTES // 4  # centres that the screen scores at once
PACKED = np.int8 if HAS_BYTE_DOT else np.int16
PER_WORD = 4 // np.dtype(PACKED).itemsize
# The byte dot product takes one side unsigned, so the rows' side is shifted by this much.
UNSIGNED_SHIFT = 128 if HAS_BYTE_DOT else 0
# Rows may be four times as far out as the farthest centre, and scores stay positive in int32.
GRID_REACH, GRID_OFFSET = 8000.0, 1 << 30
# With gains, a difference must fit int16, and the bias and squared differences int32.
_GAINED_ROW, _GAINED_COLUMN, _GAINED_BIAS = 20_000.0, 12_000.0, 4e8
_LEAST_ALIGNED = 256
_NO_VALUES, _NO_WORDS = np.empty(0, np.float32), np.empty(0, np.int32)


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


class Screen(NamedTuple):
    """A score is, up to a constant per row, bias + dot(features, step * panels).

    The features are t * linear, followed by t**2 * quadratic when the rule is by precision.
    """

    origin: np.ndarray
    scale: np.ndarray
    linear: np.ndarray
    quadratic: np.ndarray
    panels: np.ndarray  # int32 words of packed coefficients: (panel, word, centre)
    unshift: np.ndarray  # int32: what takes UNSIGNED_SHIFT out of each centre's dot product
    bias: np.ndarray
    words: int  # per centre
    limit: float  # the largest packed value
    step: float
    longest: float  # the largest norm of a centre's rounded coefficients
    roughest: float  # the largest norm of what rounding took from them
    largest_bias: float


@cache
def no_screen(working: np.dtype) -> Screen:
    """Stands in the kernel's signature when there is none."""
    nothing = np.empty(0, working)
    arrays = (nothing, nothing, _NO_VALUES, _NO_VALUES, _NO_WORDS, _NO_WORDS, _NO_VALUES)
    return Screen(*arrays, 0, 0.0, 0.0, 0.0, 0.0, 0.0)


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def _aligned(make: Callable[[int, Any], np.ndarray], count: int, dtype: Any = float) -> np.ndarray:
    """An array that starts on a cache line, since a vector that straddles two costs double."""
    if count < _LEAST_ALIGNED:
        return make(count, dtype)
    buffer = make(count + 64, dtype)
    start = -buffer.__array_interface__["data"][0] % 64 // buffer.itemsize
    return buffer[start : start + count]


aligned_zeros, aligned_empty = partial(_aligned, np.zeros), partial(_aligned, np.empty)


def _padded(values: np.ndarray, width: int, dtype: Any = np.float64) -> np.ndarray:
    """The rows of `values`, or its one row, padded with zeros and flattened."""
    d = values.shape[-1]
    if d == width and values.size < _LEAST_ALIGNED:
        return values.astype(dtype, order="C").ravel()
    flat = aligned_zeros(values.size // d * width, dtype)
    flat.reshape(-1, width)[:, :d] = values
    return flat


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
        table, width = self.table, 4 if self.d <= 4 else round_up(self.d, 8)
        return Exact(
            _padded(table.centres, width),
            _padded(np.ones(self.d) if table.metric is None else table.metric, width),
            np.empty(0) if table.precision is None else _padded(table.precision, width),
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
            self._screen[working] = _screen(*self._shifted(working)[:-1])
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
        both = _padded(both, both.shape[1], working).reshape(2, -1)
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


def _screen(
    origin: np.ndarray,
    scale: np.ndarray,
    centres: np.ndarray,
    gains: np.ndarray | None,
    bias: np.ndarray,
) -> Screen:
    """Expand the squares into a dot product, and round its coefficients to small integers."""
    k, d = centres.shape
    width = len(origin)
    pulled = centres if gains is None else centres * gains**2
    bias = bias + np.einsum("ij,ij->i", pulled, centres)
    parts = [-2 * pulled] if gains is None else [-2 * pulled, gains**2]
    factors = [np.ones(d)]
    if gains is not None:
        # What all centres share cannot change the pick. Rounding costs least when features and
        # coefficients are of a size.
        parts = [part - part.mean(axis=0) for part in parts]
        power = (centres**2 + gains**-2).mean(axis=0)
        factors = [
            np.sqrt((np.abs(part).max(axis=0) + 1e-12) / size)
            for part, size in zip(parts, (3 * np.sqrt(power), 9 * power), strict=True)
        ]
        parts = [part / factor for part, factor in zip(parts, factors, strict=True)]
    coefficients: np.ndarray = np.zeros((round_up(k, PANEL), len(parts), width))
    for i, part in enumerate(parts):
        coefficients[:k, i, :d] = part
    coefficients = coefficients.reshape(len(coefficients), -1)
    n_features = coefficients.shape[1]
    limit = 127 if HAS_BYTE_DOT else int((2**31 / n_features) ** 0.5) - 1
    step = max(coefficients.max(), -coefficients.min(), 1e-30) / limit
    coefficients /= step
    rounded = np.rint(coefficients)
    coefficients -= rounded
    words = rounded.astype(PACKED).view(np.int32)
    panels = aligned_zeros(words.size, np.int32)
    panels.reshape(-1, words.shape[1], PANEL)[:] = words.reshape(-1, PANEL, words.shape[1]).mT
    bias = bias - bias.min()
    padded_bias = np.full(len(rounded), np.inf, np.float32)
    padded_bias[:k] = np.minimum(bias, 1e38)
    return Screen(
        origin,
        scale,
        _padded(factors[0], width, np.float32),
        _NO_VALUES if gains is None else _padded(factors[1], width, np.float32),
        panels,
        (-UNSIGNED_SHIFT * rounded.sum(axis=1)).astype(np.int32),
        padded_bias,
        words.shape[1],
        float(limit),
        float(step),
        float(step * np.sqrt(np.einsum("ij,ij->i", rounded, rounded).max())),
        float(step * np.sqrt(np.einsum("ij,ij->i", coefficients, coefficients).max())),
        float(bias.max()),
    )
