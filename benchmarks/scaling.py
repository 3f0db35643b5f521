"""How a fit scales on Dask, and what checkpoints cost.

    python benchmarks/scaling.py [--quick] [--seconds 25]

Needs two idle cores. The rows are .npy shards in a temporary folder, which the workers read. A
long job lists the same shards several times, so it needs little disk and stays in the page cache.
"""

import argparse
import math
import os
import platform
import tempfile
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

import numpy as np
from distributed import get_task_stream
from mixtures import mixture

import bfr_gpu
from bfr_gpu import dask as bfr_dask
from bfr_gpu.checkpoint import Checkpointer
from bfr_gpu.dask.graph import FAN_IN

FILES, STREAMS, COLUMNS = 8, 32, 32
DEFAULT_INTERVAL = 60
ESTIMATE_WORKERS, ESTIMATE_BYTES, ESTIMATE_STREAMS = 100, 10e12, 512
DISK_BYTES_PER_SECOND = 200e6


class Run(NamedTuple):
    model: bfr_gpu.BFR
    seconds: float
    bytes_sent: int
    bytes_made: int
    task_seconds: dict[str, list[float]]


def write_shards(folder, rows_per_file, k):
    rows = mixture(FILES * rows_per_file, COLUMNS, k, gap=12).rows
    paths = [folder / f"part-{i}.npy" for i in range(FILES)]
    for path, part in zip(paths, np.split(rows, FILES), strict=True):
        np.save(path, part)
    return paths


def timed(function, *args, **kwargs):
    start = perf_counter()
    return function(*args, **kwargs), perf_counter() - start


def bytes_between_workers(client):
    return sum(client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total).values())


def fit_on(client, paths, params):
    before = bytes_between_workers(client)
    with get_task_stream(client) as log:
        model, seconds = timed(bfr_dask.BFR(**params).fit, paths, streams=STREAMS)
    tasks = {}
    for record in log.data:
        spans = [s["stop"] - s["start"] for s in record["startstops"] if s["action"] == "compute"]
        tasks.setdefault(str(record["key"]).split("-")[0], []).extend(spans)
    made = sum(record["nbytes"] for record in log.data)
    return Run(model, seconds, bytes_between_workers(client) - before, made, tasks)


def warm_up(client, paths, params):
    """Each worker imports the package and loads its kernels."""
    client.run(lambda: bfr_gpu.BFR(**params).fit(paths[0]).n_clusters_)


def repeats_for(client, paths, params, seconds):
    """How often to list the shards for one worker to need this long."""

    def time_for(repeats):
        return timed(bfr_dask.BFR(**params).fit, paths * repeats, streams=1)[1]

    each = max((time_for(9) - time_for(1)) / 8, 1e-3)
    # A multiple of 40 gives every stream the same rows, also in the job a tenth as long.
    return 40 * math.ceil(seconds / each / 40)


def report_scaling(one, two, tenth, rows):
    print(f"{rows:,} rows in {STREAMS} streams")
    print(f"  one worker   {one.seconds:7.1f} s")
    print(f"  two workers  {two.seconds:7.1f} s, {one.seconds / two.seconds:.2f}x as fast")
    print("Bytes sent between two workers, of all the summaries that tasks returned")
    for run, n in ((tenth, rows // 10), (two, rows)):
        print(f"  {n:15,} rows  {run.bytes_sent / 1e6:7.1f} MB of {run.bytes_made / 1e6:.1f} MB")


def report_error(spread, single, paths):
    print(f"Error against one machine: {spread.score(paths) / single.score(paths):.4f}")


def report_checkpoints(paths, params, folder):
    saves, save = [], Checkpointer._save
    Checkpointer._save = lambda self: saves.append(timed(save, self)[1])
    try:
        bfr_gpu.BFR(**params).fit(paths, checkpoint=folder / "job", checkpoint_every=0)
    finally:
        Checkpointer._save = save
    mean, size = np.mean(saves), (folder / "job").stat().st_size
    print(
        f"A checkpoint of {size / 1e6:.1f} MB takes {1e3 * mean:.0f} ms (at most "
        f"{1e3 * max(saves):.0f} ms): {100 * mean / DEFAULT_INTERVAL:.3f}% of the default interval"
    )


def report_estimate(run, rows):
    rate = rows * COLUMNS * 4 / sum(run.task_seconds["read"])
    levels = math.ceil(math.log(ESTIMATE_STREAMS, FAN_IN)) - 1
    merge, finish = np.mean(run.task_seconds["merge"]), run.task_seconds["conclude"][0]
    rounds = math.ceil(ESTIMATE_STREAMS / ESTIMATE_WORKERS)
    print(f"ESTIMATE, not a measurement: {ESTIMATE_WORKERS} workers, {ESTIMATE_BYTES / 1e12:g} TB")
    print("  time = ceil(streams / workers) x (bytes / streams) / rate + levels x merge + finish")
    for name, speed in (("as measured", rate), ("storage-bound", min(rate, DISK_BYTES_PER_SECOND))):
        total = rounds * ESTIMATE_BYTES / ESTIMATE_STREAMS / speed + levels * merge + finish
        print(
            f"  {name}: {rounds} x ({ESTIMATE_BYTES:.0e} B / {ESTIMATE_STREAMS}) / "
            f"{speed / 1e6:.0f} MB/s + {levels} x {merge:.2f} s + {finish:.2f} s = {total:,.0f} s"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="a small job, to try the script")
    parser.add_argument("--seconds", type=float, default=25, help="of reading, for one worker")
    args = parser.parse_args()
    rows_per_file, k = (5000, 8) if args.quick else (250_000, 64)
    params = {"n_clusters": k, "backend": "numba", "random_state": 0}
    print(f"{platform.machine()}, {os.cpu_count()} cores; {COLUMNS} float32 columns, k={k}")
    with tempfile.TemporaryDirectory() as name:
        paths = write_shards(Path(name), rows_per_file, k)
        with bfr_dask.connect(workers=1) as client:
            warm_up(client, paths, params)
            repeats = 40 if args.quick else repeats_for(client, paths, params, args.seconds)
            one = fit_on(client, paths * repeats, params)
        with bfr_dask.connect(workers=2) as client:
            warm_up(client, paths, params)
            two = fit_on(client, paths * repeats, params)
            tenth = fit_on(client, paths * (repeats // 10), params)
        rows = repeats * FILES * rows_per_file
        report_scaling(one, two, tenth, rows)
        two.model.save(Path(name) / "model")
        single = bfr_gpu.BFR(**params).fit(paths * repeats)
        report_error(bfr_gpu.BFR.load(Path(name) / "model"), single, paths)
        report_checkpoints(paths * 4, params, Path(name))
        report_estimate(two, rows)


if __name__ == "__main__":
    main()
