import json
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow_csv
import pyarrow.parquet as pq
import pytest

from bfr_gpu.cli import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out, parse_constant=pytest.fail)


class Shell:
    """Runs commands in this process, in an empty folder."""

    def __init__(self, capsys, folder):
        self._capsys, self._folder = capsys, folder

    def attempt(self, command, *more):
        self._capsys.readouterr()
        return Outcome(main([*command.split(), *more]), *self._capsys.readouterr())

    def __call__(self, command, *more):
        outcome = self.attempt(command, *more)
        assert outcome.status == 0, outcome.err
        return outcome

    def refused(self, command, *more):
        """The one message of a command that fails and changes no file."""
        before = self.files()
        status, out, err = self.attempt(command, *more)
        errors = [line for line in err.splitlines() if line.startswith("Error: ")]
        assert status != 0 and out == "" and len(errors) == 1, err
        assert "Traceback" not in err and "Unexpected" not in err
        assert self.files() == before
        return errors[0]

    def files(self):
        return {path: path.read_bytes() for path in self._folder.rglob("*") if path.is_file()}


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("BFR_GPU_TRACEBACK", raising=False)
    return Shell(capsys, tmp_path)


@pytest.fixture
def table(run):
    """Three blobs, saved as data.csv and data.parquet. Row i belongs to blob i % 3."""
    n = 900
    rows = np.random.default_rng(0).standard_normal((n, 3)) + 20 * np.eye(3)[np.arange(n) % 3]
    ids, towns = [f"{i:05}" for i in range(n)], ["Oslo"] * n
    table = pa.table([ids, *rows.T, towns], ["id", "x", "y", "z", "town"])
    arrow_csv.write_csv(table, "data.csv")
    pq.write_table(table, "data.parquet")
    return table


@pytest.fixture
def fitted(run, table):
    """What fitting the table printed. The model is model.npz."""
    return run("fit data.parquet -k 3 --model model.npz --json").json


@pytest.fixture
def with_cells(table):
    """Saves the table with some cells of a column changed."""

    def save(path, column, rows, value):
        values = table[column].to_numpy().copy()
        values[rows] = value
        position = table.column_names.index(column)
        changed = table.set_column(position, column, pa.array(values, from_pandas=True))
        (arrow_csv.write_csv if path.endswith(".csv") else pq.write_table)(changed, path)

    return save
