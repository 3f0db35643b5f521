"""Every other call, beside MiniBatchKMeans; the kernel beside SGEMM; and growth with the rows.

python -m benchmarks.calls
"""

import subprocess
import sys
from functools import partial

import numpy as np
from sklearn.cluster import MiniBatchKMeans

from benchmarks.measuring import best_of, machine, table_head, table_row, with_further_turns
from benchmarks.mixtures import mixture
from bfr_gpu import BFR
from bfr_gpu.backends import get_backend
from bfr_gpu.backends.protocol import Table


def seconds(action):
    action()  # compiles
    return best_of(action, repeats=9, seconds=1.5).seconds


def compare(title, k, call, *, fitted_on=None, peer_has_it=True):
    """`call(model)` under both of BFR's main rules, and with MiniBatchKMeans."""
    makers = [
        partial(BFR, k, assignment=rule, backend="numba") for rule in ("euclidean", "likelihood")
    ]
    makers += [partial(MiniBatchKMeans, k)] * peer_has_it

    def action_for(make):
        if fitted_on is None:
            return lambda: call(make(random_state=0))
        return partial(call, make(random_state=0).fit(fitted_on))

    actions = [action_for(make) for make in makers]
    first = dict(enumerate(map(seconds, actions)))
    took = with_further_turns(first, lambda i: seconds(actions[i])).values()
    table_row(title, *(f"{1000 * time:,.2f}" for time in took), *["none"] * (not peer_has_it))


def in_thousands(rows, model):
    for start in range(0, len(rows), 1000):
        model.partial_fit(rows[start : start + 1000])
    return model.cluster_centers_


def other_calls():
    table_head("call, in ms", "BFR euclidean", "BFR likelihood", "MiniBatchKMeans")
    for n, d, k in [(1_000_000, 16, 64), (100_000, 256, 100)]:
        rows, shape = mixture(n, d, k, 12).rows, f"{n:,} x {d}, k={k}"
        on_rows = partial(compare, k=k, fitted_on=rows[:50_000])
        on_rows(f"predict, {shape}", call=lambda model, rows=rows: model.predict(rows))
        on_rows("predict, 1,000 of them", call=lambda model, rows=rows: model.predict(rows[:1000]))
        on_rows("transform", call=lambda model, rows=rows: model.transform(rows))
        on_rows(
            "outlier_score",
            call=lambda model, rows=rows: model.outlier_score(rows),
            peer_has_it=False,
        )
        compare("partial_fit in batches of 1,000", k, partial(in_thousands, rows))
        for dtype in ("float64", "float16", "uint8"):
            typed = (rows * 4 + 128).clip(0, 255).astype(dtype)
            compare(f"fit_predict, {dtype}", k, lambda model, typed=typed: model.fit_predict(typed))
    for d, k in [(8, 8), (64, 20)]:
        few = mixture(1000, d, k, 8).rows
        compare(f"fit, 1,000 x {d}, k={k}", k, lambda model, few=few: model.fit(few))
    many = mixture(500_000, 16, 10_000, 12).rows
    compare("fit_predict, 500,000 x 16, k=10,000", 10_000, lambda model: model.fit_predict(many))


def kernel_rate():
    table_head("d, k", "assignment, GFLOP/s", "SGEMM, GFLOP/s")
    backend, square = get_backend("numba"), np.ones((3072, 3072), np.float32)
    sgemm = 2 * 3072**3 / seconds(lambda: square @ square) / 1e9
    for d, k in [(64, 64), (64, 256), (128, 1024), (768, 256)]:
        rows, _, centres, _ = mixture(30_000_000 // d, d, k, 16)
        took = seconds(partial(backend.assign, rows, backend.prepare(Table(centres))))
        table_row(f"{d}, {k}", f"{2 * rows.size * k / took / 1e9:.0f}", f"{sgemm:.0f}")


def growth():
    table_head("fit_predict, d=16, k=64", "seconds")
    rows = mixture(40_000_000, 16, 64, 8).rows
    for n in (400_000, 4_000_000, 40_000_000):
        model = BFR(64, backend="numba", random_state=0)
        table_row(f"{n:,} rows", f"{seconds(partial(model.fit_predict, rows[:n])):.3f}")


def main():
    print(machine())
    other_calls()
    kernel_rate()
    growth()
    command = [sys.executable, "-m", "bfr_gpu", "--help"]
    print(f"\n--help: {seconds(partial(subprocess.run, command, capture_output=True)):.2f} s")


if __name__ == "__main__":
    main()
