"""Time, memory and error, measured alike for BFR and its peers."""

import os
import platform
import re
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

QUICK_SECONDS, MORE_TURNS = 5.0, 2


class Run(NamedTuple):
    seconds: float
    peak_mib: float  # resident, above the level before the run; NaN off Linux
    result: Any


def resident_mib(field="VmRSS"):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def reset_peak():
    """Returns the present resident size, from which the peak starts again."""
    Path("/proc/self/clear_refs").write_text("5")
    return resident_mib()


def run(action):
    linux = platform.system() == "Linux"
    before = reset_peak() if linux else np.nan
    start = time.perf_counter()
    result = action()
    seconds = time.perf_counter() - start
    return Run(seconds, resident_mib("VmHWM") - before if linux else np.nan, result)


def best_of(action, repeats=5, seconds=3.0):
    """The quickest of several runs; a slow action is run less often."""
    time.sleep(0.2)  # the previous library's idle threads spin for a moment
    runs = [run(action)]
    while len(runs) < repeats and sum(each.seconds for each in runs) < seconds:
        runs[-1] = runs[-1]._replace(result=None)
        runs.append(run(action))
    return Run(
        min(each.seconds for each in runs), max(each.peak_mib for each in runs), runs[-1].result
    )


def with_further_turns(seconds, time_again):
    """A shared machine has slow spells, so the quick racers are timed again, in turns."""
    best = dict(seconds)
    for name in [name for name in best if best[name] < QUICK_SECONDS] * MORE_TURNS:
        best[name] = min(best[name], time_again(name))
    return best


def blocks(rows, width):
    n, cells = len(rows), 1 << (21 if isinstance(rows, np.ndarray) else 26)
    step = max(1, cells // width)
    return (slice(start, start + step) for start in range(0, n, step))


def error(rows, centres):
    """The sum of squared distances to the nearest centre, by float64 differences."""
    centres, total = np.asarray(centres, np.float64, like=rows), 0.0
    for block in blocks(rows, max(centres.shape)):
        part = rows[block].astype(np.float64)
        if centres.shape[1] < 48 and isinstance(rows, np.ndarray):
            total += cdist(part, centres, "sqeuclidean").min(axis=1).sum()
        else:  # wide rows find their centre by a float64 matrix product, which is far quicker
            nearest = ((centres**2).sum(axis=1) - 2 * part @ centres.T).argmin(axis=1)
            total += ((part - centres[nearest]) ** 2).sum()
    return float(total)


def partition_error(rows, labels, centres):
    parts = blocks(rows, rows.shape[1])
    return float(sum(((rows[block] - centres[labels[block]]) ** 2).sum() for block in parts))


def machine():
    import numba

    from bfr_gpu.backends.numba.compiling import HAS_BYTE_DOT, REGISTER_BYTES

    vectors = f"{8 * REGISTER_BYTES}-bit vectors" + (" with VNNI" if HAS_BYTE_DOT else "")
    versions = f"NumPy {np.__version__}, Numba {numba.__version__}"
    return f"{platform.machine()}, {os.cpu_count()} cores, {vectors}; {versions}"


def table_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def table_head(*names):
    print()
    table_row(*names)
    print("|" + "---|" * len(names))
