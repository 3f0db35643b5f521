"""The `Backend` protocol on an NVIDIA GPU."""

import math
from collections.abc import Generator, Iterable
from typing import Any

import numpy as np

from bfr_gpu.backends.cupy import fast, general, neighbours, pipeline, sampling
from bfr_gpu.backends.cupy.device import Device
from bfr_gpu.backends.cupy.job import Job, new_job
from bfr_gpu.backends.cupy.programs import Program, c_type
from bfr_gpu.backends.cupy.staging import CHUNK_BYTES
from bfr_gpu.backends.cupy.tables import DeviceTable
from bfr_gpu.backends.cupy.totals import fetch_totals
from bfr_gpu.backends.cupy.vetting import Vetting
from bfr_gpu.backends.protocol import (
    Array,
    Assignment,
    Draw,
    Lottery,
    Memo,
    Moments,
    Shortlist,
    Table,
)


def _check_layout(name: str, array: Array, dtype: Any, shape: tuple[int, ...]) -> None:
    """Raw kernels see only a pointer, so they would read or write the wrong memory in silence."""
    if array is None:
        return
    if array.dtype != dtype or array.shape != shape or not array.flags.c_contiguous:
        raise ValueError(
            f"{name} must be a contiguous {np.dtype(dtype)} array of shape {shape}, "
            f"not {array.dtype} of shape {array.shape} and strides {array.strides}."
        )


def _check_rows(
    rows: Array,
    table: DeviceTable,
    weights: Array | None = None,
    shortlist: Shortlist | None = None,
) -> None:
    _check_layout("rows", rows, rows.dtype, (len(rows), table.d))
    _check_layout("weights", weights, np.float64, (len(rows),))
    if shortlist is not None:
        _check_layout("groups", shortlist.groups, np.int32, (len(rows),))


class CupyBackend:
    """See `Backend` for what each operation means. Raises `BackendError` without a working GPU."""

    name = "cupy"
    load_bytes = 256 << 20
    speed = 32.0

    def __init__(self) -> None:
        self.device = Device()
        self.vetting = Vetting(self.device)

    def upload(self, array: Any) -> Array:
        with self.device.active():
            return self.device.upload(array)

    def allocate(self, shape: tuple[int, ...], dtype: Any) -> Array:
        with self.device.active():
            return self.device.cupy.empty(shape, dtype)

    def download(self, array: Array, out: np.ndarray | None = None) -> np.ndarray:
        out = np.empty(array.shape, array.dtype) if out is None else out
        with self.device.active():
            self.device.read(array, out)
        return out

    def load_buffer(self, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        size = math.prod(shape)
        nbytes = size * np.dtype(dtype).itemsize
        # The pool rounds up to a power of two, which may waste only what staging would have taken.
        if (1 << (nbytes - 1).bit_length()) - nbytes > CHUNK_BYTES:
            return np.empty(shape, dtype)
        with self.device.active():
            return self.device.pinned(size, dtype).reshape(shape)

    def spare_bytes(self) -> int:
        """Half of what is free, since other programs may share the GPU."""
        with self.device.active():
            return self.device.free_bytes() // 2

    def stream(self, loads: Iterable[Any]) -> Generator[Array, None, None]:
        return pipeline.stream(self.device, loads)

    def normalise(self, rows: Array) -> Array:
        units = self.allocate(rows.shape, np.result_type(rows.dtype, np.float32))
        program = Program.of("normalise.cu", rows.dtype, UNIT=c_type(units.dtype))
        with self.device.active():
            threads = len(rows) * min(rows.shape[1], 8)
            self.device.launch(program, "normalise", threads, rows, *rows.shape, units)
        return units

    def prepare(self, table: Table) -> DeviceTable:
        with self.device.active():
            return DeviceTable(self.device, table)

    def assign(
        self,
        rows: Array,
        prepared: DeviceTable,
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
        """A shortlist is followed only if it is very short, as a dense scan suits the hardware."""
        _check_rows(rows, prepared, weights, shortlist)
        _check_layout("out", out, np.int32, (len(rows),))
        extras = {"moments": moments, "distances": distances, "mahalanobis": mahalanobis}
        with self.device.active():
            job = new_job(
                self.device, rows, prepared, weights, shortlist=shortlist, out=out, **extras
            )
            compared = self._run(job)
            totals = fetch_totals(self.device, prepared, job.totals)
        return Assignment(
            labels=job.labels,
            distances=job.distances,
            mahalanobis=job.mahalanobis,
            weight=totals.weight,
            cost=totals.cost,
            peak_cost=totals.peak_cost,
            n_invalid=totals.n_invalid,
            moments=totals.moments if moments else None,
            evaluations=len(rows) * compared,
        )

    def _run(self, job: Job) -> int:
        """Returns how many centres each row was compared with."""
        suited = fast.variants(self.device, job.rows.dtype, job.table, job.shortlist)
        variant = next(filter(self.vetting.passes, suited), None)
        if variant is None:
            general.assign(self.device, job)
        else:
            fast.assign(self.device, variant, job)
            if variant.shortlisted and job.shortlist is not None:
                return job.shortlist.candidates.shape[1]
        return job.table.k

    def clip_cost(self, found: Assignment, weights: Array | None, cap: float) -> tuple[float, int]:
        _check_layout("weights", weights, np.float64, found.labels.shape)
        with self.device.active():
            return sampling.clip_cost(self.device, found.distances, weights, cap)

    def draw(
        self,
        rows: Array,
        prepared: DeviceTable,
        weights: Array | None,
        found: Assignment,
        lottery: Lottery,
    ) -> Draw:
        assert found.distances is not None
        _check_rows(rows, prepared, weights)
        with self.device.active():
            return sampling.draw(self.device, rows, prepared, weights, found, lottery)

    def scores(self, rows: Array, prepared: DeviceTable, *, root: bool = False) -> Array:
        _check_rows(rows, prepared)
        with self.device.active():
            return general.scores(self.device, rows, prepared, root)

    def blend(
        self, rows: Array, prepared: DeviceTable, weights: Array, shortlist: Shortlist | None = None
    ) -> tuple[Moments, float, int]:
        _check_rows(rows, prepared, weights, shortlist)
        with self.device.active():
            totals, evaluations = general.blend(self.device, rows, prepared, weights, shortlist)
        return totals.moments, totals.cost, evaluations

    def neighbours(
        self, queries: np.ndarray, points: np.ndarray, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        with self.device.active():
            return neighbours.neighbours(self.device, queries, points, count)
