"""Take a source's loads to a back end, with their weights and row numbers."""

from collections import deque
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from bfr_gpu.algorithm.absorb import LARGEST_VALUE, unusable
from bfr_gpu.backends import get_backend
from bfr_gpu.backends.protocol import Array, Backend
from bfr_gpu.progress import progress
from bfr_gpu.sources import Source


class Batch(NamedTuple):
    first_row: int
    rows: Array  # as the algorithm sees them: at unit length under the cosine rule
    weights: np.ndarray | None
    kept: Any  # a pyarrow.Table of the columns passed through, or None


def check_weights(sample_weight: Any, n_rows: int | None) -> np.ndarray | None:
    if sample_weight is None:
        return None
    if hasattr(sample_weight, "__cuda_array_interface__"):
        device = get_backend("cupy")
        sample_weight = device.download(device.upload(sample_weight))
    weights = np.asarray(sample_weight, np.float64)
    if weights.ndim == 0 and n_rows is not None:
        weights = np.broadcast_to(weights, n_rows)
    if weights.ndim != 1 or n_rows not in (None, len(weights)):
        raise _wrong_length(weights, n_rows)
    if len(weights) and not (weights.min() >= 0 and weights.max() < np.inf):
        at = int(np.argmin(np.isfinite(weights) & (weights >= 0)))
        raise ValueError(
            f"sample_weight is {weights[at]} at row {at}. Weights must be finite and not negative."
        )
    return weights


def _wrong_length(weights: np.ndarray, n_rows: Any) -> ValueError:
    rows = "each row" if n_rows is None else f"each of the {n_rows} rows"
    return ValueError(f"sample_weight has shape {weights.shape}; give one weight for {rows}.")


@dataclass(frozen=True)
class Reader:
    """One way through a source."""

    source: Source
    backend: Backend
    batch_size: int
    spherical: bool
    skip_invalid: bool
    verbose: bool
    weights: np.ndarray | None = None

    def batches(
        self, action: str, start: int = 0, *, kept: bool = False
    ) -> Generator[Batch, None, None]:
        """Close the iterator when leaving it early, so that files and threads are released."""
        tables: deque[Any] = deque()  # the back end may read ahead
        # An input of unknown length may be tiny, and is seldom quick enough to repay pinning.
        empty = self.backend.load_buffer if self.source.n_rows else np.empty

        def arrays() -> Iterator[Any]:
            for load in loads:
                tables.append(load.kept)
                yield load.rows

        with (
            progress(self.verbose, action, self.source.n_rows) as report,
            closing(self.source.loads(self.batch_size, start, kept=kept, empty=empty)) as loads,
            closing(self.backend.stream(arrays())) as uploaded,
        ):
            for rows in uploaded:
                stop, weights = start + len(rows), self.weights
                if weights is not None and stop > len(weights):
                    raise _wrong_length(weights, f"{stop} or more")
                rows = self.backend.normalise(rows) if self.spherical else rows
                yield Batch(
                    start, rows, None if weights is None else weights[start:stop], tables.popleft()
                )
                report(start := stop)
        if self.weights is not None and start != len(self.weights):
            raise _wrong_length(self.weights, start)

    def on_invalid(self, row: int, values: np.ndarray) -> None:
        """Raise for a row that cannot be used, unless such rows are to be skipped."""
        if self.skip_invalid:
            return
        column = int(unusable(values).argmax())
        what = "NaN or a missing value" if np.isnan(values[column]) else "infinity"
        if np.isfinite(values[column]):
            column = int(np.abs(values).argmax())
            what = f"{values[column]:g}, too large to square (the limit is {LARGEST_VALUE:g}),"
        raise ValueError(
            f"Input contains {what} at {self.source.locate(row, column)}. Fill or drop such rows, "
            'or pass nonfinite="skip" to leave them out and label them -1.'
        )


@dataclass(frozen=True)
class KeepingReader(Reader):
    """Leaves the first loads of one whole pass with the back end, and starts the next from them."""

    room: int = 0  # in bytes
    _held: list[Batch] = field(default_factory=list)

    def batches(
        self, action: str, start: int = 0, *, kept: bool = False
    ) -> Generator[Batch, None, None]:
        held, room = [*self._held], 0 if self._held else self.room
        self._held.clear()
        # Through a stream, which keeps the back end's GPU current.
        with closing(self.backend.stream(batch.rows for batch in held)) as loads:
            for batch, rows in zip(held, loads, strict=True):
                start += len(rows)
                yield batch
        with closing(super().batches(action, start, kept=kept)) as batches:
            for batch in batches:
                if (room := room - batch.rows.nbytes) > 0:
                    rows = self.backend.allocate(batch.rows.shape, batch.rows.dtype)
                    rows[...] = batch.rows
                    self._held.append(batch._replace(rows=rows))
                yield batch
