"""The Dask estimator, on a real cluster of two worker processes on loopback."""

import os
import signal
import sys
from types import SimpleNamespace

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
import pytest
from sklearn.base import clone

import bfr_gpu
from bfr_gpu import open_source
from bfr_gpu.dask import BFR, cluster, connect
from tests.long_jobs.support import (
    assert_same_model,
    blobs,
    error,
    recovered,
    small_bfr,
    weight_held,
)

X, TRUTH = blobs(12_000)
SORTED = np.argsort(TRUTH, kind="stable")
UNEQUAL = (0, 1, 5000, 0, 3, 2996, 4000, 0)
FRAME = pd.DataFrame(X, columns=list("abcdefgh")).assign(id=np.arange(len(X)), note="text")


@pytest.fixture(scope="module", autouse=True)
def client():
    with connect(workers=2) as started:
        yield started


def dask_bfr(**given):
    return small_bfr(BFR, **given)


def assert_whole(model, rows=X):
    assert recovered(model, rows, TRUTH)
    assert model.n_samples_seen_ == len(X)
    assert weight_held(model) == pytest.approx(len(X))


def from_loader(load, count=6):
    size = len(X) // count
    parts = [dask.delayed(load)(i, X[i * size : (i + 1) * size]) for i in range(count)]
    return da.concatenate([da.from_delayed(part, (size, 8), X.dtype) for part in parts])


@pytest.fixture
def shards(tmp_path):
    for i, rows in enumerate(np.array_split(np.arange(len(X)), 11)):
        part = FRAME.iloc[rows]
        (part.iloc[:, ::-1] if i == 3 else part).to_parquet(tmp_path / f"part-{i}.parquet")
    pd.DataFrame().to_parquet(tmp_path / "part-11.parquet")
    (tmp_path / "_SUCCESS").touch()
    return tmp_path


def test_the_parameters_are_those_of_the_ordinary_estimator():
    assert (
        clone(BFR(3, standardize=True)).get_params()
        == bfr_gpu.BFR(3, standardize=True).get_params()
    )
    assert_same_model(dask_bfr().fit(X), small_bfr().fit(X))


@pytest.mark.parametrize(
    ("streams", "given"),
    [(None, {}), (3, {}), (8, {}), (8, {"sample_size": 0}), (8, {"standardize": True})],
)
def test_sorted_rows_in_empty_and_unequal_partitions(streams, given):
    model = dask_bfr(**given).fit(da.from_array(X[SORTED], (UNEQUAL, (3, 5))), streams=streams)
    assert_whole(model)


def test_a_deep_tree_is_within_one_percent_of_one_machine():
    rows, truth = blobs(100_000, k=8, gap=6)
    rows, given = rows[np.argsort(truth)], {"n_clusters": 8, "sample_size": 2048}
    model = dask_bfr(**given).fit(da.from_array(rows, (5000, 8)), streams=20)
    assert error(model, rows) <= 1.01 * error(small_bfr(**given).fit(rows), rows)
    assert model._held.state.sample_size <= 3 * 2048


def test_the_model_does_not_depend_on_the_scheduler():
    rows = da.from_array(X, (1000, 8))
    with dask.config.set(scheduler="synchronous"):
        alone = dask_bfr().fit(rows, streams=6)
    assert_same_model(dask_bfr().fit(rows, streams=6), alone)


def test_choosing_k():
    model = dask_bfr(n_clusters="auto", max_clusters=8).fit(da.from_array(X, (2000, 8)), streams=6)
    assert model.n_clusters_ == 4
    assert_whole(model)


def test_unknown_chunk_sizes_and_persisted_rows():
    rows = da.from_array(X, (2000, 4))
    rows = rows[rows[:, 0] < 1000]
    model = dask_bfr().fit(rows, streams=2)
    assert_whole(model, rows)
    for held in (rows, da.from_array(X, (2000, 8)) + 0, dd.from_array(X, 2000) + 0):
        assert_whole(dask_bfr().fit(held.persist(), streams=2))


def test_data_frames_are_matched_by_name(tmp_path):
    frame = dd.from_pandas(FRAME, npartitions=5).drop(columns="id")
    model = dask_bfr().fit(frame, streams=2, labels=tmp_path / "labels.npy")
    assert list(model.feature_names_in_) == list("abcdefgh")
    assert_whole(model, frame[list("hgfedcba")])
    np.testing.assert_array_equal(np.load(tmp_path / "labels.npy"), model.predict(X))
    late = dd.from_pandas(FRAME, npartitions=5).query("id >= 9000")
    np.testing.assert_array_equal(model.predict(late).compute(), model.predict(X[9000:]))


def test_a_shuffled_frame():
    frame = dd.from_pandas(FRAME, npartitions=4).shuffle("id").drop(columns="id")
    assert_whole(dask_bfr().fit(frame, streams=2))


def test_a_frame_with_a_vector_column():
    with dask.config.set({"dataframe.convert-string": False}):
        frame = dd.from_pandas(pd.DataFrame({"vector": list(X)}), npartitions=3)
        assert_whole(dask_bfr().fit(frame), frame)


def test_shards_have_their_columns_chosen_once(shards, tmp_path_factory):
    labels = tmp_path_factory.mktemp("out") / "labels.parquet"
    model = dask_bfr().fit(open_source(shards, keep="id"), streams=5, labels=labels)
    assert list(model.feature_names_in_) == list("abcdefgh")
    assert_whole(model, str(shards / "part-*.parquet"))
    written = pd.read_parquet(labels)
    np.testing.assert_array_equal(written["id"], FRAME["id"])
    np.testing.assert_array_equal(written["cluster"], model.predict(X))


def test_a_list_of_text_shards(tmp_path):
    paths = [tmp_path / name for name in ("z.csv", "a.csv")]
    for path, part in zip(paths, np.split(X, [2000]), strict=True):
        np.savetxt(path, part, "%.4f", ";")
    assert_whole(dask_bfr().fit(paths), paths)


@pytest.mark.parametrize(
    "method", ["predict", "outlier_score", "transform", "predict_proba", "mahalanobis_distances"]
)
def test_per_row_methods_keep_the_order(method):
    model = dask_bfr().fit(X)
    lazy, wanted = getattr(model, method)(da.from_array(X, (UNEQUAL, 8))), getattr(model, method)(X)
    assert (lazy.shape, lazy.dtype) == (wanted.shape, wanted.dtype)
    model.partial_fit(X + 3)
    np.testing.assert_allclose(lazy.compute(), wanted, rtol=1e-6, atol=1e-12)


def test_predict_reads_nothing_until_computed(tmp_path):
    def load(i, rows):
        (tmp_path / str(i)).touch()
        return rows

    lazy = dask_bfr().fit(X).predict(from_loader(load))
    assert not list(tmp_path.iterdir())
    lazy[:10].compute()
    assert [path.name for path in tmp_path.iterdir()] == ["0"]


def test_weights():
    weights, rows = 1.0 + TRUTH, da.from_array(X, (UNEQUAL, 8))
    frame = dd.from_pandas(FRAME.assign(id=weights), npartitions=4)
    for data, given in [
        (rows, weights),
        (rows, da.from_array(weights, 5000)),
        (frame.drop(columns="id"), frame["id"]),
    ]:
        model = dask_bfr().fit(data, sample_weight=given, streams=2)
        assert weight_held(model) == pytest.approx(weights.sum())
        wanted = model.score(X, sample_weight=weights)
        assert model.score(data, sample_weight=given) == pytest.approx(wanted)
    assert weight_held(dask_bfr().fit(rows, sample_weight=2)) == pytest.approx(2 * len(X))
    with pytest.raises(ValueError, match="cannot be lined up"):
        dask_bfr().fit(frame, sample_weight=weights)


def test_afterwards_it_is_an_ordinary_model(tmp_path):
    rows = np.vstack([X[:9000], np.full((1, 8), 500, X.dtype), X[9000:]])
    model = dask_bfr().fit(da.from_array(rows, (2000, 8)), streams=7)
    model.save(tmp_path / "model")
    assert_same_model(bfr_gpu.BFR.load(tmp_path / "model"), model)
    sample = model._held.state.sample[0]
    np.testing.assert_array_equal(sample.rows, rows[sample.numbers])
    assert 9000 in sample.numbers
    assert str(model.profile())
    assert model.recluster(2).n_clusters_ == 2


def test_partial_fit_keeps_the_numbers():
    model = dask_bfr().partial_fit(da.from_array(X[:6000], (2000, 8)))
    labels = model.predict(X)
    model.partial_fit(da.from_array(X[6000:], (1000, 8)), streams=6)
    np.testing.assert_array_equal(model.predict(X), labels)
    assert_whole(model)


def test_nan_is_located_or_skipped(shards):
    rows = X.copy()
    rows[7345, 3] = np.nan
    rows, model = da.from_array(rows, (2000, 8)), dask_bfr()
    with pytest.raises(ValueError, match=r"partition 3.*row 1345, column 3"):
        model.fit(rows, streams=2)
    assert not model.__sklearn_is_fitted__()
    assert model.set_params(nonfinite="skip").fit_predict(rows)[7345].compute() == -1
    assert model.n_samples_skipped_ == 1
    FRAME[:9].assign(c=[0] * 8 + [np.inf]).to_parquet(shards / "part-7.parquet")
    with pytest.raises(ValueError, match=r"row 8, column 2 \('c'\), in .*part-7"):
        dask_bfr().fit(shards)


def test_what_cannot_be_done_is_refused(tmp_path):
    rows = da.from_array(X, (2000, 8))
    with pytest.raises(ValueError, match="n_samples=3 should be >= n_clusters=4"):
        dask_bfr().fit(da.from_array(X[:3], ((1, 0, 0, 0, 1, 1), 8)), streams=6)
    with pytest.raises(ValueError, match="2-D"):
        dask_bfr().fit(rows[:, 0])
    with pytest.raises(ValueError, match="streams"):
        dask_bfr().fit(rows, streams=0)
    with pytest.raises(ValueError, match="no checkpoint"):
        dask_bfr().fit(rows, checkpoint=tmp_path / "job")
    with pytest.raises(ValueError, match="7 features"):
        dask_bfr().fit(X).predict(rows[:, :7])


def test_a_reader_that_raises():
    def load(i, rows):
        if i == 4:
            raise OSError("The disk is gone.")
        return rows

    with pytest.raises(OSError, match="disk is gone"):
        dask_bfr().fit(from_loader(load), streams=3)


def test_only_models_travel(client):
    def received():
        totals = client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total)
        return sum(totals.values())

    rows = da.random.default_rng(0).standard_normal((400_000, 8), chunks=(10_000, 8))
    before = received()
    assert dask_bfr().fit(rows, streams=4).n_samples_seen_ == len(rows)
    assert 512 * 8 * 8 < received() - before < rows.nbytes / 40


def test_a_local_cluster_is_on_loopback_with_one_thread_each(client):
    workers = client.run(lambda: (os.getpid(), os.environ["NUMBA_NUM_THREADS"])).values()
    assert [threads for _, threads in workers] == ["1", "1"]
    assert list(client.nthreads().values()) == [1, 1]
    processes = [psutil.Process(pid) for pid in (None, *(pid for pid, _ in workers))]
    sockets = [socket for process in processes for socket in process.net_connections()]
    assert {s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN} == {"127.0.0.1"}


def test_joining_a_scheduler(client):
    with connect(client.scheduler.address) as second:
        assert len(second.nthreads()) == 2
    with pytest.raises(ValueError, match="not both"), connect(client.scheduler.address, 2):
        pass


def test_gpus_get_a_dask_cuda_cluster(monkeypatch):
    monkeypatch.setitem(sys.modules, "dask_cuda", SimpleNamespace(LocalCUDACluster=dict))
    monkeypatch.setattr(cluster, "find_spec", lambda name: name)
    monkeypatch.setattr(cluster, "why_unavailable", lambda name: None)
    monkeypatch.setenv("OMP_NUM_THREADS", "7")
    with cluster._environment_restored():
        asked = cluster._local_cluster(3)
    assert (asked["n_workers"], asked["host"]) == (3, "127.0.0.1")
    assert os.environ["OMP_NUM_THREADS"] == "7"


def test_a_worker_killed_midway_loses_no_row(tmp_path):
    def load(i, rows):
        if i == 3 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return rows

    model = dask_bfr().fit(from_loader(load), streams=3)
    assert (tmp_path / "killed").exists()
    assert_whole(model)
    assert_same_model(model, dask_bfr().fit(from_loader(load), streams=3))
