"""Test the GPU back end on this machine's GPU, then measure the pass. It needs no installation.

python benchmarks/gpu_check.py
"""

import argparse
import json
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import time
from copy import deepcopy
from datetime import UTC, datetime
from operator import setitem
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[1]
IMPORT_PATHS = [str(ROOT / "src"), str(ROOT)]
if __name__ == "__main__":
    sys.path[:0] = IMPORT_PATHS

from benchmarks.mixtures import mixture  # noqa: E402
from bfr_gpu import BFR, threads  # noqa: E402
from bfr_gpu.backends import BackendError, get_backend  # noqa: E402

SHAPES = [(64_000_000, 32, 64), (16_000_000, 128, 256), (16_000_000, 128, 4096)]
MEMORY_LIMITS = ["1GiB", "16GiB"]
COPY_BYTES = 256 << 20
DISTINCT_ROWS = 500_000  # repeated to fill a shape, since drawing all its rows takes minutes
REPEATS = 3

PYTEST = [sys.executable, "-m", "pytest", "-q", "-rfEs", "--skip-missing-packages"]
PYTEST += ["-m", "not emulated"]  # They say nothing about this GPU, and take long to build.
# Each command, and the most seconds that it may take. They leave over two minutes for measuring.
TESTS = {
    "tests/gpu": ([*PYTEST, "tests/gpu"], 110),
    "tests on the cupy back end": ([*PYTEST, "--ignore=tests/gpu", "-k", "cupy"], 160),
}
SANITIZER_SECONDS = 35


def run_command(command, seconds):
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(IMPORT_PATHS)}
    start = time.perf_counter()
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        try:
            done = subprocess.run(
                command, cwd=ROOT, env=environment, stdout=log, stderr=log, timeout=seconds
            )
            outcome = "failed" if done.returncode else "passed"
        except subprocess.TimeoutExpired:
            outcome = "timed out"
        log.seek(0)
        output = log.read()[-20_000:]
    return {"outcome": outcome, "seconds": time.perf_counter() - start, "output": output}


def run_checks():
    """Yield each check's name and result."""
    for name, (command, seconds) in TESTS.items():
        yield name, run_command(command, seconds)
    sanitizer = shutil.which("compute-sanitizer")
    for tool in "memcheck", "racecheck":
        if sanitizer is None:
            yield tool, {"outcome": "skipped", "output": "compute-sanitizer is not on PATH"}
            continue
        command = [sanitizer, "--tool", tool, "--error-exitcode", "1"]
        command += [sys.executable, "-m", "tests.gpu.workload"]
        yield tool, run_command(command, SANITIZER_SECONDS)


def describe_machine(device):
    runtime = device.cupy.cuda.runtime
    card = runtime.getDeviceProperties(device.id)
    query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    return {
        "card": card["name"].decode(),
        "memory_bytes": card["totalGlobalMem"],
        "compute_capability": device.capability,
        "driver": run_command(query, 10)["output"].strip() if shutil.which(query[0]) else None,
        "driver_cuda": runtime.driverGetVersion(),
        "cupy": device.cupy.__version__,
        "numpy": np.__version__,
        "python": platform.python_version(),
        "platform": platform.platform(),
        "cpus": os.cpu_count(),
    }


def timings(device, action, *arguments):
    seconds = []
    for _ in range(REPEATS):
        device.synchronize()
        start = time.perf_counter()
        action(*arguments)
        device.synchronize()
        seconds.append(time.perf_counter() - start)
    return seconds


def measure_copy(device):
    host = device.pinned(COPY_BYTES, np.uint8)
    seconds = timings(device, device.cupy.empty(COPY_BYTES, np.uint8).set, host)
    return {"bytes": COPY_BYTES, "seconds": seconds, "gb_per_s": COPY_BYTES / min(seconds) / 1e9}


def inputs(backend, distinct, n, folder):
    """Yield each kind of input with a function that makes it, so that one exists at a time."""
    d = distinct.shape[1]

    def filled(target, part=distinct, copy=threads.copy):
        for start in range(0, n, len(part)):
            copy(target[start : start + len(part)], part[: n - start])
        return target

    def saved():
        filled(np.lib.format.open_memmap(folder / "rows.npy", "w+", np.float32, (n, d)))
        return folder / "rows.npy"

    def on_device():
        there = backend.allocate((n, d), np.float32)
        return filled(there, backend.upload(distinct), lambda out, part: setitem(out, ..., part))

    yield "pinned", lambda: filled(backend.device.pinned(n * d, np.float32).reshape(n, d))
    yield "pageable", lambda: filled(np.empty((n, d), np.float32))
    yield "npy", saved
    yield "device", on_device


def measure_passes(device, seeded, data, limit):
    """Yield each pass's name, its seconds, and the most device memory that it took."""
    pool = device.cupy.get_default_memory_pool()
    passes = {
        "fit": lambda model: model.partial_fit(data),
        "label": lambda model: model.predict(data),
    }
    for name, one_pass in passes.items():
        models = [deepcopy(seeded).set_params(memory_limit=limit) for _ in range(REPEATS)]
        pool.free_all_blocks()
        before = pool.total_bytes()
        seconds = timings(device, lambda run=one_pass, unused=models: run(unused.pop()))
        yield name, seconds, pool.total_bytes() - before


def measure_shape(backend, n, d, k, copy_rate):
    """Yield a record for each kind of input, memory limit and pass."""
    rows = mixture(min(n, DISTINCT_ROWS), d, k, gap=16).rows
    options = {"assignment": "euclidean", "compute_labels": False, "random_state": 0}
    seeded = BFR(k, backend="cupy", memory_limit=MEMORY_LIMITS[0], **options).fit(rows)
    with tempfile.TemporaryDirectory() as folder:
        for kind, make in inputs(backend, rows, n, Path(folder)):
            record = {"rows": n, "columns": d, "clusters": k, "input": kind}
            try:
                data = make()
                for limit in MEMORY_LIMITS:
                    for name, seconds, held in measure_passes(backend.device, seeded, data, limit):
                        rate = 4 * n * d / min(seconds) / 1e9
                        figures = {
                            "seconds": seconds,
                            "gb_per_s": rate,
                            "of_copy": rate / copy_rate,
                        }
                        memory = {"memory_limit": limit, "device_mib": held >> 20}
                        yield {**record, "pass": name, **memory, **figures}
            except (MemoryError, OSError) as error:
                yield {**record, "skipped": str(error)}
            data = None


def measure(backend, fraction, report):
    report["pinned_copy"] = copy = measure_copy(backend.device)
    print(f"pinned copy: {copy['gb_per_s']:.1f} GB/s")
    for n, d, k in SHAPES:
        for record in measure_shape(backend, max(1, int(n * fraction)), d, k, copy["gb_per_s"]):
            report["passes"].append(record)
            figures = "{pass} in {memory_limit}: {gb_per_s:.1f} GB/s, {of_copy:.0%} of the copy "
            result = record.get("skipped") or (figures + "rate, {device_mib} MiB").format(**record)
            print("{rows} x {columns}, k={clusters}, {input},".format(**record), result, flush=True)


def main(arguments=None):
    now = datetime.now(UTC)
    default = ROOT / "benchmarks" / "results" / f"gpu_check_{now:%Y%m%d_%H%M%S}.json"
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--out", type=Path, default=default, help="the JSON file to write")
    parser.add_argument("--fraction", type=float, default=1, help="of each shape's 8 GB of rows")
    parser.add_argument("--measure-only", action="store_true", help="skip tests and sanitizers")
    options = parser.parse_args(arguments)
    try:
        backend = get_backend("cupy")
    except BackendError as error:
        return str(error)

    machine = describe_machine(backend.device)
    report = {"date": now.isoformat(), "machine": machine, "checks": {}, "passes": []}
    options.out.parent.mkdir(parents=True, exist_ok=True)
    try:
        for name, result in () if options.measure_only else run_checks():
            report["checks"][name] = result
            detail = "" if result["outcome"] == "passed" else result["output"][-4000:]
            print(f"{name}: {result['outcome']} {detail}", flush=True)
        measure(backend, options.fraction, report)
    finally:
        faults = backend.vetting.faults.items()
        report["kernels_not_used"] = [f"{variant}: {fault}" for variant, fault in faults if fault]
        options.out.write_text(json.dumps(report, indent=1) + "\n")
        print(f"wrote {options.out}")
    outcomes = {result["outcome"] for result in report["checks"].values()}
    return int(bool(outcomes - {"passed", "skipped"} or report["kernels_not_used"]))


if __name__ == "__main__":
    sys.exit(main())
