"""The one buffer that a kernel's sums come back in, laid out as in table.cuh."""

from typing import NamedTuple

import numpy as np

from bfr_gpu.backends.cupy.device import Device
from bfr_gpu.backends.cupy.tables import DeviceTable
from bfr_gpu.backends.protocol import Array, Moments

_HEADER = 4


class Totals(NamedTuple):
    cost: float
    peak_cost: float
    n_invalid: int
    listed: int  # rows appended to a list: those in doubt, or those drawn
    weight: np.ndarray  # (k,), accepted and rejected rows together
    moments: Moments  # `first` and `second` have no columns unless they were asked for


def zero_totals(device: Device, table: DeviceTable, moments: bool) -> Array:
    return device.cupy.zeros(_HEADER + 2 * table.k * (1 + moments * table.d), np.float64)


def fetch_totals(device: Device, table: DeviceTable, packed: Array) -> Totals:
    host = device.fetch(packed)
    header, weights, sums = np.split(host, [_HEADER, _HEADER + 2 * table.k])
    accepted, rejected = weights.reshape(2, table.k)
    first, second = sums.reshape(2, table.k, sums.size // (2 * table.k))
    return Totals(
        cost=float(header[0]),
        peak_cost=float(header[1]),
        n_invalid=int(header[2]),
        listed=int(header.view(np.uint64)[3]),
        weight=accepted + rejected,
        moments=Moments(accepted.copy(), first, second),
    )
