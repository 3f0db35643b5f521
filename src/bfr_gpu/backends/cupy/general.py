"""The general path: float64 elementwise and reduction kernels, for any d, k and dtype.

Rows are taken in blocks, so that a table of scores takes no more than the screen's scratch would.
"""

from collections.abc import Iterator

import numpy as np

from bfr_gpu.backends.cupy.device import Device
from bfr_gpu.backends.cupy.job import Job
from bfr_gpu.backends.cupy.programs import Elementwise, Reduction, read_source
from bfr_gpu.backends.cupy.tables import DeviceTable
from bfr_gpu.backends.cupy.totals import Totals, fetch_totals, zero_totals
from bfr_gpu.backends.protocol import Array, Shortlist

_LEAST_BLOCK_BYTES = 4 << 20

# A thread per row and candidate. At a width of k, the candidates are the centres themselves.
_CANDIDATE = """
    const Table table(&packed[0]);
    const T* row = &rows[0] + i / width * table.d;
    const int j = width == table.k ? i % width : candidates[group * width + i % width];
"""
_CANDIDATE_PARAMS = "raw T rows, raw float64 packed, int32 group, raw int32 candidates, int64 width"

_SCORE = Elementwise(
    "bfr_score",
    f"{_CANDIDATE_PARAMS}, bool root",
    "float64 score",
    _CANDIDATE
    + """
    const double sum =
        width == table.k ? table.scan_score(row, j) : table.score(table.measure(row, j), j);
    score = root ? sqrt(sum) : sum;
    """,
)

_SHARE = Elementwise(
    "bfr_share",
    f"{_CANDIDATE_PARAMS}, float64 score, float64 evidence, float64 weight",
    "raw float64 packed_totals",
    _CANDIDATE
    + """
    const Totals totals(&packed_totals[0], table);
    const double share = exp(-0.5 * score - evidence), part = share * weight;
    if (i % width == 0 && fabs(evidence) < infinite()) {
      atomicAdd(totals.cost, -2 * weight * evidence);
    }
    if (share > 1e-9) {
      atomicAdd(totals.weight + j, part);
      for (int column = 0; column < table.d; ++column) {
        const long long cell = (long long)j * table.d + column;
        const double gap = (double)row[column] - table.centres[cell];
        totals.add_moments(cell, part * gap, part * gap * gap);
      }
    }
    """,
)

_SETTLE = Elementwise(
    "bfr_settle",
    "raw T rows, raw float64 packed, int32 pick, float64 weight",
    "int32 label, float64 distance, float64 mahalanobis, raw float64 packed_totals",
    """
    const Table table(&packed[0]);
    const Totals totals(&packed_totals[0], table);
    const Measure sums = table.measure(&rows[0] + (long long)i * table.d, pick);
    label = table.label(sums, pick);
    distance = label == INVALID ? not_a_number() : sums.distance;
    mahalanobis = label == INVALID ? not_a_number() : sums.mahalanobis;
    if (label == INVALID) {
      atomicAdd(totals.n_invalid, 1.0);
    } else {
      atomicAdd(totals.weight + table.bin(label), weight);
      atomicAdd(totals.cost, weight * sums.distance);
      totals.raise_peak(weight * sums.distance);
    }
    """,
)

_ADD_MOMENTS = Elementwise(
    "bfr_add_moments",
    "T value, raw float64 packed, int32 label, float64 weight",
    "raw float64 packed_totals",
    """
    if (label >= 0 && weight > 0) {
      const Table table(&packed[0]);
      const long long cell = (long long)label * table.d + i % table.d;
      const double gap = (double)value - table.centres[cell];
      Totals(&packed_totals[0], table).add_moments(cell, weight * gap, weight * gap * gap);
    }
    """,
)

_STANDARDISE = Elementwise(
    "bfr_standardise",
    "T value, float64 origin, float64 unit",
    "float32 scaled",
    "scaled = (float)(((double)value - origin) * unit)",
)

_PICK = Reduction(
    "bfr_pick",
    "float64 score, int32 centre",
    "int32 pick",
    map_expr="Choice(score, centre)",
    reduce_expr="better(a, b)",
    post_map_expr="pick = a.centre",
    identity="Choice()",
    reduce_type="Choice",
    preamble=read_source("table.cuh") + read_source("reductions.cuh"),
)

_LOG_SUM = _PICK._replace(
    name="bfr_log_sum",
    in_params="float64 score, float64 factor",
    out_params="float64 evidence",
    map_expr="factor * score",
    reduce_expr="log_add(a, b)",
    post_map_expr="evidence = a",
    identity="-infinite()",
    reduce_type="double",
)


def _blocks(rows: Array, width: int) -> Iterator[slice]:
    step = max(1, max(2 * rows.size, _LEAST_BLOCK_BYTES) // (8 * width))
    return (slice(start, start + step) for start in range(0, len(rows), step))


def _candidates(
    device: Device, table: DeviceTable, shortlist: Shortlist | None
) -> tuple[Array | None, Array, int]:
    """Each row's group, the candidates of each group, and how many those are."""
    if shortlist is None or shortlist.candidates.shape[1] >= table.k:
        return None, device.cupy.empty(1, np.int32), table.k
    candidates = device.upload(shortlist.candidates.astype(np.int32, copy=False))
    return shortlist.groups, candidates, candidates.shape[1]


def scores(device: Device, rows: Array, table: DeviceTable, root: bool = False) -> Array:
    _, candidates, width = _candidates(device, table, None)
    result = device.cupy.empty((len(rows), width), np.float64)
    device.run(_SCORE, rows, table.packed, 0, candidates, width, root, result)
    return result


def assign(device: Device, job: Job) -> None:
    empty, table = device.cupy.empty, job.table
    centres = device.upload(np.arange(table.k, dtype=np.int32))
    for block in _blocks(job.rows, table.k + 3):
        rows, labels = job.rows[block], job.labels[block]
        weights = 1.0 if job.weights is None else job.weights[block]
        measures = [
            empty(len(rows), np.float64) if wanted is None else wanted[block]
            for wanted in (job.distances, job.mahalanobis)
        ]
        picks = empty(len(rows), np.int32)
        device.run(_PICK, scores(device, rows, table), centres, picks, axis=1)
        device.run(_SETTLE, rows, table.packed, picks, weights, labels, *measures, job.totals)
        if job.moments:
            column = 1.0 if job.weights is None else job.weights[block, None]
            device.run(_ADD_MOMENTS, rows, table.packed, labels[:, None], column, job.totals)


def blend(
    device: Device, rows: Array, table: DeviceTable, weights: Array, shortlist: Shortlist | None
) -> tuple[Totals, int]:
    """The totals of the shares, and the comparisons made."""
    groups, candidates, width = _candidates(device, table, shortlist)
    totals = zero_totals(device, table, moments=True)
    for block in _blocks(rows, width + 1):
        part, group = rows[block], 0 if groups is None else groups[block, None]
        pairs = part, table.packed, group, candidates, width
        score = device.cupy.empty((len(part), width), np.float64)
        evidence = device.cupy.empty(len(part), np.float64)
        device.run(_SCORE, *pairs, False, score)
        device.run(_LOG_SUM, score, -0.5, evidence, axis=1)
        device.run(_SHARE, *pairs, score, evidence[:, None], weights[block, None], totals)
        del score  # or two blocks' tables would exist at once
    return fetch_totals(device, table, totals), len(rows) * width


def standardise(device: Device, rows: Array, origin: np.ndarray, unit: float, out: Array) -> None:
    """Write (rows - origin) * unit to the float32 array `out`, which may be strided."""
    device.run(_STANDARDISE, rows, device.upload(origin), unit, out)
