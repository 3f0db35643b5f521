"""Data, comparisons and the code that child processes run."""

import io
import json
import multiprocessing
import os
import signal
import time
import zipfile
from dataclasses import fields, is_dataclass

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score

from bfr_gpu import BFR
from bfr_gpu.sources.arrays import ArraySource

# Children fork from a clean process that has done the slow imports once.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["bfr_gpu.estimator", "bfr_gpu.checkpoint", "pytest"])


def blobs(n=20_000, seed=0, k=4, gap=20):
    rng = np.random.default_rng(seed)
    truth = rng.integers(k, size=n)
    return (rng.normal(size=(n, 8)) + gap * np.eye(8)[truth]).astype(np.float32), truth


def small_bfr(kind=BFR, **given):
    usual = {"n_clusters": 4, "batch_size": 1000, "sample_size": 512, "backend": "numpy"}
    return kind(**usual | {"random_state": 0, "compute_labels": False} | given)


def recovered(model, X, truth):
    return adjusted_rand_score(truth, np.asarray(model.predict(X))) >= 0.999


def error(model, X):
    return cdist(X, model.cluster_centers_, "sqeuclidean").min(axis=1).sum()


def weight_held(model):
    sets = model.discard_set_.n, model.compression_set_.n, model.retained_weights_
    return sum(part.sum() for part in sets)


def assert_identical(first, second, where="value"):
    """Bit for bit, through dataclasses and tuples."""
    if is_dataclass(first):
        for name in (field.name for field in fields(first)):
            assert_identical(getattr(first, name), getattr(second, name), f"{where}.{name}")
    elif isinstance(first, tuple):
        assert len(first) == len(second), where
        for i, pair in enumerate(zip(first, second, strict=True)):
            assert_identical(*pair, f"{where}[{i}]")
    else:
        np.testing.assert_array_equal(first, second, err_msg=where)


def assert_same_model(first, second):
    assert_identical(first._held.state, second._held.state, "state")
    assert_identical(first._result, second._result, "result")


def read_file(path):
    with np.load(path, allow_pickle=False) as file:
        arrays = dict(file)
    return json.loads(arrays.pop("header").tobytes()), arrays


def npy_bytes(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


def write_file(path, header, arrays, compression=zipfile.ZIP_STORED):
    """Any array may be given as the bytes of its member."""
    members = {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)} | arrays
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, value in members.items():
            archive.writestr(f"{name}.npy", value if isinstance(value, bytes) else npy_bytes(value))


def rows_checkpointed(path):
    return int(read_file(path)[1]["state.rows_read"])


class Watched(ArraySource):
    """Calls `before_load` with each load's first row, and notes those."""

    def __init__(self, array, before_load=lambda row: None):
        super().__init__(array)
        self.before_load, self.read = before_load, []

    def loads(self, batch_size, start=0, **options):
        for i, load in enumerate(super().loads(batch_size, start)):
            self.before_load(start + i * batch_size)
            self.read.append(start + i * batch_size)
            yield load


def failing(X, at, kind=OSError):
    def before_load(row):
        if row >= at:
            raise kind("The disk is gone.")

    return Watched(X, before_load)


def run_child(target, *args):
    child = PROCESSES.Process(target=target, args=args)
    child.start()
    return child


def exit_code(child):
    child.join(120)
    code = child.exitcode
    child.kill()
    return code


def fit_and_announce(path, announce):
    """Says when it has read a load, and never ends by itself."""
    source = Watched(blobs(60_000)[0], lambda row: announce.send(row))
    small_bfr().fit(source, checkpoint=path, checkpoint_every=0)
    announce.send(None)
    time.sleep(120)


def fit_until_signal(path, number, during_save):
    """Gets the signal before load 8, or else in the middle of its third save."""
    saves, sync = [], os.fsync

    def sync_with_signal(descriptor):
        saves.append(descriptor)
        if len(saves) == 3:
            os.kill(os.getpid(), number)
        sync(descriptor)

    def before_load(row):
        if row == 7000 and not during_save:
            os.kill(os.getpid(), number)
            time.sleep(600)

    os.fsync = sync_with_signal
    signal.signal(signal.SIGINT, signal.default_int_handler)
    every = 0 if during_save else 3600
    small_bfr().fit(Watched(blobs()[0], before_load), checkpoint=path, checkpoint_every=every)
