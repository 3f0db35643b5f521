"""Checkpoints and Dask, as the command line reaches them."""

from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import adjusted_rand_score

from bfr_gpu.algorithm.stream import Stream

FIT = "fit data.parquet -k 3 --batch-size 100 --sample-size 100 --json"


def test_an_interrupted_fit_resumes(run, table, monkeypatch):
    fit = f"{FIT} --backend numba"  # a GPU's sums vary in their last bits
    unbroken, feed, starts = run(fit).json, Stream.feed, []

    def interrupt_once(self, state, *rest):
        starts.append(state.rows_read)
        if len(starts) == 6:
            raise KeyboardInterrupt
        return feed(self, state, *rest)

    monkeypatch.setattr(Stream, "feed", interrupt_once)
    status, _, err = run.attempt(f"{fit} --checkpoint job.npz --checkpoint-every 0")
    assert status == 130 and "resume from job.npz" in err
    assert "--seed was 0" in run.refused(f"{fit} --checkpoint job.npz --seed 1")
    assert run(f"{fit} --checkpoint job.npz").json == unbroken
    assert starts[5:] == [500, 500, 600, 700, 800]


def test_dropping_most_rows_leaves_no_checkpoint(run, with_cells):
    with_cells("data.parquet", "y", slice(300, None), np.nan)
    assert "Most rows" in run.refused(f"{FIT} --checkpoint job.npz --checkpoint-every 0")


def test_local_workers(run, table):
    pytest.importorskip("distributed")
    Path("shards").mkdir()
    for i in range(3):
        pq.write_table(table[300 * i : 300 * (i + 1)], f"shards/{i}.parquet")
    done = run("fit shards -k 3 --workers 1 --backend numpy --keep id --labels l.parquet --json")
    labels = pq.read_table("l.parquet")
    assert done.json["n_samples_seen"] == 900 and labels["id"].equals(table["id"])
    assert adjusted_rand_score(np.arange(900) % 3, labels["cluster"]) == 1
