"""Memory, open files, threads and imports."""

import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from bfr_gpu.sources import open_source
from tests.sources.reading import WRITERS, as_table, read, write

needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

MEASURE = """
import sys, numpy as np, pandas
from bfr_gpu.sources import open_source
def resident(key):
    return next(int(line.split()[1]) << 10 for line in open("/proc/self/status") if key in line)
idle = resident("VmRSS")
source = open_source(np.load(sys.argv[1], "r") if sys.argv[2] == "map" else sys.argv[1])
rows = sum(np.isfinite(load.rows[:, 0]).sum() for load in source.loads(50_000))
print(rows, resident("VmHWM") - idle, source.reader_bytes(50_000))
"""


def python(code, *arguments):
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2] / "src")}
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout


@needs_proc
@pytest.mark.parametrize("kind", ["npy", "map", "parquet", "arrow", "csv"])
def test_resident_memory_stays_within_the_declared_bound(tmp_path, kind):
    rows = np.tile(np.random.default_rng(0).normal(size=(100_000, 4)), (40, 1))
    path = tmp_path / "large"
    with path.open("wb") as file:
        if kind == "parquet":
            pq.write_table(as_table(rows), file, len(rows), use_dictionary=False)
        elif kind == "arrow":
            table = as_table(rows)
            with pa.ipc.new_file(file, table.schema) as writer:
                writer.write_table(table)
        elif kind == "csv":
            file.write(b"0.12345,1.23456,2.34567,3.45678\n" * len(rows))
        else:
            np.save(file, rows)
    count, used, bound = map(int, python(MEASURE, path, kind).split())
    path.unlink()
    assert count == len(rows)
    assert used <= bound < 0.6 * rows.nbytes


@needs_proc
@pytest.mark.parametrize("suffix", WRITERS)
def test_reading_leaves_no_files_or_threads_even_when_stopped_early(tmp_path, suffix):
    path = write(tmp_path, suffix)
    unfinished = [open_source(path).loads(10) for _ in range(5)]
    for loads in unfinished:
        next(loads)
        loads.close()
    read(path)
    open_files = [os.path.realpath(fd) for fd in Path("/proc/self/fd").iterdir()]
    assert not [name for name in open_files if name.startswith(str(path))]
    assert "bfr-gpu reader" not in [thread.name for thread in threading.enumerate()]


def test_a_load_is_not_overwritten_while_the_next_is_read(tmp_path):
    rows = np.arange(40_000.0).reshape(-1, 2)
    for i, load in enumerate(open_source(write(tmp_path, "npy", rows)).loads(2000)):
        threading.Event().wait(0.005)
        np.testing.assert_array_equal(load.rows, rows[2000 * i : 2000 * (i + 1)])


def test_local_files_need_no_optional_library(tmp_path):
    code = """
import sys
class Absent:
    def find_spec(self, name, *_):
        if name in ("fsspec", "h5py", "zarr", "pandas", "polars"):
            raise ImportError(name)
sys.meta_path.insert(0, Absent())
from bfr_gpu.sources import open_source
print(sum(len(load.rows) for path in sys.argv[1:] for load in open_source(path).loads(64)))
"""
    paths = [write(tmp_path, suffix) for suffix in ("npy", "parquet", "arrow", "csv")]
    assert int(python(code, *paths)) == 800
