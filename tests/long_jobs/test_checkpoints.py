"""A resumed fit ends bit for bit like an unbroken one."""

import multiprocessing
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sklearn.cluster import DBSCAN

from bfr_gpu import checkpoint
from tests.long_jobs.support import (
    Watched,
    assert_same_model,
    blobs,
    exit_code,
    failing,
    fit_and_announce,
    fit_until_signal,
    read_file,
    rows_checkpointed,
    run_child,
    small_bfr,
    weight_held,
)

X, _ = blobs()
WEIGHTS = np.random.default_rng(1).integers(4, size=len(X)).astype(float)
GAPPY = np.where(np.random.default_rng(2).random(X.shape) < 0.01, np.float32("nan"), X)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "job.checkpoint"


def interrupt(path, rows=X, at=7000, weights=None, **given):
    with pytest.raises(OSError, match="disk is gone"):
        small_bfr(**given).fit(failing(rows, at), sample_weight=weights, checkpoint=path)


def chunks(rows, fail_at=None):
    for low in range(0, len(rows), 300):
        if low == fail_at:
            raise OSError("The disk is gone.")
        yield rows[low : low + 300]


@pytest.mark.parametrize(
    ("given", "rows", "weights"),
    [
        ({}, X, None),
        ({"backend": "numba"}, X, None),
        ({"sample_size": "auto"}, X, None),
        ({"sample_size": 0}, X, WEIGHTS),
        ({"sample_size": 0, "rs_clusterer": DBSCAN(3.0), "max_retained": 0}, X, None),
        ({"standardize": True}, X, WEIGHTS),
        ({"nonfinite": "skip", "standardize": True}, GAPPY, WEIGHTS),
        ({"assignment": "cosine", "init": np.eye(8)[:4]}, X, None),
        ({"n_clusters": "auto", "max_clusters": 8}, X, None),
    ],
)
def test_a_source_that_fails_after_load_7(path, given, rows, weights):
    interrupt(path, rows, 7000, weights, **given)
    source = Watched(rows)
    resumed = small_bfr(**given).fit(source, sample_weight=weights, checkpoint=path)
    assert source.read == list(range(7000, len(X), 1000))
    assert_same_model(resumed, small_bfr(**given).fit(rows, sample_weight=weights))


def test_resuming_while_the_mean_weight_is_changing(path):
    """Whatever the stream caches must follow from the state alone."""
    rng, weights = np.random.default_rng(0), np.linspace(1, 3, 12_000) ** 2
    truth = rng.integers(60, size=len(weights))
    rows = rng.normal(size=(len(truth), 2)) * rng.uniform(0.2, 2, 60)[truth, None]
    rows += rng.uniform(0, 300, (60, 2))[truth]
    given = {"n_clusters": 60, "batch_size": 200, "confidence": 0.6}
    for at in range(5000, len(rows), 1000):
        interrupt(path, rows, at, weights, **given)
    resumed = small_bfr(**given).fit(rows, sample_weight=weights, checkpoint=path)
    assert_same_model(resumed, small_bfr(**given).fit(rows, sample_weight=weights))


def test_without_a_seed_the_first_run_decides(path):
    interrupt(path, random_state=None)
    seed = int(read_file(path)[1]["state.seed"])
    resumed = small_bfr(random_state=None).fit(X, checkpoint=path)

    class SameSeed(np.random.RandomState):
        def bytes(self, length):
            return seed.to_bytes(length)

    assert_same_model(resumed, small_bfr(random_state=SameSeed()).fit(X))


@pytest.mark.parametrize("every", [0, 60])
def test_an_iterator_that_fails_within_a_load(path, every):
    with pytest.raises(OSError, match="disk is gone"):
        small_bfr().fit(chunks(X, 7500), checkpoint=path, checkpoint_every=every)
    assert rows_checkpointed(path) == 7000
    assert_same_model(small_bfr().fit(chunks(X), checkpoint=path), small_bfr().fit(X))


def test_an_iterator_that_ended_early_without_an_error(path):
    small_bfr().fit(chunks(X[:7500]), checkpoint=path)
    assert_same_model(small_bfr().fit(chunks(X), checkpoint=path), small_bfr().fit(X))


@pytest.mark.parametrize("rows", [X + 1, X[:5000]], ids=["other rows", "fewer rows"])
def test_another_iterator_is_refused(path, rows):
    small_bfr().fit(chunks(X[:7500]), checkpoint=path)
    with pytest.raises(ValueError, match="first 7,000 rows are not the same"):
        small_bfr().fit(chunks(rows), checkpoint=path)


@pytest.mark.parametrize("n", [700, 7000, 7500])
def test_a_finished_pass_is_not_read_again(path, n):
    first, source = small_bfr().fit(X[:n], checkpoint=path), Watched(X[:n])
    saved = path.read_bytes()
    assert_same_model(small_bfr().fit(source, checkpoint=path), first)
    assert source.read == []
    assert path.read_bytes() == saved


def test_a_finished_text_file_is_not_parsed_again(path, tmp_path, monkeypatch):
    np.savetxt(data := tmp_path / "rows.csv", X[:2500], delimiter=",")
    first = small_bfr().fit(data, checkpoint=path)
    monkeypatch.delattr("bfr_gpu.sources.shards.ShardedSource._read")
    assert_same_model(small_bfr().fit(data, checkpoint=path), first)


def test_saves_follow_the_interval(path, monkeypatch):
    now, saved = [0], []

    def before_load(row):
        now[0] += 25
        saved.append(rows_checkpointed(path) if path.exists() else 0)

    monkeypatch.setattr(checkpoint, "monotonic", lambda: now[0])
    small_bfr().fit(Watched(X[:8000], before_load), checkpoint=path)
    assert saved == [0, 0, 0, 3000, 3000, 3000, 6000, 6000]


def test_sigkill_at_random_moments(path):
    rng, rows, positions = np.random.default_rng(0), blobs(60_000)[0], []
    for _ in range(6):
        receiver, sender = multiprocessing.Pipe(duplex=False)
        child = run_child(fit_and_announce, path, sender)
        for _ in range(rng.integers(2, 6)):
            assert receiver.poll(120)
            if receiver.recv() is None:
                break
        time.sleep(rng.uniform(0, 0.01))
        child.kill()
        assert exit_code(child) == -signal.SIGKILL
        assert len(list(path.parent.iterdir())) <= 2
        positions.append(rows_checkpointed(path))
    assert positions == sorted(positions) and positions[0] < positions[-1]
    resumed = small_bfr().fit(rows, checkpoint=path)
    assert_same_model(resumed, small_bfr().fit(rows))
    assert weight_held(resumed) == pytest.approx(len(rows))


@pytest.mark.parametrize(
    ("number", "during_save", "code", "position"),
    [
        (signal.SIGKILL, True, -signal.SIGKILL, 2000),
        (signal.SIGTERM, True, -signal.SIGTERM, 3000),
        (signal.SIGTERM, False, -signal.SIGTERM, 7000),
        (signal.SIGINT, True, 1, 3000),
        (signal.SIGINT, False, 1, 7000),
    ],
)
def test_a_signal_ends_the_process_and_leaves_a_checkpoint(
    path, number, during_save, code, position
):
    assert exit_code(run_child(fit_until_signal, path, number, during_save)) == code
    assert rows_checkpointed(path) == position
    assert len(list(path.parent.iterdir())) == 1 + (number == signal.SIGKILL)
    assert_same_model(small_bfr().fit(X, checkpoint=path), small_bfr().fit(X))
    assert list(path.parent.iterdir()) == [path]


def test_a_programs_own_handler_is_called_and_restored(path):
    seen = []

    def handler(number, frame):
        seen.append(rows_checkpointed(path))

    source = Watched(X, lambda row: row in (3000, 5000) and signal.raise_signal(signal.SIGTERM))
    before = signal.signal(signal.SIGTERM, handler)
    try:
        small_bfr().fit(source, checkpoint=path)
    finally:
        after = signal.signal(signal.SIGTERM, before)
    assert seen == [3000, 5000]
    assert after is handler


def test_outside_the_main_thread(path):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(interrupt, path).result()
    assert rows_checkpointed(path) == 7000


@pytest.mark.parametrize(
    ("given", "rows", "weights", "named"),
    [
        ({"n_clusters": 5}, X, None, "n_clusters was 4 and is now 5"),
        ({"random_state": 1}, X, None, "random_state was 0 and is now 1"),
        ({"batch_size": 500}, X, None, r"batch_size\) was 1000 and is now 500"),
        ({"init": np.eye(8)[:4]}, X, None, "init was"),
        ({"rs_clusterer": DBSCAN()}, X, None, "rs_clusterer was"),
        ({}, X[::-1], None, r"input \(content\)"),
        ({}, X[:, :7], None, "number of columns was 8 and is now 7"),
        ({}, X, WEIGHTS, "sample_weight was"),
    ],
)
def test_changes_are_refused_by_name(path, given, rows, weights, named):
    interrupt(path, at=2000)
    saved = path.read_bytes()
    with pytest.raises(ValueError, match=named):
        small_bfr(**given).fit(rows, sample_weight=weights, checkpoint=path)
    assert path.read_bytes() == saved


def test_one_changed_weight_is_refused(path):
    interrupt(path, weights=WEIGHTS)
    with pytest.raises(ValueError, match="sample_weight"):
        small_bfr().fit(X, sample_weight=np.append(WEIGHTS[:-1], 9), checkpoint=path)


def test_a_changed_file_is_refused(path, tmp_path):
    np.save(data := tmp_path / "rows.npy", X[:2000])
    small_bfr().fit(data, checkpoint=path)
    np.save(data, X[:2001])
    with pytest.raises(ValueError, match=r"rows\.npy.*delete the checkpoint"):
        small_bfr().fit(data, checkpoint=path)


def test_harmless_changes_are_allowed(path):
    interrupt(path)
    resumed = small_bfr(verbose=True, memory_limit="2GiB", label_outliers=True)
    assert_same_model(resumed.fit(X, checkpoint=path, checkpoint_every=5), small_bfr().fit(X))


@pytest.mark.parametrize(
    ("name", "problem"),
    [("rows.npy", "input"), ("model", "is a model"), ("notes", "not a bfr_gpu checkpoint")],
)
def test_other_files_are_never_overwritten(tmp_path, name, problem):
    np.save(tmp_path / "rows.npy", X[:2000])
    small_bfr().fit(X[:100]).save(tmp_path / "model")
    (tmp_path / "notes").write_text("Buy milk.")
    before = (tmp_path / name).read_bytes()
    with pytest.raises(ValueError, match=problem):
        small_bfr().fit(tmp_path / "rows.npy", checkpoint=tmp_path / name)
    assert (tmp_path / name).read_bytes() == before


@pytest.mark.parametrize("every", [-1, np.nan, "soon"])
def test_a_bad_interval(path, every):
    with pytest.raises(ValueError, match="checkpoint_every"):
        small_bfr().fit(X, checkpoint=path, checkpoint_every=every)


def test_a_failed_last_save_does_not_hide_the_first_error(path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match="disk is gone") as caught:
        small_bfr().fit(failing(X, 2000), checkpoint=path)
    assert "No space left" in caught.value.__notes__[0]
