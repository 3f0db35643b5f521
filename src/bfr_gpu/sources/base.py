"""What every input looks like to the estimator: ordered loads of numeric rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:
    import pyarrow as pa

Empty = Callable[[tuple[int, ...], Any], np.ndarray]


class Load(NamedTuple):
    """Consecutive rows. `rows` is valid only until the next load is requested."""

    rows: Any  # (n, d), C-contiguous, native byte order; NaN where a cell is missing
    kept: "pa.Table | None" = None  # the columns passed through, for the same rows


class Source(ABC):
    """An opened input. Make one with `open_source`."""

    n_features: int
    n_rows: int | None = None  # None when only reading can tell
    columns: tuple[str, ...] | None = None  # one name per feature, if the input has names
    keep: tuple[str, ...] = ()  # the columns that loads can pass through
    left_out: Sequence[tuple[str, str]] = ()  # (column, reason)
    notes: Sequence[str] = ()  # anything else that was skipped or assumed
    paths: Sequence[str] = ()  # the input files
    rereadable: bool = True
    in_memory: bool = False
    on_device: bool = False
    in_place: bool = False  # on the device, and laid out so that kernels need no copy of a load

    @abstractmethod
    def loads(
        self, batch_size: int, start: int = 0, *, kept: bool = False, empty: Empty = np.empty
    ) -> Generator[Load, None, None]:
        """The rows from `start` on, exactly `batch_size` at a time until the last load.

        The columns named by `keep` are read only when `kept` is true. `empty` makes the buffers
        that loads are put together in.
        """

    @abstractmethod
    def select(self, columns: Sequence[str]) -> "Source":
        """The same input with exactly these features, matched by name, in this order."""

    @abstractmethod
    def locate(self, row: int, column: int) -> str:
        """Where a cell is, for a message: "row 17345, column 3", with the file and name if any."""

    @abstractmethod
    def fingerprint(self) -> dict[str, str]:
        """Facts that are cheap to get and change when the input does, keyed by what they are."""

    def reader_bytes(self, batch_size: int) -> int:
        """The most memory that reading takes, load buffers included."""
        return 0

    def frugal(self) -> "Source":
        """The same loads, read in less memory if there is a slower way that takes less."""
        return self
