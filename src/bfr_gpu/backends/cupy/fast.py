"""Launchers of the direct scan, and of the two screens that can spare it most rows."""

import math
from typing import Any, NamedTuple

import numpy as np

from bfr_gpu.backends.cupy.device import Device
from bfr_gpu.backends.cupy.job import Job
from bfr_gpu.backends.cupy.programs import TILE, WARP, Program
from bfr_gpu.backends.cupy.tables import DeviceTable
from bfr_gpu.backends.protocol import Array, Shortlist

# How many centres a thread scans at once.
NARROW_GROUP, WIDE_GROUP, TENSOR_GROUP = 16, 64, 64

_TENSOR_CAPABILITY = 75
_LEAST_TENSOR_CELLS = 1 << 11
_STRIPS, _TENSOR_BLOCKS = 2, 3  # of 16 rows to a warp; at once on a processor
_LEAST_SCRATCH_BYTES = 4 << 20
_CANDIDATE_COST = 128  # an estimate: how many centres a dense scan does in one gather's time


class Variant(NamedTuple):
    """One specialisation of the kernels."""

    dtype: np.dtype
    by_precision: bool
    group: int
    tensor: bool = False
    shortlisted: bool = False

    def program(self, filename: str, group: int, **macros: int) -> Program:
        macros = {"BY_PRECISION": int(self.by_precision), "GROUP": group, **macros}
        return Program.of(filename, self.dtype, **macros)

    def __str__(self) -> str:
        kind = "tensor-core" if self.tensor else "shortlist" if self.shortlisted else "direct"
        return f"{kind} kernel for {self.dtype} rows"


def variants(
    device: Device, dtype: Any, table: DeviceTable, shortlist: Shortlist | None = None
) -> list[Variant]:
    """The variants that suit a table, fastest first."""
    group = NARROW_GROUP if table.k <= 2 * NARROW_GROUP else WIDE_GROUP
    plain = Variant(np.dtype(dtype), table.by_precision, group)
    large = group == WIDE_GROUP and table.d >= 16 and table.k * table.d >= _LEAST_TENSOR_CELLS
    suited = [plain]
    if large and device.capability >= _TENSOR_CAPABILITY:
        suited.insert(0, plain._replace(tensor=True))
    if shortlist is not None and shortlist.candidates.shape[1] * _CANDIDATE_COST <= table.k:
        suited.insert(0, plain._replace(shortlisted=True))
    return suited


def _terms(
    device: Device, program: Program, table: DeviceTable, group: int, per_centre: int, dtype: Any
) -> tuple[Array, Array]:
    """The table as a program's scan reads it: the terms, and each centre's constant."""
    if (program.filename, group) not in table.terms:
        padded = math.ceil(table.k / group) * group
        terms = device.cupy.empty(padded * per_centre, dtype)
        constants = device.cupy.empty(padded, np.float32)
        device.launch(program, "pack_terms", padded * WARP, table.packed, padded, terms, constants)
        device.synchronize()  # before a thread on another stream can find them
        table.terms[program.filename, group] = terms, constants
    return table.terms[program.filename, group]


def screen(device: Device, variant: Variant, job: Job) -> Array:
    """Put likely picks in the labels, and return lower bounds on all other centres' scores."""
    rows, table = job.rows, job.table
    program = variant.program("tensor.cu", TENSOR_GROUP, STRIPS=_STRIPS, BLOCKS=_TENSOR_BLOCKS)
    steps = math.ceil(table.d / (8 if variant.by_precision else 16))
    terms = _terms(device, program, table, TENSOR_GROUP, 8 * steps, np.uint32)
    words = 4 * steps * _STRIPS  # of scratch, for each thread
    affordable = max(2 * rows.size, _LEAST_SCRATCH_BYTES) // (4 * words)
    # Blocks beyond those that run at once would only need more scratch.
    threads = min(len(rows), affordable + 1, device.processors * _TENSOR_BLOCKS * TILE)
    scratch = device.cupy.empty(device.blocks_for(threads) * TILE * words, np.uint32)
    bounds = device.cupy.empty(len(rows), np.float32)
    inputs = rows, len(rows), table.packed, *terms, steps
    device.launch(program, "screen", threads, *inputs, scratch, job.labels, bounds)
    return bounds


def _choose(device: Device, job: Job) -> Array:
    """Put each row's best candidate in the labels, and return bounds that let it stand."""
    assert job.shortlist is not None
    rows, (groups, candidates) = job.rows, job.shortlist
    lists = groups, device.upload(candidates.astype(np.int32, copy=False)), candidates.shape[1]
    bounds = device.cupy.empty(len(rows), np.float32)
    program, threads = Program.of("shortlist.cu", rows.dtype), len(rows) * min(job.table.d, 8)
    inputs = rows, len(rows), job.table.packed, *lists
    device.launch(program, "choose", threads, *inputs, job.labels, bounds)
    return bounds


def assign(device: Device, variant: Variant, job: Job) -> None:
    rows, table, n = job.rows, job.table, len(job.rows)
    direct, settle = (
        variant.program("direct.cu", variant.group),
        Program.of("settle.cu", rows.dtype),
    )
    per_centre = table.d * (1 + variant.by_precision)
    terms = _terms(device, direct, table, variant.group, per_centre, np.float32)
    inputs, doubts = (rows, n, table.packed), None
    ledger = job.weights, job.labels, job.distances, job.mahalanobis, job.totals
    if variant.tensor or variant.shortlisted:
        bounds = screen(device, variant, job) if variant.tensor else _choose(device, job)
        doubts = device.cupy.empty(n, np.int64)
        device.launch(settle, "prove", n, *inputs, bounds, doubts, *ledger)
    device.launch(direct, "scan", n, *inputs, *terms, doubts, *ledger)
    sums = job.weights, job.labels, int(job.moments), job.totals
    device.launch(settle, "tally", device.threads_for_spans(n), *inputs, *sums)
