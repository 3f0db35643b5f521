"""What only a separate process can show."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import bfr_gpu

ENVIRONMENT = {**os.environ, "PYTHONPATH": str(Path(bfr_gpu.__file__).parents[1])}
WITHOUT = """
import sys

class Absent:
    def find_spec(self, name, *_):
        if name in {names}:
            raise ModuleNotFoundError(f"No module named {{name!r}}", name=name)

sys.meta_path.insert(0, Absent())
from bfr_gpu.cli import COMMANDS, main
"""


def python(*arguments, **streams):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
    command = [sys.executable, *arguments]
    return subprocess.run(command, text=True, env=ENVIRONMENT, timeout=600, **streams)


def test_help_imports_nothing_heavy():
    script = WITHOUT.format(names={"numpy", "pyarrow", "sklearn", "numba"})
    script += "sys.exit(main(['-h']) or any(main([c.__name__, '--help']) for c in COMMANDS))"
    done = python("-c", script)
    assert done.returncode == 0, done.stderr
    assert "Usage: bfr-gpu report" in done.stdout


def test_the_demo_needs_no_optional_package():
    script = WITHOUT.format(names={"duckdb", "pandas", "matplotlib", "PIL", "cupy", "dask"})
    done = python("-c", script + "sys.exit(main(['demo']))")
    assert done.returncode == 0, done.stderr
    assert "retained set (RS)" in done.stdout


def test_a_closed_pipe_gives_one_message_and_keeps_the_model(table):
    reader, writer = os.pipe()
    os.close(reader)
    arguments = ["fit", "data.parquet", "-k3", "-q", "--backend=numpy", "--model=model.npz"]
    done = python("-m", "bfr_gpu", *arguments, stdout=writer)
    os.close(writer)
    assert done.returncode == 1 and Path("model.npz").exists()
    assert done.stderr.startswith("Error: Cannot print") and done.stderr.count("\n") == 1


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/stdin to be a link to the file")
def test_a_file_given_as_standard_input_is_not_replaced(table):
    before = Path("data.csv").read_bytes()
    with open("data.csv") as data:
        done = python("-m", "bfr_gpu", "fit", "-", "-k3", "--labels=data.csv", stdin=data)
    assert done.returncode == 1 and "input" in done.stderr
    assert Path("data.csv").read_bytes() == before
