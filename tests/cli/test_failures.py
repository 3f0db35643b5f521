"""Bad input gets one message and a status, and harms no file."""

import errno
import os
import signal
import sys
from pathlib import Path

import numpy as np
import pytest

from bfr_gpu import BFR, backends
from bfr_gpu.cli.spelling import as_options
from bfr_gpu.outputs.labels import LabelWriter

REFUSALS = {
    "fit absent.csv -k 3": "absent.csv",
    "fit data.csv": "-k",
    "fit data.csv -k many": "many",
    "fit data.csv -k 0": "-k must be",
    "fit data.csv -k 1000": "900 rows are usable, too few for -k 1000",
    "fit data.csv -k 3 --assignment nearest": "--assignment must be",
    "fit data.csv -k 3 --confidence 2": "--confidence must be",
    "fit data.csv -k 3 --memory-limit lots": "--memory-limit must be",
    "fit data.csv -k 3 --memory-limit 1KiB": "Raise --memory-limit",
    "fit data.csv -k 3 --standardize --assignment cosine": "with --assignment cosine",
    "fit data.csv -k 3 --columns x,w": "no column 'w'",
    "fit data.csv -k 3 --delimiter ab": "--delimiter must be",
    "fit data.csv -k 3 --storage-options [": "JSON object",
    "fit data.csv -k 3 --checkpoint-every 5": "needs --checkpoint",
    "fit data.csv -k 3 --workers 2 --checkpoint job.npz": "leave out --checkpoint",
    "fit - -k 3 --workers 2": "cannot share a pipe",
    "fit - -k 3 --labels labels.csv --checkpoint job.npz": "cannot resume",
    "fit data.csv -k 3 --labels data.csv": "input",
    "fit data.* -k 3 --model ./data.parquet": "input",
    "fit data.csv -k 3 --checkpoint data.csv": "input",
    "fit data.csv -k 3 --labels out.npy --model ./out.npy": "its own file",
    "fit data.csv -k 3 --checkpoint out.npz --model out.npz": "its own file",
    "fit data.csv -k 3 --labels labels.xlsx": ".parquet",
    "fit data.csv -k 3 --labels labels.npy --keep id": "use --exclude",
    "fit data.csv -k 3 --labels labels.csv --model absent/model.npz": "does not exist",
    "predict absent.npz data.csv --labels labels.csv": "absent.npz",
    "predict data.csv model.npz --labels labels.csv": "data.csv",
    "predict model.npz data.csv --labels model.npz": "input",
    "predict model.npz data.csv --labels data.csv": "input",
    "update model.npz data.csv --model data.csv": "input",
    "merge model.npz --model both.npz": "two or more",
    "merge model.npz model.npz --model model.npz": "input",
    "outliers model.npz data.csv -n 0": "-n",
    "inspect model.npz --cluster 3": "from 0 to 2",
    "report model.npz --out model.npz": "input",
}


@pytest.mark.parametrize("command", REFUSALS)
def test_refusals(run, fitted, command):
    assert REFUSALS[command] in run.refused(command)


def test_data_that_does_not_suit_the_model(run, fitted):
    np.save("narrow.npy", np.eye(5, 2))
    Path("other.csv").write_text("x,y\n1,2\n")
    assert "2 columns" in run.refused("predict model.npz narrow.npy --labels labels.csv")
    assert "'z'" in run.refused("update model.npz other.csv")
    run("fit data.parquet -k 2 --model two.npz")
    message = run.refused("merge model.npz two.npz --model both.npz")
    assert "differ in -k" in message and "two.npz" in message


def test_a_link_to_the_model_is_still_the_model(run, fitted):
    os.symlink("model.npz", "labels.csv")
    assert "input" in run.refused("predict model.npz data.csv --labels labels.csv")


def test_an_unavailable_back_end(run, table, monkeypatch):
    monkeypatch.setattr(backends, "_open", lambda name: "no driver")
    message = run.refused("fit data.csv -k 3 --backend cupy")
    assert "no driver" in message and "--backend auto" in message


def test_a_missing_extra(run, fitted, monkeypatch):
    for name in [name for name in sys.modules if name.startswith(("bfr_gpu.plot", "bfr_gpu.rep"))]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.delitem(vars(sys.modules["bfr_gpu"]), "plot", raising=False)
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert "bfr-gpu[plot]" in run.refused("report model.npz --out report.html")


def test_closed_streams(run, table, monkeypatch):
    monkeypatch.setattr(sys, "stdin", None)
    assert "standard input" in run.refused("fit - -k 3 --labels labels.csv")
    sys.stdin.close()
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", None)
        assert run("fit data.parquet -k 3 --json").json["n_clusters"] == 3
        sys.stderr.close()


def raising(error):
    def fail(*_, **__):
        raise error

    return fail


def test_running_out_of_memory(run, table, monkeypatch):
    monkeypatch.setattr(BFR, "fit", raising(MemoryError()))
    assert "--memory-limit" in run.refused("fit data.csv -k 3")


def test_a_full_disk_leaves_the_old_model(run, fitted, monkeypatch):
    monkeypatch.setattr(os, "fsync", raising(OSError(errno.ENOSPC, "No space left on device")))
    assert "No space left" in run.refused("update model.npz data.csv")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_signals_leave_no_partial_file(run, fitted, monkeypatch, number):
    monkeypatch.setattr(LabelWriter, "write", lambda *_: signal.raise_signal(number))
    before, handler = run.files(), signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        outcome = run.attempt("predict model.npz data.csv --labels labels.csv -q")
    finally:
        signal.signal(signal.SIGINT, handler)
    assert outcome == (128 + number, "", "Interrupted.\n") and run.files() == before


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()])
def test_a_finished_fit_survives_failed_labelling(run, table, monkeypatch, error):
    monkeypatch.setattr(LabelWriter, "write", raising(error))
    status, out, err = run.attempt("fit data.parquet -k 3 --labels labels.csv --model model.npz")
    assert status != 0 and "saved in model.npz" in err and "3 clusters" in out
    assert BFR.load("model.npz").n_samples_seen_ == 900 and not Path("labels.csv").exists()


def test_a_fault_shows_its_traceback_only_on_request(run, table, monkeypatch):
    monkeypatch.setattr(BFR, "fit", raising(KeyError("oops")))
    status, _, err = run.attempt("fit data.csv -k 3 -q")
    assert status == 1 and "BFR_GPU_TRACEBACK=1" in err and err.count("\n") == 1
    monkeypatch.setenv("BFR_GPU_TRACEBACK", "1")
    with pytest.raises(KeyError):
        run.attempt("fit data.csv -k 3")


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Lower memory_limit or batch_size.", "Lower --memory-limit or --batch-size."),
        (
            "Leave it out with exclude=\"a b\" / --exclude 'a b'.",
            "Leave it out with --exclude 'a b'.",
        ),
        (
            "Say header=True / --header or header=False / --no-header.",
            "Say --header or --no-header.",
        ),
        ('n_clusters="auto" needs the sample.', "-k auto needs the sample."),
        ("batch_size.csv has no column 'batch_size'.", None),
        ("runs/sample_size/a.csv has 3 columns: a header cannot be found.", None),
        ("It has no column 'all, None'.", None),
    ],
)
def test_parameters_are_spelled_as_options(message, expected):
    assert as_options(message) == (expected or message)
