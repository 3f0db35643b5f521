"""Divide `memory_limit` between the model, the sample and the loads.

Sizes follow from the shape and the limit alone, and count every value as float64, so that a
table gives the same model whatever its format and whatever memory happens to be free.
"""

import re
from numbers import Real
from typing import Any

_UNITS = {"k": 1, "m": 2, "g": 3, "t": 4}
_SIZE = re.compile(r"\s*(\d+\.?\d*)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)
_LEAST_ROWS_PER_CLUSTER = 8
_LEAST_LOAD = 64


def parse_bytes(size: Any) -> int:
    """Bytes, from a number or from text such as "512MiB" or "2GB"."""
    count = size if isinstance(size, Real) and not isinstance(size, bool) else 0
    if isinstance(size, str) and (match := _SIZE.fullmatch(size)):
        number, unit, binary = match.groups()
        count = float(number) * ((1024 if binary else 1000) ** _UNITS[unit.lower()] if unit else 1)
    if not 1 <= float(count) < 2**63:
        raise ValueError(f'memory_limit must be a size such as "512MiB" or "2GB", not {size!r}.')
    return int(float(count))


def format_bytes(count: float) -> str:
    """Rounded up, so that the text is enough when given back as a limit."""
    power = 3 if count >= 10 << 30 else 2 if count >= 1 << 20 else 1
    return f"{-int(-count // 1024**power)}{' KMG'[power]}iB"


def _model_bytes(k: int, d: int) -> int:
    """Summaries, tables and their temporaries, at their largest while over-clustering."""
    return 8 * k * (40 * (d + 8) + 256)


def _sample_bytes(size: int, d: int) -> int:
    """A regroup holds up to three times `size` rows, and for a moment holds them twice."""
    return size * (5 * 8 * d + 600)


def _load_bytes(rows: int, d: int) -> int:
    """A load on a device or at unit length, and the per-row results."""
    return rows * (16 * d + 48)


def _refuse(limit: int, needed: float, what: str, remedy: str) -> ValueError:
    return ValueError(
        f"memory_limit is {format_bytes(limit)}, but {what} at least {format_bytes(needed)}. "
        f"Raise memory_limit to that, or {remedy}."
    )


def plan_sample(limit: int, k: int, d: int, asked: int | str) -> int:
    """The sample size. The model and the sample may take two thirds of the limit."""
    least = max(_LEAST_ROWS_PER_CLUSTER * k, 256)
    if asked == "auto":
        room = (2 * limit // 3 - _model_bytes(k, d)) // _sample_bytes(1, d)
        wanted = max(min(max(256 * k, 8192), 16384), 64 * k)
        size = max(min(wanted, room), least)
    elif 0 < int(asked) < 2 * k:
        raise ValueError(
            f"sample_size={asked} is too small for {k} clusters. Give at least {2 * k}, "
            '"auto", or 0 for no sample.'
        )
    else:
        size = int(asked)
    needed = 1.5 * (_model_bytes(k, d) + _sample_bytes(size or least, d))
    if needed > limit + 2:
        what = f"{k:,} clusters of {d:,} columns, with a sample of {size:,} rows, need"
        raise _refuse(limit, needed, what, "use fewer clusters or columns")
    return size


def plan_load(limit: int, d: int, asked: int | None, useful_bytes: int) -> int:
    """Rows per load: a sixteenth of the limit, which leaves room for the reader's buffers."""
    if asked is not None:
        return int(asked)
    share = limit // (16 if useful_bytes <= 64 << 20 else 8)
    return max(min(share, useful_bytes) // (8 * d + 16), _LEAST_LOAD)


def check_fits(limit: int, k: int, d: int, sample_size: int, rows: int, reader_bytes: int) -> None:
    needed = (
        _model_bytes(k, d) + _sample_bytes(sample_size, d) + _load_bytes(rows, d) + reader_bytes
    )
    if needed > limit:
        what = f"reading this input in loads of {rows:,} rows of {d:,} columns needs"
        raise _refuse(limit, needed, what, "lower batch_size")
