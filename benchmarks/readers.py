"""How fast each format is read: by its library alone, as loads, and by a fit at small k.

    python -m benchmarks.readers [--rows N] [--columns D] [--formats npy csv] [--no-fit]

Files are written to a temporary folder and read from the page cache, or with `--cold` from the
disk. Rates are in MB of float32 values a second, so that formats can be compared. Each is the best
of `--repeats` runs.
"""

import argparse
import os
import platform
import tempfile
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow_csv
import pyarrow.parquet as pq
import zarr

import bfr_gpu

LOAD_BYTES = 64 << 20
BLOCK_BYTES = 8 << 20
drain = partial(deque, maxlen=0)


class Format(NamedTuple):
    suffix: str
    write: Callable[[Path, np.ndarray], object]
    read: Callable[[Path, int], object]  # streams the file, this many rows at a time if it can


def as_columns(X: np.ndarray) -> pa.Table:
    return pa.table({f"x{i}": column for i, column in enumerate(X.T)})


def as_vectors(X: np.ndarray) -> pa.Table:
    return pa.table({"vector": pa.FixedSizeListArray.from_arrays(X.ravel(), X.shape[1])})


def read_npy(path: Path, rows: int) -> None:
    buffer = np.empty(BLOCK_BYTES, np.uint8)
    with path.open("rb") as file:
        while file.readinto(buffer.data):
            pass


def read_parquet(path: Path, rows: int) -> None:
    with pq.ParquetFile(path, pre_buffer=False, buffer_size=1 << 20) as file:
        drain(file.iter_batches(rows))


def write_arrow(path: Path, X: np.ndarray) -> None:
    table = as_columns(X)
    options = pa.ipc.IpcWriteOptions(compression="lz4")
    with pa.ipc.new_file(path, table.schema, options=options) as writer:
        writer.write_table(table, max_chunksize=1 << 16)


def read_arrow(path: Path, rows: int) -> None:
    with pa.OSFile(str(path)) as file:
        reader = pa.ipc.open_file(file)
        drain(map(reader.get_batch, range(reader.num_record_batches)))


def write_csv(path: Path, X: np.ndarray) -> None:
    with pa.output_stream(path) as file:
        arrow_csv.write_csv(as_columns(X), file)


def read_csv(path: Path, rows: int) -> None:
    drain(arrow_csv.open_csv(path))


def read_slices(array: h5py.Dataset | zarr.Array, rows: int) -> None:
    chunk_rows = array.chunks[0] if array.chunks else 1
    step = max(1, rows // chunk_rows) * chunk_rows
    drain(array[low : low + step] for low in range(0, array.shape[0], step))


def write_hdf5(path: Path, X: np.ndarray) -> None:
    with h5py.File(path, "w") as file:
        file["X"] = X


def read_hdf5(path: Path, rows: int) -> None:
    with h5py.File(path) as file:
        read_slices(file["X"], rows)


FORMATS = {
    "npy": Format(".npy", np.save, read_npy),
    "parquet": Format(".parquet", lambda p, X: pq.write_table(as_columns(X), p), read_parquet),
    "vectors": Format(".parquet", lambda p, X: pq.write_table(as_vectors(X), p), read_parquet),
    "arrow": Format(".arrow", write_arrow, read_arrow),
    "csv": Format(".csv", write_csv, read_csv),
    "csv.gz": Format(".csv.gz", write_csv, read_csv),
    "hdf5": Format(".h5", write_hdf5, read_hdf5),
    "zarr": Format(
        ".zarr",
        lambda p, X: zarr.create_array(p, data=X, chunks=(1 << 14, X.shape[1])),
        lambda p, rows: read_slices(zarr.open_array(p, mode="r"), rows),
    ),
}


def make_blobs(n_rows: int, n_columns: int) -> np.ndarray:
    random = np.random.default_rng(0)
    X = random.standard_normal((n_rows, n_columns), np.float32)
    X += 10 * random.standard_normal((8, n_columns), np.float32)[random.integers(8, size=n_rows)]
    return X


def verify(path: Path, X: np.ndarray, batch_size: int) -> None:
    row = 0
    for load in bfr_gpu.open_source(path).loads(batch_size):
        np.testing.assert_array_equal(load.rows.astype(np.float32), X[row : row + batch_size])
        row += len(load.rows)
    assert row == len(X)


def evict(path: Path) -> None:
    """Drop a file, or a folder's files, from the page cache."""
    for each in [path] if path.is_file() else filter(Path.is_file, path.rglob("*")):
        with each.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def best_seconds(run: Callable[[], object], repeats: int, cold: Path | None) -> float:
    def once() -> float:
        if cold is not None:
            evict(cold)
        started = time.perf_counter()
        run()
        return time.perf_counter() - started

    return min(once() for _ in range(repeats))


def measure(form: Format, X: np.ndarray, repeats: int, fit: bool, cold: bool) -> list[float]:
    """The rates of the library, the loads and the fit."""
    batch_size = LOAD_BYTES // (8 * X.shape[1])
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "data" + form.suffix)
        form.write(path, X)
        verify(path, X, batch_size)
        runs = [
            lambda: form.read(path, BLOCK_BYTES // X[0].nbytes),
            lambda: drain(bfr_gpu.open_source(path).loads(batch_size)),
        ]
        if fit:
            runs.append(lambda: bfr_gpu.BFR(n_clusters=8, random_state=0).fit(path))
            runs[-1]()  # compiles the kernels
        return [X.nbytes / 1e6 / best_seconds(run, repeats, path if cold else None) for run in runs]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=4_000_000)
    parser.add_argument("--columns", type=int, default=32)
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=list(FORMATS))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--fit", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--cold", action="store_true", help="read from the disk (Linux)")
    args = parser.parse_args()

    X = make_blobs(args.rows, args.columns)
    print(f"{args.rows:,} x {args.columns} float32, {os.cpu_count()} {platform.machine()} cores\n")
    print("| Format | Library, MB/s | Loads, MB/s |" + " Fit, MB/s |" * args.fit)
    print("|---|---|---|" + "---|" * args.fit)
    for name in args.formats:
        library, *ours = measure(FORMATS[name], X, args.repeats, args.fit, args.cold)
        cells = " | ".join(f"{rate:,.0f} ({rate / library:.0%})" for rate in ours)
        print(f"| {name} | {library:,.0f} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
