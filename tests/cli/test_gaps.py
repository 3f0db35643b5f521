"""Rows with missing cells."""

import numpy as np
import pytest

COMMANDS = [
    "fit {} -k 3 --exclude id --model new.npz",
    "fit {} -k 3 --exclude id --model new.npz --labels labels.csv",
    "predict model.npz {} --labels labels.csv",
    "update model.npz {}",
    "outliers model.npz {}",
]


@pytest.mark.parametrize("command", COMMANDS)
def test_skipped_rows_are_counted_by_column(run, fitted, with_cells, command):
    with_cells("gaps.csv", "y", [5, 700], np.nan)
    done = run(command.format("gaps.csv"), "--json")
    assert "Skipped 2 of 900 rows" in done.err and "'y' (2)" in done.err
    assert done.json["missing_by_column"] == {"y": 2}


@pytest.mark.parametrize("value", [np.nan, np.inf, -1e200])
def test_skipped_rows_are_labelled_minus_one(run, with_cells, value):
    with_cells("gaps.parquet", "y", [5, 700], value)
    run("fit gaps.parquet -k 3 --labels labels.npy")
    assert np.flatnonzero(np.load("labels.npy") == -1).tolist() == [5, 700]


@pytest.mark.parametrize("path", ["gaps.csv", "gaps.parquet"])
@pytest.mark.parametrize("command", COMMANDS)
def test_dropping_most_rows_is_refused(run, fitted, with_cells, command, path):
    with_cells(path, "y", slice(449, None), np.nan)
    message = run.refused(command.format(path))
    assert "451 of 900" in message and "'y'" in message and "--exclude" in message


def test_reading_stops_once_most_rows_are_lost(run, with_cells):
    with_cells("gaps.parquet", "y", slice(800), np.nan)
    assert "500 of 500 rows" in run.refused("fit gaps.parquet -k 3 --batch-size 100")


@pytest.mark.parametrize("path", ["gaps.csv", "gaps.parquet"])
def test_a_bad_start_is_not_most_rows(run, with_cells, path):
    with_cells(path, "y", slice(450), np.nan)
    result = run(f"fit {path} -k 3 --columns x,y --batch-size 100 --json").json
    assert result["n_samples_seen"] == result["n_samples_skipped"] == 450


def test_raising_names_the_cell_and_the_option(run, with_cells):
    with_cells("gaps.parquet", "y", 700, np.nan)
    message = run.refused("fit gaps.parquet -k 3 --nonfinite raise")
    assert all(part in message for part in ("row 700", "'y'", "gaps.parquet", "--nonfinite skip"))
