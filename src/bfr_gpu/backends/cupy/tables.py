"""A `Table` on the device, in the layout that table.cuh reads."""

from typing import Any

import numpy as np

from bfr_gpu import threads
from bfr_gpu.backends.cupy.device import Device
from bfr_gpu.backends.cupy.programs import Elementwise
from bfr_gpu.backends.protocol import Table

_TRANSPOSE = Elementwise(
    "bfr_transpose",
    "int64 start, int64 k, int64 d, int64 planes",
    "raw float64 packed",
    """
    const long long cells = k * d, plane = i / cells, column = i % cells / k, j = i % k;
    packed[start + planes * cells + i] = packed[start + plane * cells + j * d + column];
    """,
)


def thinned(points: np.ndarray) -> np.ndarray:
    """At most 63 evenly spaced points, whose median is central enough and cheap."""
    return points[:: len(points) // 63 + 1]


def _frame(table: Table, metric: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """The origin, gains and unit that bring the centres into [-1, 1]. See bounds.cuh."""
    origin = np.median(thinned(table.centres), axis=0)
    reach = np.maximum(table.centres.max(axis=0) - origin, origin - table.centres.min(axis=0))
    if table.by_precision:
        assert table.precision is not None
        metric = table.precision.max(axis=0)
    gain = np.sqrt(metric)
    unit = 1 / max(float((reach * gain).max()) or 1.0, 1e-140)
    return origin, gain * unit, unit


class DeviceTable:
    """What `prepare` returns."""

    def __init__(self, device: Device, table: Table) -> None:
        self.k, self.d = table.centres.shape
        self.by_precision = bool(table.by_precision)
        self.terms: dict[object, Any] = {}  # each scan's own form of the table, made on first use

        metric = np.ones(self.d) if table.metric is None else table.metric
        bias = np.zeros(self.k) if table.bias is None else table.bias
        planes = [table.centres] if table.precision is None else [table.centres, table.precision]
        origin, gain, unit = _frame(table, metric)
        header = np.array([self.k, self.d, len(planes) - 1, self.by_precision, table.cutoff, unit])
        fields = header, metric, bias, origin, gain, *planes
        host = device.pinned(sum(field.size for field in fields), np.float64)
        threads.join([field.reshape(-1) for field in fields], out=host)

        cells = len(planes) * self.k * self.d
        self.packed = device.cupy.empty(host.size + cells, np.float64)
        device.write(self.packed[: host.size], host, owned=True)
        sizes = host.size - cells, self.k, self.d, len(planes)
        device.run(_TRANSPOSE, *sizes, self.packed, size=cells)
        device.synchronize()  # A model keeps its tables, and may next use them on another stream.
