"""A table laid out for the screen: rounded to small integers, in panels of centres."""

from functools import cache
from typing import NamedTuple

import numpy as np

from bfr_gpu.backends.numba.compiling import ADDS_IN_HALVES, BLOCK_BYTES, HAS_BYTE_DOT
from bfr_gpu.backends.numba.packing import (
    HALF_ROUNDING,
    MOST_HALF_PRODUCT,
    SPAN,
    UNSIGNED_SHIFT,
    add_halves,
    largest_half_of,
    round_lines,
)
from bfr_gpu.backends.numba.padding import aligned_empty, padded, round_up

PANEL = BLOCK_BYTES // 4  # centres that the screen scores at once
_NO_VALUES, _NO_WORDS = np.empty(0, np.float32), np.empty(0, np.int32)


class Rounded(NamedTuple):
    """The coefficients at one precision."""

    panels: np.ndarray = _NO_WORDS  # int32 words of packed values: (panel, word, centre)
    unshift: np.ndarray = _NO_WORDS  # (span, centre): takes UNSIGNED_SHIFT out of a dot product
    words: int = 0  # per centre; 0 if there is no such table
    in_bytes: bool = False  # else in int16
    limit: float = 0.0  # on a row's packed values
    half_limit: float = 0.0  # on their `largest_half`; 0 if there is none
    step: float = 0.0
    longest: float = 0.0  # at least the norm of any centre's rounded coefficients
    roughest: float = 0.0  # the largest norm of what rounding took from them


class Screen(NamedTuple):
    """A score is, up to a constant per row, bias + dot(features, coefficients).

    The features are t * linear, followed by t**2 * quadratic when the rule is by precision.
    """

    origin: np.ndarray
    scale: np.ndarray
    linear: np.ndarray = _NO_VALUES
    quadratic: np.ndarray = _NO_VALUES
    bias: np.ndarray = _NO_VALUES
    largest_bias: float = 0.0
    size: int = 0  # features per row; 0 if there is no screen
    coarse: Rounded = Rounded()
    fine: Rounded = Rounded()


@cache
def no_screen(working: np.dtype) -> Screen:
    """Stands in the kernel's signature when there is none."""
    return Screen(np.empty(0, working), np.empty(0, working))


def screen_for(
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
    coefficients: np.ndarray = np.zeros((round_up(k, PANEL), len(parts), width), np.float32)
    for i, part in enumerate(parts):
        coefficients[:k, i, :d] = part
    coefficients = coefficients.reshape(len(coefficients), -1)
    peak = float(max(coefficients.max(), -coefficients.min(), 1e-12))  # its square must fit float32
    bias = bias - bias.min()
    padded_bias = np.full(len(coefficients), np.inf, np.float32)
    padded_bias[:k] = np.minimum(bias, 1e38)
    limit = int((2**31 / coefficients.shape[1]) ** 0.5) - 1
    return Screen(
        origin,
        scale,
        padded(factors[0], width, np.float32),
        _NO_VALUES if gains is None else padded(factors[1], width, np.float32),
        padded_bias,
        float(bias.max()),
        coefficients.shape[1],
        _in_bytes(coefficients, peak) if HAS_BYTE_DOT or ADDS_IN_HALVES else Rounded(),
        _rounded(coefficients, peak / limit, limit, np.int16)[0],
    )


def _in_bytes(coefficients: np.ndarray, peak: float) -> Rounded:
    (k, size), step, half_limit = coefficients.shape, peak / 127, 0.0
    if ADDS_IN_HALVES:
        # Two products must fit int16. Rows and centres get equal shares of a half's range.
        half = largest_half_of(coefficients)
        step = max(peak / 64, half / MOST_HALF_PRODUCT**0.5)
        half_limit = MOST_HALF_PRODUCT / (half / step + HALF_ROUNDING) - HALF_ROUNDING
    table, packed = _rounded(coefficients, step, 127, np.int8)
    span = SPAN if ADDS_IN_HALVES else size
    sums = np.empty((-(-size // span), k, 2), np.int64)
    add_halves(packed, span, sums)
    sums *= -UNSIGNED_SHIFT
    unshift = sums.astype(np.int16) if ADDS_IN_HALVES else sums.sum(axis=2, dtype=np.int32)
    return table._replace(unshift=unshift.ravel().view(np.int32), half_limit=half_limit)


def _rounded(
    coefficients: np.ndarray, step: float, limit: int, dtype: type
) -> tuple[Rounded, np.ndarray]:
    packed: np.ndarray = np.empty(coefficients.shape, dtype)
    words, squares, in_bytes = packed.view(np.int32), np.empty((2, len(packed))), dtype is np.int8
    round_lines(coefficients, 1 / step, in_bytes, words, squares)
    n_words, panels = words.shape[1], aligned_empty(words.size, np.int32)
    panels.reshape(-1, n_words, PANEL)[:] = words.reshape(-1, PANEL, n_words).mT
    norm, roughest = (step * np.sqrt(squares.max(axis=1))).tolist()
    sizes = (float(limit), 0.0, step, norm + roughest, roughest)
    return Rounded(panels, np.zeros(len(packed), np.int32), n_words, in_bytes, *sizes), packed
