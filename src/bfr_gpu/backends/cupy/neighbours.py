"""The launcher of neighbours.cu."""

import math

import numpy as np

from bfr_gpu.backends.cupy.device import Device
from bfr_gpu.backends.cupy.general import standardise
from bfr_gpu.backends.cupy.programs import WARP, Program
from bfr_gpu.backends.cupy.tables import thinned
from bfr_gpu.backends.protocol import Array

_PROGRAM = Program.of("neighbours.cu", np.float32)
_QUERIES_PER_THREAD = 8  # as in neighbours.cu
_BLOCK_BYTES = 64 << 20


def _send(device: Device, host: np.ndarray, origin: np.ndarray, unit: float, out: Array) -> None:
    """Standardise host rows into `out`, never holding all of them on the device in float64."""
    step = max(1, _BLOCK_BYTES // (8 * host.shape[1]))
    for start in range(0, len(host), step):
        block = slice(start, start + step)
        standardise(device, device.upload(host[block]), origin, unit, out[block])


def _nearest_keys(device: Device, queries: Array, columns: Array, count: int) -> np.ndarray:
    """For each query, `count` keys: a float32 distance's bits above a point's number."""
    d, n_points = columns.shape
    step = max(1, _BLOCK_BYTES // (4 * n_points))
    table = device.cupy.empty((min(step, len(queries)), n_points), np.float32)
    keys = device.cupy.empty((len(queries), count), np.uint64)
    for start in range(0, len(queries), step):
        part, nearest = queries[start : start + step], keys[start : start + step]
        n = len(part)
        threads = math.ceil(n / _QUERIES_PER_THREAD) * n_points
        device.launch(_PROGRAM, "tabulate", threads, part, n, columns, n_points, d, table)
        device.launch(_PROGRAM, "select_nearest", n * WARP, table, n, n_points, count, nearest)
    return keys.get()


def neighbours(
    device: Device, queries: np.ndarray, points: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    origin = np.median(thinned(points).astype(np.float64), axis=0)
    reach = float(np.abs(thinned(points) - origin).max() or np.abs(points - origin).max() or 1)
    scaled_queries = device.cupy.empty(queries.shape, np.float32)
    columns = device.cupy.empty(points.shape[::-1], np.float32)
    _send(device, queries, origin, 1 / reach, scaled_queries)
    _send(device, points, origin, 1 / reach, columns.T)
    keys = _nearest_keys(device, scaled_queries, columns, int(count))
    distances = (keys >> 32).astype(np.uint32).view(np.float32).astype(np.float64)
    return (keys & 0xFFFFFFFF).astype(np.int32), distances * reach * reach
