"""States and models as named arrays, and back.

Every name is spelled out, so that renaming a field cannot change the format. Compiled kernels
index and divide by what is read here, so shapes and ranges are all checked.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from bfr_gpu.algorithm.absorb import unusable
from bfr_gpu.algorithm.choose_k import Sweep
from bfr_gpu.algorithm.finish import Model
from bfr_gpu.algorithm.leftovers import Leftovers
from bfr_gpu.algorithm.rules import Clusters
from bfr_gpu.algorithm.sample import ISOLATED, Sample
from bfr_gpu.algorithm.state import State
from bfr_gpu.algorithm.summary import Summary
from bfr_gpu.storage.archive import Archive, Arrays, require

_LARGEST = float(np.finfo(np.float64).max)
_LEAST_DIVISOR = float(np.finfo(np.float64).tiny)
_MOST_COUNT = 1 << 62


def under(prefix: str, arrays: Arrays) -> Arrays:
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def state_arrays(state: State) -> Arrays:
    d = state.n_features
    counts = {
        "rows_read": state.rows_read,
        "rows_skipped": state.rows_skipped,
        "rows_absorbed": state.rows_absorbed,
        "basis_rows": state.basis_rows,
        "regroup_rows": state.regroup_rows,
        "isolated_since": state.isolated_since,
        "evaluations": state.evaluations,
    }
    return {
        "seed": np.array(state.seed, np.uint64),
        "cost": np.array(state.cost, np.float64),
        **{name: np.array(count, np.int64) for name, count in counts.items()},
        "ties": state.ties,
        "missing": state.missing.astype(np.int64),
        "metric": _metric_array(state.metric),
        "history": np.array(state.history, np.float64).reshape(-1, 6),
        **under("discard", _summary_arrays(state.discard)),
        **under("fringe", _summary_arrays(state.fringe)),
        **under("compressed", _summary_arrays(state.leftovers.compressed)),
        **under("basis", _summary_arrays(state.basis)),
        **under("total", _summary_arrays(state.total)),
        **under("retained", _rows_arrays(state.leftovers.retained)),
        **under("sample", _parts_arrays(state.sample, d)),
        **under("pending", _parts_arrays(state.pending, d)),
    }


def model_arrays(model: Model) -> Arrays:
    arrays = {
        "weights": model.clusters.weights,
        "centres": model.clusters.centres,
        "variances": model.clusters.variances,
        "metric": _metric_array(model.metric),
        "counts": model.counts,
        "inertia": np.array(model.inertia, np.float64),
    }
    if (sweep := model.sweep) is not None:
        arrays["sweep.k"] = sweep.k.astype(np.int64)
        arrays["sweep.error"] = sweep.error
        arrays["sweep.criterion"] = sweep.criterion
        arrays["sweep.clear"] = np.array(sweep.clear, bool)
        arrays["sweep.at_maximum"] = np.array(sweep.at_maximum, bool)
    return arrays


def _metric_array(metric: np.ndarray | None) -> np.ndarray:
    return np.empty(0) if metric is None else metric


def _summary_arrays(summary: Summary) -> Arrays:
    arrays = {"n": summary.n, "mean": summary.mean, "squares": summary.squares}
    return {name: np.asarray(array, np.float64) for name, array in arrays.items()}


def _rows_arrays(sample: Sample) -> Arrays:
    return {
        "rows": sample.rows,
        "weights": np.asarray(sample.weights, np.float64),
        "groups": np.asarray(sample.groups, np.int32),
        "exact": sample.exact,
        "numbers": np.asarray(sample.numbers, np.int64),
    }


def _parts_arrays(parts: Sequence[Sample], d: int) -> Arrays:
    """The sizes are kept because sums are taken part by part, which decides their rounding."""
    sizes = np.array([part.size for part in parts if part.size], np.int64)
    return _rows_arrays(Sample.join([Sample.empty(d), *parts])) | {"parts": sizes}


class Section:
    """The arrays of an archive whose names start with one prefix."""

    def __init__(self, archive: Archive, prefix: str, d: int) -> None:
        self._archive, self._prefix, self._d = archive, prefix, d

    def state(self) -> State:
        discard, rows_read = self._summary("discard", None), self._count("rows_read")
        g, skipped = len(discard), self._count("rows_skipped", rows_read)
        absorbed = self._count("rows_absorbed", rows_read - skipped)
        retained = self._rows("retained", g, rows_read)
        state = State(
            seed=int(self._array("seed", np.uint64)),
            discard=discard,
            fringe=self._summary("fringe", g),
            leftovers=Leftovers(self._summary("compressed", None), retained),
            basis=self._summary("basis", g),
            total=self._summary("total", 1),
            ties=self._within("ties", np.float64, 0, 1, self._d),
            missing=self._within("missing", np.int64, 0, skipped, self._d),
            metric=self._metric(),
            sample=self._parts("sample", g, rows_read),
            pending=self._parts("pending", 0, rows_read),
            history=self._history(),
            rows_read=rows_read,
            rows_skipped=skipped,
            rows_absorbed=absorbed,
            basis_rows=self._count("basis_rows"),
            regroup_rows=self._count("regroup_rows"),
            isolated_since=self._count("isolated_since"),
            cost=float(self._within("cost", np.float64, 0, np.inf)),
            evaluations=self._count("evaluations"),
        )
        agree = (g > 0) == (absorbed > 0) and skipped + absorbed + state.pending_size <= rows_read
        require(agree, f"the row counts of {self._prefix} contradict its sets")
        return state

    def model(self, *, swept: bool) -> Model:
        weights = self._amounts("weights", None)
        require(weights.any(), f"{self._prefix}.weights has no positive value")
        k, d = len(weights), self._d
        centres = self._within("centres", np.float64, -_LARGEST, _LARGEST, k, d)
        variances = self._within("variances", np.float64, _LEAST_DIVISOR, _LARGEST, k, d)
        return Model(
            clusters=Clusters(weights, centres, variances),
            metric=self._metric(),
            counts=self._amounts("counts", k),
            inertia=float(self._within("inertia", np.float64, 0, np.inf)),
            sweep=self._sweep(k) if swept else None,
        )

    def _sweep(self, best: int) -> Sweep:
        tried = self._within("sweep.k", np.int64, 1, _MOST_COUNT, None)
        return Sweep(
            k=tried,
            error=self._array("sweep.error", np.float64, len(tried)),
            criterion=self._array("sweep.criterion", np.float64, len(tried)),
            best=best,
            clear=bool(self._array("sweep.clear", bool)),
            at_maximum=bool(self._array("sweep.at_maximum", bool)),
        )

    def _summary(self, name: str, g: int | None) -> Summary:
        n = self._amounts(f"{name}.n", g)
        mean = self._within(f"{name}.mean", np.float64, -_LARGEST, _LARGEST, len(n), self._d)
        return Summary(n, mean, self._amounts(f"{name}.squares", len(n), self._d))

    def _rows(self, name: str, g: int, rows_read: int) -> Sample:
        rows = self._array(f"{name}.rows", None, None, self._d)
        require(not unusable(rows).any(), f"{self._prefix}.{name}.rows has unusable values")
        return Sample(
            rows=rows,
            weights=self._amounts(f"{name}.weights", len(rows)),
            groups=self._within(f"{name}.groups", np.int32, ISOLATED, g - 1, len(rows)),
            exact=self._array(f"{name}.exact", bool, len(rows)),
            numbers=self._within(f"{name}.numbers", np.int64, -1, rows_read - 1, len(rows)),
        )

    def _parts(self, name: str, g: int, rows_read: int) -> tuple[Sample, ...]:
        whole = self._rows(name, g, rows_read)
        sizes = self._within(f"{name}.parts", np.int64, 1, whole.size, None)
        require(sizes.sum() == whole.size, f"{self._prefix}.{name}.parts does not add up")
        spans = pairwise([0, *sizes.cumsum()])
        return tuple(Sample(*(field[low:high] for field in whole)) for low, high in spans)

    def _metric(self) -> np.ndarray | None:
        metric = self._within("metric", np.float64, _LEAST_DIVISOR, _LARGEST, None)
        require(len(metric) in (0, self._d), f"{self._prefix}.metric has {len(metric)} values")
        return metric if len(metric) else None

    def _history(self) -> tuple[tuple[float, ...], ...]:
        table = self._amounts("history", None, 6)
        counts = table[:, [0, 3, 4, 5]]
        require((counts <= _MOST_COUNT).all(), f"{self._prefix}.history has impossible counts")
        return tuple(
            (int(rows), discard, compression, int(groups), int(retained), int(sample))
            for rows, discard, compression, groups, retained, sample in table.tolist()
        )

    def _count(self, name: str, most: int = _MOST_COUNT) -> int:
        return int(self._within(name, np.int64, 0, most))

    def _amounts(self, name: str, *shape: int | None) -> np.ndarray:
        return self._within(name, np.float64, 0, _LARGEST, *shape)

    def _within(
        self, name: str, dtype: type, least: float, most: float, *shape: int | None
    ) -> np.ndarray:
        array = self._array(name, dtype, *shape)
        outside = array[~((array >= least) & (array <= most))]
        if outside.size:
            raise ValueError(f"{self._prefix}.{name} holds {outside[0]}, which is out of range")
        return array

    def _array(self, name: str, dtype: type | None, *shape: int | None) -> np.ndarray:
        return self._archive.array(f"{self._prefix}.{name}", dtype, *shape)
