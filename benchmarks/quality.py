"""One pass against full k-means, in three row orders, beside the peers.

    python -m benchmarks.quality FOLDER [--seeds 3] [--peers FAISS betula]

FOLDER holds .npz files with `X`, `k` and perhaps labels `y`, and reference.json, which gives each
set's `sse` under KMeans(n_init=10). A set that it does not list gets that fit here. Error is the
sum of squared distances to the nearest centre, over that value.
"""

import argparse
import json
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

from benchmarks import peers
from benchmarks.measuring import error, table_head, table_row
from benchmarks.mixtures import mixture
from bfr_gpu import BFR

OVERLAPPING = [(2, 8, 3), (2, 20, 4), (4, 16, 3), (8, 32, 4), (16, 16, 2), (32, 20, 3), (64, 50, 4)]


def bfr(once, rows, k, seed):
    size = peers.load_rows(len(rows), k)
    model = BFR(k, assignment="euclidean", batch_size=size, compute_labels=False, random_state=seed)
    return model.fit(peers.loads(rows, k) if once else rows).cluster_centers_, None


def in_float(action, rows, k, seed):
    return action(rows.astype(np.promote_types(rows.dtype, np.float32)), k, seed)


def orders(rows):
    return [
        rows,
        np.random.default_rng(0).permutation(rows),
        rows[rows[:, 0].argsort(kind="stable")],
    ]


def errors(sets, reference, racers, seeds):
    table_head("median and worst error", *racers)
    medians, worst = [], []
    for name, (rows, k, _) in sets.items():
        full = reference.get(name, {}).get("sse")
        full = full or error(rows, KMeans(k, n_init=10, random_state=0).fit(rows).cluster_centers_)
        runs = [(ordered, seed) for ordered in orders(rows) for seed in range(seeds)]
        found = [
            [error(rows, fit(data, k, seed)[0]) / full for data, seed in runs]
            for fit in racers.values()
        ]
        medians.append(np.median(found, axis=1))
        worst.append(np.max(found, axis=1))
        table_row(name, *map("{:,.3f}, {:,.3f}".format, medians[-1], worst[-1]))
    table_row("all", *map("{:,.3f}, {:,.3f}".format, np.median(medians, 0), np.max(worst, 0)))


def agreement(sets, seeds):
    table_head("ARI with the labels", "BFR's default rule", "KMeans")
    scores = []
    for name, (rows, k, truth) in sets.items():
        if truth is not None:
            fits = [[make(k, random_state=seed) for seed in range(seeds)] for make in (BFR, KMeans)]
            scores.append(
                [
                    np.mean([adjusted_rand_score(truth, m.fit_predict(rows)) for m in ms])
                    for ms in fits
                ]
            )
            table_row(name, *map("{:.3f}".format, scores[-1]))
    if scores:
        table_row("mean", *map("{:.3f}".format, np.mean(scores, axis=0)))


def overlapping(seeds):
    table_head("d, k, gap", "ARI of the true parameters", "BFR's worst shortfall")
    for d, k, gap in OVERLAPPING:
        ideal, shortfalls = [], []
        for seed in range(seeds):
            rows, truth, centres, sigmas = mixture(200_000, d, k, gap, seed)
            costs = [
                (((rows - c) / s) ** 2).sum(1) + 2 * np.log(s).sum()
                for c, s in zip(centres, sigmas, strict=True)
            ]
            ideal.append(adjusted_rand_score(truth, np.argmin(costs, axis=0)))
            for ordered in (rows, rows[truth.argsort(kind="stable")]):
                labels = BFR(k, random_state=seed).fit(peers.loads(ordered, k)).predict(rows)
                shortfalls.append(ideal[-1] - adjusted_rand_score(truth, labels))
        table_row(f"{d}, {k}, {gap}", f"{np.mean(ideal):.3f}", f"{max(shortfalls):.3f}")


def work():
    """Distance evaluations over those of one plain pass, the worse of the two main rules."""
    ks, n, rng = (2, 8, 32, 128, 512), 1_000_000, np.random.default_rng(0)
    noise = rng.standard_normal((n, 8))
    streams = {
        "noise": noise,
        "sorted": noise[noise[:, 0].argsort()],
        "heavy-tailed": rng.standard_t(2, noise.shape),
        "drifting": noise + np.arange(n)[:, None] / 5000,
    }
    table_head("work on a million rows", *(f"k={k}" for k in ks))
    for name, rows in streams.items():
        cells = []
        for k in ks:
            models = [
                BFR(k, assignment=rule, batch_size=20_000, random_state=0)
                for rule in ("euclidean", "likelihood")
            ]
            cells.append(
                max(m.fit(peers.loads(rows, k)).n_distance_evaluations_ for m in models) / (n * k)
            )
        table_row(name, *map("{:.2f}".format, cells))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--peers", nargs="+", default=["FAISS Kmeans", "MiniBatch", "betula"])
    parser.add_argument("--no-synthetic", action="store_true", help="only the folder's sets")
    given = parser.parse_args()
    sets, listed = {}, given.folder / "reference.json"
    for path in sorted(given.folder.glob("*.npz")):
        with np.load(path) as saved:
            sets[path.stem] = saved["X"], int(saved["k"]), saved.get("y")
    racers = {"BFR, array": partial(bfr, False), "BFR, iterator": partial(bfr, True)}
    for name, action in peers.installed(peers.CPU, given.peers).items():
        racers[name] = partial(in_float, action)
    errors(sets, json.loads(listed.read_text()) if listed.exists() else {}, racers, given.seeds)
    agreement(sets, given.seeds)
    if not given.no_synthetic:
        overlapping(given.seeds)
        work()


if __name__ == "__main__":
    main()
