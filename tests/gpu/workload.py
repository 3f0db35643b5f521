"""A small run of every kernel. `python -m tests.gpu.workload` is what the sanitizers watch."""

import numpy as np
import pytest

from bfr_gpu.backends.cupy import general
from bfr_gpu.backends.cupy.job import new_job
from bfr_gpu.backends.protocol import Lottery, Shortlist, Table
from tests.gpu.harness import cupy_backend

# Columns and centres for the narrow, wide and tensor-core scans, none a whole number of tiles.
SHAPES = [(3, 5), (37, 70), (67, 261)]


def run_table(backend, rows, table):
    n, k = len(rows), len(table.centres)
    prepared, weights = backend.prepare(table), backend.upload(np.linspace(0, 2, n))
    shortlist = Shortlist(backend.upload(np.zeros(n, np.int32)), np.array([[0, k - 1]], np.int32))
    for load in backend.stream([rows, rows]):
        found = backend.assign(load, prepared, weights, moments=True, distances=True)
        backend.draw(load, prepared, weights, found, Lottery(0.0, np.full(k, 0.4), 1, 0))
    there = backend.upload(rows)
    backend.clip_cost(found, weights, 1.0)
    backend.assign(there, prepared)
    backend.assign(there, prepared, shortlist=shortlist)
    backend.blend(there, prepared, weights, shortlist)
    backend.download(backend.normalise(there))
    for given in weights, None:
        general.assign(backend.device, new_job(backend.device, there, prepared, given))
    backend.download(backend.scores(there, prepared))


def run(backend, dtype="f4", shapes=SHAPES):
    rng = np.random.default_rng(0)
    for d, k in shapes:
        rows = rng.integers(0, 2, (141, d)).astype(dtype)
        centres, precision = rng.random((k, d)), rng.uniform(1, 2, (k, d))
        centres[1] = centres[0] = rows[-1]  # a tie, to be rechecked
        for by_precision in False, True:
            run_table(backend, rows, Table(centres, None, precision, by_precision, cutoff=d / 2))
        backend.neighbours(centres[:11], centres, 3)


if __name__ == "__main__":
    with pytest.MonkeyPatch.context() as patch:
        gpu = cupy_backend(patch)
        run(gpu)
        assert not any(gpu.vetting.faults.values()), gpu.vetting.faults
        print("every kernel ran")
