"""benchmarks/gpu_check.py at toy size."""

import json
import shutil
import sys

import pytest

from benchmarks import gpu_check


@pytest.mark.parametrize(("code", "outcome"), [("pass", "passed"), ("exit(3)", "failed")])
def test_a_whole_run_writes_its_report(gpu, monkeypatch, tmp_path, code, outcome):
    monkeypatch.setattr(gpu_check, "SHAPES", [(1000, 4, 3)])
    monkeypatch.setattr(gpu_check, "DISTINCT_ROWS", 300)
    monkeypatch.setattr(gpu_check, "COPY_BYTES", 4096)
    monkeypatch.setattr(gpu_check, "MEMORY_LIMITS", ["1GiB"])
    monkeypatch.setattr(gpu_check, "TESTS", {"trial": ([sys.executable, "-c", code], 60)})
    monkeypatch.setattr(shutil, "which", lambda name: None)
    path = tmp_path / "new" / "report.json"
    assert gpu_check.main(["--out", str(path)]) == (outcome == "failed")
    report = json.loads(path.read_text())
    assert [check["outcome"] for check in report["checks"].values()] == [outcome, *["skipped"] * 2]
    assert report["machine"]["card"]
    kinds = [record["input"] for record in report["passes"] if record["pass"] == "fit"]
    assert kinds == ["pinned", "pageable", "npy", "device"]


def test_a_check_that_hangs_is_cut_short():
    command = [sys.executable, "-c", "import threading; threading.Event().wait()"]
    assert gpu_check.run_command(command, 0.2)["outcome"] == "timed out"
