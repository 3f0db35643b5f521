"""Launchers of lottery.cu."""

import math
from typing import Any

import numpy as np

from bfr_gpu import threads
from bfr_gpu.backends.cupy.device import Device
from bfr_gpu.backends.cupy.programs import Program
from bfr_gpu.backends.cupy.tables import DeviceTable
from bfr_gpu.backends.cupy.totals import fetch_totals, zero_totals
from bfr_gpu.backends.hashing import MULTIPLIERS
from bfr_gpu.backends.protocol import Array, Assignment, Draw, Lottery


def _program(dtype: Any) -> Program:
    spread, first, second = (f"{value}u" for value in MULTIPLIERS)
    return Program.of("lottery.cu", dtype, HASH_SPREAD=spread, HASH_FIRST=first, HASH_SECOND=second)


def clip_cost(
    device: Device, distances: Array, weights: Array | None, cap: float
) -> tuple[float, int]:
    totals, n = device.cupy.zeros(2, np.float64), len(distances)
    device.launch(_program(np.float32), "clip_cost", n, distances, weights, n, float(cap), totals)
    below, n_capped = device.fetch(totals)
    return float(below), int(n_capped)


def _fetch_winners(
    device: Device, rows: Array, labels: Array, winners: Array, chances: Array, count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The first four fields of a `Draw`."""
    d = rows.shape[1]
    host = np.empty(0, np.int64)
    if count:
        words = 3 * count + math.ceil(count * d * rows.dtype.itemsize / 8)
        parcel = device.cupy.empty(words, np.int64)
        inputs = rows, d, labels, winners, chances, count
        device.launch(_program(rows.dtype), "gather", count * d, *inputs, parcel)
        host = device.fetch(parcel)
    positions, chance_bits, wide_labels = host[: 3 * count].reshape(3, count)
    values = host[3 * count :].view(rows.dtype)[: count * d].reshape(count, d)
    order = np.argsort(positions)
    return (
        positions[order],
        threads.take(values, order),
        wide_labels[order].astype(np.int32),
        chance_bits[order].view(np.float64),
    )


def draw(
    device: Device,
    rows: Array,
    table: DeviceTable,
    weights: Array | None,
    found: Assignment,
    lottery: Lottery,
) -> Draw:
    n = len(rows)
    winners, chances = device.cupy.empty(n, np.int64), device.cupy.empty(n, np.float64)
    packed = zero_totals(device, table, moments=True)
    inputs = rows, n, table.packed, weights, found.labels, found.distances
    odds = float(lottery.per_cost), device.upload(np.asarray(lottery.per_weight, np.float64))
    rules = np.uint64(lottery.key), int(lottery.first_row), int(lottery.isolate_all)
    width, outputs = device.threads_for_spans(n), (winners, chances, packed)
    device.launch(_program(rows.dtype), "draw", width, *inputs, *odds, *rules, *outputs)
    totals = fetch_totals(device, table, packed)
    drawn = _fetch_winners(device, rows, found.labels, winners, chances, totals.listed)
    return Draw(*drawn, totals.moments)
