"""What the algorithm asks of a back end. `backends/numpy.py` is the reference.

Rows are C-contiguous (n, d) arrays in native byte order, of bool, any integer type, float16,
float32 or float64, and are never written to. Results are as if rows were widened to float64
first. Tables and everything that does not grow with the rows live on the host.
"""

from collections.abc import Generator, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

# An array in the back end's own memory. The algorithm only indexes it and takes its length.
Array: TypeAlias = Any

INVALID = -1


@dataclass(frozen=True, eq=False)
class Table:
    """An assignment rule, reduced to float64 arrays. For a row x and a centre j:

    distance    = sum(metric * (x - centres[j])**2)          (metric None: ones)
    mahalanobis = sum(precision[j] * (x - centres[j])**2)    (precision None: zero)
    score       = (mahalanobis if by_precision else distance) + bias[j]    (bias None: zero)

    A row picks the first centre of lowest score, and is accepted unless mahalanobis >= cutoff.
    """

    centres: np.ndarray  # (k, d)
    metric: np.ndarray | None = None  # (d,), positive
    precision: np.ndarray | None = None  # (k, d), positive
    by_precision: bool = False
    bias: np.ndarray | None = None  # (k,), finite and not negative
    cutoff: float = np.inf


class Moments(NamedTuple):
    """Weighted float64 sums per centre, of each row's difference from that centre."""

    weight: np.ndarray  # (k,)
    first: np.ndarray  # (k, d)
    second: np.ndarray  # (k, d), of the squared differences


class Shortlist(NamedTuple):
    """Permission to compare row i with `candidates[groups[i]]` only. It may be ignored."""

    groups: Array  # (n,) int32, none negative
    candidates: np.ndarray  # (g, c) int32


@dataclass(eq=False)
class Memo:
    """Room for `assign` to note what spares a later call on the same rows some of its work.

    It changes no result, and may be ignored. The last call may take `notes` as its `out`.
    """

    notes: np.ndarray  # (n,) int32, on the host
    basis: Any = None  # whatever else the call that writes the notes keeps


class Assignment(NamedTuple):
    """Rows set against a table.

    A label is j for a row that centre j accepts, -2 - j for one that it rejects, and INVALID
    where the distance is not finite. Invalid rows have NaN distances and count in no total.
    """

    labels: Array  # (n,) int32
    distances: Array | None  # (n,) float64, to the picked centre
    mahalanobis: Array | None  # (n,) float64, to the picked centre
    weight: np.ndarray  # (k,), accepted and rejected rows together
    cost: float  # sum of weight * distance
    peak_cost: float  # largest weight * distance, or 0; of use only with `distances`
    n_invalid: int
    moments: Moments | None  # of the accepted rows
    evaluations: int  # row-to-centre comparisons made


def picks(labels: np.ndarray) -> np.ndarray:
    """Each row's centre, whether it was accepted or rejected. INVALID stays."""
    return np.maximum(labels, -2 - labels)


class Lottery(NamedTuple):
    """How rows are drawn. Row i of weight w > 0, at `distance` from its centre j, has

        chance = w * (per_cost * distance + per_weight[j])

    and is drawn if `uniform(key, first_row + i) < chance`. A rejected row with chance >= 1 is
    isolated. With `isolate_all`, every rejected row of weight w > 0 has chance 1 instead.
    """

    per_cost: float
    per_weight: np.ndarray  # (k,)
    key: int  # 0 <= key < 2**64
    first_row: int
    isolate_all: bool = False


class Draw(NamedTuple):
    """The rows that a lottery drew, in row order and on the host."""

    positions: np.ndarray  # (m,) int64, within the rows given
    rows: np.ndarray  # (m, d), a copy in the rows' own type
    labels: np.ndarray  # (m,) int32, as in Assignment
    chances: np.ndarray  # (m,) float64, at most 1
    fringe: Moments  # of every rejected row that is not isolated, drawn or not


class Backend(Protocol):
    """Every operation whose work grows with the rows. `weights` is (n,) float64, or None for 1."""

    name: str
    load_bytes: int  # the size of load, counted in float64, beyond which nothing is gained
    speed: float  # of a long pass, roughly, beside that of two CPU cores

    def upload(self, array: Any) -> Array:
        """Bring a host array, or a device array of any library, into the back end's memory."""

    def allocate(self, shape: tuple[int, ...], dtype: Any) -> Array:
        """An uninitialised array in the back end's memory."""

    def download(self, array: Array, out: np.ndarray | None = None) -> np.ndarray:
        """The array on the host, in `out` if given, which is contiguous and of the same kind."""

    def load_buffer(self, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        """Uninitialised host memory from which `stream` takes loads fastest."""

    def spare_bytes(self) -> int:
        """How much of its memory may hold loads, to save their second upload."""

    def stream(self, loads: Iterable[Any]) -> Generator[Array, None, None]:
        """Upload each load in turn. A result is valid until the next one is requested.

        The back end may read ahead, and an error from `loads` arrives after the loads before it.
        A load is valid only until the next one is taken from `loads`.
        """

    def normalise(self, rows: Array) -> Array:
        """Rows scaled to unit length: float32 if that holds the input exactly, else float64.

        Zero rows stay zero, and rows that are not finite stay so.
        """

    def prepare(self, table: Table) -> Any:
        """The table in the form that the operations below take. It can be reused."""

    def assign(
        self,
        rows: Array,
        prepared: Any,
        weights: Array | None = None,
        *,
        moments: bool = False,
        distances: bool = False,
        mahalanobis: bool = False,
        cost: bool = True,
        shortlist: Shortlist | None = None,
        out: Array | None = None,
        memo: Memo | None = None,
    ) -> Assignment:
        """Label rows as a float64 scan would, into `out` if given. Flags ask for the extras.

        Without `cost`, that result may be anything.
        """

    def clip_cost(self, found: Assignment, weights: Array | None, cap: float) -> tuple[float, int]:
        """Of the valid rows' weight * distance: the sum below `cap`, and how many are not."""

    def draw(
        self, rows: Array, prepared: Any, weights: Array | None, found: Assignment, lottery: Lottery
    ) -> Draw:
        """Hold a lottery among the valid rows that `assign(..., distances=True)` labelled."""

    def scores(self, rows: Array, prepared: Any, *, root: bool = False) -> Array:
        """Every row's score for every centre, or its square root: (n, k) float64."""

    def blend(
        self, rows: Array, prepared: Any, weights: Array, shortlist: Shortlist | None = None
    ) -> tuple[Moments, float, int]:
        """Share each finite row among the centres in proportion to exp(-score / 2).

        Returns the moments, the weighted sum of -2 log(sum(exp(-score / 2))), and the
        comparisons made. Shares may be off by 1e-3, as long as each row's add up to 1.
        """

    def neighbours(
        self, queries: np.ndarray, points: np.ndarray, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """For each host query, its `count <= len(points)` nearest host points, nearest first.

        Returns their int32 indices and float64 squared distances, both (len(queries), count).
        Float32 differences from the points' median are accurate enough.
        """
