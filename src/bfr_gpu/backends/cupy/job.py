"""The inputs and outputs of one assignment, whichever kernels carry it out."""

from typing import NamedTuple

import numpy as np

from bfr_gpu.backends.cupy.device import Device
from bfr_gpu.backends.cupy.tables import DeviceTable
from bfr_gpu.backends.cupy.totals import zero_totals
from bfr_gpu.backends.protocol import Array, Shortlist


class Job(NamedTuple):
    rows: Array
    table: DeviceTable
    weights: Array | None
    moments: bool
    labels: Array
    distances: Array | None
    mahalanobis: Array | None
    totals: Array
    shortlist: Shortlist | None


def new_job(
    device: Device,
    rows: Array,
    table: DeviceTable,
    weights: Array | None,
    *,
    moments: bool = True,
    distances: bool = True,
    mahalanobis: bool = True,
    shortlist: Shortlist | None = None,
    out: Array | None = None,
) -> Job:
    """A job with its outputs allocated."""
    empty = device.cupy.empty
    return Job(
        rows=rows,
        table=table,
        weights=weights,
        moments=moments,
        labels=empty(len(rows), np.int32) if out is None else out,
        distances=empty(len(rows), np.float64) if distances else None,
        mahalanobis=empty(len(rows), np.float64) if mahalanobis else None,
        totals=zero_totals(device, table, moments),
        shortlist=shortlist,
    )
