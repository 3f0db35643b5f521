"""Divide `memory_limit` between the model, the sample and the loads.

Sizes follow from the shape and the limit alone, and count every value as float64, so that a
table gives the same model whatever its format and whatever memory happens to be free.
"""

import re
from numbers import Real
from typing import Any, NamedTuple

from bfr_gpu.backends.protocol import Backend
from bfr_gpu.sources import Source

_UNITS = {"k": 1, "m": 2, "g": 3, "t": 4}
_SIZE = re.compile(r"\s*(\d+\.?\d*)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)
_LEAST_ROWS_PER_CLUSTER = 8
_LEAST_LOAD = 64
_RESULT_BYTES = 48  # for each row of a load


def parse_bytes(size: Any) -> int:
    """Bytes, from a number or from text such as "512MiB" or "2GB"."""
    count = float(size) if isinstance(size, Real) and not isinstance(size, bool) else 0.0
    if isinstance(size, str) and (match := _SIZE.fullmatch(size)):
        number, unit, binary = match.groups()
        count = float(number) * ((1024 if binary else 1000) ** _UNITS[unit.lower()] if unit else 1)
    if not 1 <= count < 2**63:
        raise ValueError(f'memory_limit must be a size such as "512MiB" or "2GB", not {size!r}.')
    return int(count)


def format_bytes(count: float) -> str:
    """Rounded up, so that the text is enough when given back as a limit."""
    power = 3 if count >= 10 << 30 else 2 if count >= 1 << 20 else 1
    return f"{-int(-count // 1024**power)}{' KMG'[power]}iB"


def _model_bytes(k: int, d: int) -> int:
    """Summaries, tables and temporaries, at their largest while over-clustering; and tiles."""
    return 8 * k * (40 * (d + 8) + 256) + 4096 * d


def _sample_bytes(size: int, d: int) -> int:
    """A regroup holds up to three times `size` rows, and for a moment holds them twice."""
    return size * (5 * 8 * d + 600)


class Needs(NamedTuple):
    """What a pass depends on, apart from the limit."""

    k: int
    d: int
    sample_size: int | str  # as asked, or as fixed when the stream began
    batch_size: int | None
    backend: Backend
    spherical: bool
    width: int = 0  # results per row, when there are many
    in_place: bool = False  # the rows are on the device, and a load takes no memory of its own

    def sample_rows(self, limit: int) -> int:
        """The model and the sample take at most half of the limit, unless they need more."""
        if self.sample_size != "auto":
            return int(self.sample_size)
        k, d = self.k, self.d
        room = (limit // 2 - _model_bytes(k, d)) // _sample_bytes(1, d)
        # Narrow rows are cheap to keep, and their clusters' borders need more of them to place.
        per_cluster = min(max(6144 // d, 48), 128)
        wanted = max(min(max(256 * k, 8192), 16384 if d <= 256 else 12288), per_cluster * k)
        return max(min(wanted, room), _LEAST_ROWS_PER_CLUSTER * k, 256)

    def load_rows(self, limit: int) -> int:
        """A small share of the limit, since the reader holds several loads."""
        # Every load costs some passes over the k x d summaries, which a larger one repays.
        factor = 2 if self.k * self.d >= 1 << 16 or self.backend.name == "cupy" else 1
        share = factor * min(limit // 16, self.backend.load_bytes)
        fitting = max(share // (8 * (self.d + self.width) + 16), _LEAST_LOAD)
        if self.in_place and not self.width:
            fitting = max(fitting, min(8 * fitting, limit // 8 // _RESULT_BYTES))
        if self.batch_size is None:
            return fitting
        return int(min(self.batch_size, fitting) if self.width else self.batch_size)

    def total(self, limit: int, source: Source) -> int:
        """The larger of what the host and the device hold."""
        size = self.load_rows(limit)
        rows = size if source.n_rows is None else min(size, source.n_rows)
        load, results = 8 * rows * self.d, rows * (_RESULT_BYTES + 32 * self.width)
        held = _model_bytes(self.k, self.d) + _sample_bytes(self.sample_rows(limit), self.d)
        host, device = source.reader_bytes(size) + self.spherical * load, 0
        if self.in_place:
            device = load // 4  # the tensor cores' scratch
        elif self.backend.name == "cupy":
            # Two pinned buffers; two slots and the tensor cores' scratch.
            host, device = host + 2 * min(load, 64 << 20), load * (5 + 2 * self.spherical) // 2
        return held + results + max(host, device)

    def fit_in(self, limit: int, source: Source) -> Source:
        """The source, made frugal if need be. Refuses a limit that is too low, naming enough."""
        if self.total(limit, source) <= limit:
            return source
        source, enough = source.frugal(), limit
        # A higher limit brings larger loads and a larger sample.
        while (needed := self.total(enough, source)) > enough:
            enough = parse_bytes(format_bytes(1.02 * needed))
        if enough > limit:
            smaller = "a smaller batch_size, " * (self.batch_size is not None)
            raise ValueError(
                f"memory_limit is {format_bytes(limit)}, but this input, with {self.k:,} clusters "
                f"of {self.d:,} columns, needs at least {format_bytes(enough)}. Raise memory_limit "
                f"to that, or use {smaller}fewer clusters or fewer columns."
            )
        return source
