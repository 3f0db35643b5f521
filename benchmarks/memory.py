"""Peak memory of `fit(labels=...)` on files far larger than `memory_limit`, under a cap (Linux).

    python -m benchmarks.memory [--limit-mib 128] [--columns 16] [-k 40] [--formats npy parquet csv]

Each fit has a fresh process. That first fits a small file, to load what it needs, and its size
then counts as idle. The kernel then caps its private memory (RLIMIT_DATA) at idle plus the limit.
"""

import argparse
import resource
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from benchmarks.measuring import resident_mib, run, table_head, table_row
from benchmarks.mixtures import mixture
from bfr_gpu import BFR


def write(path, rows, repeats):
    if path.suffix == ".npy":
        shape = (repeats * len(rows), rows.shape[1])
        out = np.lib.format.open_memmap(path, "w+", rows.dtype, shape)
        out.reshape(repeats, *rows.shape)[:] = rows
        return out.flush()
    table = pa.table({f"x{i}": column for i, column in enumerate(rows.T)})
    make = pa.csv.CSVWriter if path.suffix == ".csv" else pa.parquet.ParquetWriter
    with make(path, table.schema) as writer:
        for _ in range(repeats):
            writer.write_table(table)


def capped_fit(small, path, k, limit_mib):
    model = BFR(k, memory_limit=f"{limit_mib}MiB", backend="numba", random_state=0)
    labels = path.with_name("labels.parquet")
    model.fit(small, labels=labels)
    cap = int((resident_mib("VmData") + limit_mib) * 2**20)
    resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
    return run(lambda: model.fit(path, labels=labels).n_samples_seen_)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--limit-mib", type=int, default=128)
    parser.add_argument("--columns", type=int, default=16)
    parser.add_argument("-k", type=int, default=40)
    parser.add_argument("--formats", nargs="+", default=["npy", "parquet", "csv"])
    given = parser.parse_args()
    # A tenth of the large file's values are a little more than the limit.
    n = int(1.1 * given.limit_mib * 2**20 / (4 * given.columns))
    rows = mixture(n, given.columns, given.k, 12).rows
    table_head("format", "rows", "file, MiB", "peak above idle, MiB", "seconds")
    with tempfile.TemporaryDirectory() as folder:
        for suffix in given.formats:
            small, path = (Path(folder, f"{name}.{suffix}") for name in ("small", "large"))
            write(small, rows[: 20 * given.k + 2000], 1)
            for repeats in (1, 10):
                write(path, rows, repeats)
                with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                    timed = pool.submit(capped_fit, small, path, given.k, given.limit_mib).result()
                size = f"{path.stat().st_size / 2**20:,.0f}"
                table_row(
                    suffix,
                    f"{timed.result:,}",
                    size,
                    f"{timed.peak_mib:.0f}",
                    f"{timed.seconds:.1f}",
                )
            path.unlink()


if __name__ == "__main__":
    main()
