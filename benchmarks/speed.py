"""`fit_predict` beside the peers: time, peak memory and error.

python -m benchmarks.speed                  # Gaussian mixtures
python -m benchmarks.speed --shapes 1000000,33,129,12
python -m benchmarks.speed --data FOLDER    # each .npz (X, k) in file order, tiled
python -m benchmarks.speed --gpu            # GPU shapes and peers, from host and device data
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import peers
from benchmarks.measuring import (
    best_of,
    error,
    machine,
    partition_error,
    table_head,
    table_row,
    with_further_turns,
)
from benchmarks.mixtures import mixture
from bfr_gpu import BFR

SHAPES = [
    (16_000_000, 4, 16, 8),
    (8_000_000, 16, 64, 8),
    (2_000_000, 64, 256, 16),
    (500_000, 128, 1024, 16),
    (200_000, 768, 256, 32),
]
GPU_SHAPES = [(64_000_000, 32, 64, 12), (16_000_000, 128, 256, 16), (16_000_000, 128, 4096, 16)]
PLACES = ["device", "pinned", "pageable"]
GPU_WARMING_ROWS = 1 << 20
TILED_ROWS = 4_000_000
SCORED_ROWS = 2_000_000  # error is measured on at most this many of a mixture's shuffled rows


def bfr(rule, backend, rows, k, seed=0):
    limit = "16GiB" if backend == "cupy" else "1GiB"
    model = BFR(k, assignment=rule, backend=backend, memory_limit=limit, random_state=seed)
    labels = model.fit_predict(rows)
    return model.cluster_centers_, labels


def race(title, rows, k, racers, scored, baseline=None, on_gpu=False):
    """Prints a line for each racer, and returns each one's seconds and relative error."""
    runs, costs = {}, {}
    for name, action in racers.items():
        try:
            if on_gpu:  # Triton compiles for each k
                action(rows[:GPU_WARMING_ROWS], k)
            else:
                action(rows[:: max(1, len(rows) // 20_000)].copy(), min(k, 64))
            timed = best_of(partial(action, rows, k), 3 if on_gpu else 5)
        except (ValueError, RuntimeError, MemoryError) as refusal:
            table_row(title, name, f"failed: {str(refusal).splitlines()[0][-60:]}", "", "")
            continue
        runs[name], costs[name] = timed._replace(result=None), error(scored, timed.result[0])
    seconds = {name: timed.seconds for name, timed in runs.items()}
    if not on_gpu:
        seconds = with_further_turns(
            seconds, lambda name: best_of(partial(racers[name], rows, k), 3).seconds
        )
    baseline = baseline or next(iter(costs.values()))
    for name, timed in runs.items():
        cells = f"{seconds[name]:.3f}", f"{timed.peak_mib:.0f}", f"{costs[name] / baseline:.3f}"
        table_row(title, name, *cells)
    return {name: (seconds[name], costs[name] / baseline) for name in runs}


def lead(results, within=np.inf):
    """How many times as fast BFR is as the quickest peer whose error is `within` times its own."""
    seconds, cost = results["BFR euclidean"]
    rivals = [
        (time / seconds, name)
        for name, (time, other) in results.items()
        if not name.startswith("BFR") and other <= within * cost
    ]
    return min(rivals, default=(np.inf, "none"))


def race_mixtures(shapes, racers):
    outcomes = {}
    for n, d, k, gap in shapes:
        rows, labels, centres, _ = mixture(n, d, k, gap)
        scored = rows[:SCORED_ROWS]
        truth = partition_error(scored, labels[:SCORED_ROWS], centres)
        title = f"{n:,} x {d}, k={k}"
        outcomes[title] = race(title, rows, k, racers, scored, truth)
    return outcomes


def race_on_gpu(shapes, racers, places):
    import cupy
    import cupyx

    outcomes = {}
    for n, d, k, gap in shapes:
        rows, labels, centres, _ = mixture(n, d, k, gap, xp=cupy)
        scored = rows[:SCORED_ROWS]
        truth = partition_error(scored, labels[:SCORED_ROWS], centres)
        for place in places:
            empty = cupyx.empty_pinned if place == "pinned" else np.empty
            data = rows if place == "device" else rows.get(out=empty(rows.shape, rows.dtype))
            title = f"{n:,} x {d}, k={k}, {place}"
            outcomes[title] = race(title, data, k, racers, scored, truth, on_gpu=True)
    return outcomes


def race_files(folder, racers):
    outcomes = {}
    for path in sorted(Path(folder).glob("*.npz")):
        with np.load(path) as saved:
            rows, k = saved["X"].astype(np.float32), int(saved["k"])
        tiled = np.tile(rows, (max(2, round(TILED_ROWS / len(rows))), 1))
        outcomes[path.stem] = race(path.stem, tiled, k, racers, rows)
    return outcomes


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--shapes", nargs="+", help="each as rows,columns,k,gap")
    parser.add_argument("--data", help="a folder of .npz files; error is then relative to BFR's")
    parser.add_argument("--peers", nargs="+", help="only peers whose name contains one of these")
    parser.add_argument("--gpu", nargs="*", choices=PLACES, help="where the rows are; or all three")
    given = parser.parse_args()
    print(machine())
    on_gpu = given.gpu is not None
    if on_gpu:
        from benchmarks.gpu_check import describe_machine, measure_copy
        from bfr_gpu.backends import get_backend

        device = get_backend("cupy").device
        print(describe_machine(device), "\nThe ceiling, pinned copies:", measure_copy(device))
    backend = "cupy" if on_gpu else "numba"
    racers = {f"BFR {rule}": partial(bfr, rule, backend) for rule in ("euclidean", "likelihood")}
    racers |= peers.installed(peers.GPU if on_gpu else peers.CPU, given.peers)
    shapes = [tuple(map(int, shape.split(","))) for shape in given.shapes or ()]
    table_head("data", "library", "seconds", "peak MiB", "error")
    if given.data:
        outcomes = race_files(given.data, racers)
    elif on_gpu:
        outcomes = race_on_gpu(shapes or GPU_SHAPES, racers, given.gpu or PLACES)
    else:
        outcomes = race_mixtures(shapes or SHAPES, racers)

    rival = "fastest peer within 2% of BFR's error" if given.data else "fastest peer"
    table_head("data", rival, "BFR euclidean is faster by", "default rule's time / euclidean")
    leads = []
    for title, results in outcomes.items():
        ratio, name = lead(results, 1.02 if given.data else np.inf)
        slower = results["BFR likelihood"][0] / results["BFR euclidean"][0]
        table_row(title, name, f"{ratio:.2f}", f"{slower:.2f}")
        leads += [ratio] * bool(np.isfinite(ratio))
    if leads:
        print(f"\nGeometric mean: {np.exp(np.mean(np.log(leads))):.2f}")


if __name__ == "__main__":
    main()
