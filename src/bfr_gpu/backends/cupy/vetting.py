"""Each fast kernel must agree with the general path, on this device, before it is used."""

import threading
import warnings

import numpy as np

from bfr_gpu.backends.cupy import fast, general
from bfr_gpu.backends.cupy.device import Device
from bfr_gpu.backends.cupy.job import Job, new_job
from bfr_gpu.backends.cupy.tables import DeviceTable
from bfr_gpu.backends.cupy.totals import fetch_totals
from bfr_gpu.backends.protocol import Shortlist, Table


def _trial(variant: fast.Variant) -> tuple[np.ndarray, Table, np.ndarray]:
    """Rows, a table and weights with ragged tiles, ties, rejections and an invalid row."""
    rng = np.random.default_rng(0)
    n, d, k = 300, 37, (fast.TENSOR_GROUP if variant.tensor else variant.group) + 5
    top = 1 if variant.dtype.kind == "b" else 100
    rows = rng.uniform(0, top, (n, d))
    rows = (rows if variant.dtype.kind == "f" else rows.round()).astype(variant.dtype)
    centres = rows[:k] + rng.normal(0, top / 10, (k, d))
    precision = rng.uniform(0.8, 1.2, (k, d)) * 10 / top**2
    bias = rng.uniform(0, 1, k)
    centres[-1], precision[-1], bias[-1] = centres[1], precision[1], bias[1]
    if variant.dtype.kind == "f":
        rows[-2, 3] = np.nan
    table = Table(centres, rng.uniform(0.5, 2, d), precision, variant.by_precision, bias, d)
    return rows, table, rng.integers(0, 4, n) / 2


def _results(device: Device, job: Job) -> tuple[dict[str, np.ndarray], int]:
    """Everything that a job computed, and how many rows a screen left in doubt."""
    totals = fetch_totals(device, job.table, job.totals)
    results = {name: getattr(job, name).get() for name in ("labels", "distances", "mahalanobis")}
    results["totals"] = np.array([totals.cost, totals.peak_cost, totals.n_invalid, *totals.weight])
    results["moments"] = np.concatenate(totals.moments, axis=None)
    return results, totals.listed


def _fault(device: Device, variant: fast.Variant) -> str | None:
    """What is wrong with a variant, if anything."""
    rows, table, weights = _trial(variant)
    inputs = device.upload(rows), DeviceTable(device, table), device.upload(weights)
    # Both groups list every centre, in opposite orders.
    centres, groups = np.arange(len(table.centres)), np.arange(len(rows), dtype=np.int32) % 2
    everyone = Shortlist(device.upload(groups), np.array([centres, centres[::-1]], np.int32))
    reference, candidate = new_job(device, *inputs), new_job(device, *inputs, shortlist=everyone)
    general.assign(device, reference)
    expected, _ = _results(device, reference)
    try:
        with device.active():
            fast.assign(device, variant, candidate)
            found, in_doubt = _results(device, candidate)
    except MemoryError:
        raise  # This says nothing about the kernel, so it is tried again next time.
    except Exception as error:
        return f"it does not compile or run ({error})"
    for name, values in expected.items():
        if not np.allclose(found[name], values, rtol=1e-9, atol=1e-9, equal_nan=True):
            return f"its {name} differ from those of the general kernels"
    return "it settles too few rows" if in_doubt > len(rows) // 2 else None


class Vetting:
    """Remembers which variants have passed."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._lock = threading.Lock()
        self.faults: dict[fast.Variant, str | None] = {}

    def passes(self, variant: fast.Variant) -> bool:
        with self._lock:
            if variant not in self.faults:
                self.faults[variant] = fault = _fault(self._device, variant)
                if fault:
                    message = f"The {variant} is not used, since {fault}. Slower kernels run."
                    warnings.warn(message, RuntimeWarning, stacklevel=2)
            return self.faults[variant] is None
