"""`BFR(backend="cupy")` from end to end, with the rows on the device."""

import gc
import itertools
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score

from bfr_gpu import BFR, memory, open_source
from bfr_gpu.backends.cupy import staging
from tests.gpu import standin

TRUTH = np.random.default_rng(0).integers(3, size=1500)
ROWS = (12 * np.eye(4)[TRUTH] + np.random.default_rng(1).normal(size=(1500, 4))).astype("f4")


def new_model(**options):
    common = {"batch_size": 400, "sample_size": 256, "kmeans_backend": "builtin"}
    return BFR(3, backend="cupy", random_state=0, **common | options)


def from_device(gpu, array):
    assert isinstance(array, gpu.device.cupy.ndarray)
    return array.get()


@pytest.mark.parametrize("assignment", ["euclidean", "likelihood", "mahalanobis", "cosine"])
def test_device_input_gives_device_output(gpu, assignment):
    there = gpu.upload(ROWS)
    model = new_model(assignment=assignment).fit(there)
    labels = from_device(gpu, model.labels_)
    assert adjusted_rand_score(TRUTH, labels) == 1
    assert isinstance(model.cluster_centers_, np.ndarray)
    methods = "predict", "transform", "predict_proba", "outlier_score", "mahalanobis_distances"
    found = {name: from_device(gpu, getattr(model, name)(there)) for name in methods}
    assert_array_equal(model.predict(ROWS), labels, strict=True)
    model.set_params(backend="numpy")
    for name, values in found.items():
        assert_allclose(values, getattr(model, name)(ROWS), rtol=1e-5, atol=1e-5, strict=True)


def test_rows_with_nan_are_refused_or_skipped(gpu):
    rows, bad = ROWS.copy(), [3, 700, 1499]
    rows[bad, 2] = np.nan
    there = gpu.upload(rows)
    with pytest.raises(ValueError, match="NaN"):
        new_model().fit(there[10:])
    model = new_model(nonfinite="skip").fit(there)
    labels = from_device(gpu, model.labels_)
    assert np.flatnonzero(labels < 0).tolist() == bad
    assert adjusted_rand_score(np.delete(TRUTH, bad), np.delete(labels, bad)) == 1
    assert np.flatnonzero(np.isnan(from_device(gpu, model.outlier_score(there)))).tolist() == bad
    assert np.isnan(from_device(gpu, model.transform(there))[bad]).all()


@pytest.mark.parametrize("weights_on_device", [False, True])
def test_weights_move_the_centres(gpu, weights_on_device):
    weights = np.where(ROWS[:, 3] > 0, 3.0, 0.5) * (np.arange(len(ROWS)) % 7 > 0)
    given = gpu.upload(weights) if weights_on_device else weights
    model = new_model().fit(gpu.upload(ROWS), sample_weight=given)
    means = [np.average(ROWS, axis=0, weights=weights * (j == TRUTH)) for j in range(3)]
    centres = model.cluster_centers_
    assert_allclose(centres[centres.argmax(axis=1).argsort()], means, atol=0.02)


def test_rows_from_a_cursor_that_is_tied_to_its_thread(gpu):
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute("create table points (a, b, c, d)")
        database.executemany("insert into points values (?, ?, ?, ?)", ROWS.tolist())
        cursor = database.execute("select * from points")
        model = new_model().fit(map(np.array, iter(lambda: cursor.fetchmany(100), [])))
    assert adjusted_rand_score(TRUTH, model.predict(ROWS)) == 1


def test_a_model_pins_no_memory(emulated):
    gc.collect()
    before = set(standin._pinned)
    models = new_model().fit(ROWS), new_model(sample_size=0).partial_fit(ROWS)
    gc.collect()
    assert all(model.labels_.max() == 2 for model in models)
    assert set(standin._pinned) <= before


@pytest.mark.parametrize("on_device", [False, True])
def test_a_model_survives_running_out_of_memory(gpu, monkeypatch, on_device):
    rows, cupy = gpu.upload(ROWS) if on_device else ROWS, gpu.device.cupy
    empty, stops = cupy.empty, set()
    for allowed in itertools.count(0, 3):  # allocations, until there are enough
        model, turns = new_model(compute_labels=False).partial_fit(rows[:700]), iter(range(allowed))

        def scarce(*arguments, turns=turns, **options):
            if next(turns, None) is None:
                raise cupy.cuda.runtime.CUDARuntimeError(2)
            return empty(*arguments, **options)

        with monkeypatch.context() as patch:
            patch.setattr(cupy, "empty", scarce)
            try:
                model.partial_fit(rows[700:])
                break
            except MemoryError as error:
                assert "memory_limit" in str(error)
        stops.add(done := model._fitted.state.rows_read)
        model.partial_fit(rows[done:])
        assert model._fitted.state.rows_read == len(ROWS)
        assert adjusted_rand_score(TRUTH, model.predict(ROWS)) == 1
    assert stops == {700, 1100}


@pytest.mark.parametrize("kind", ["pageable", "pinned", "npy", "csv"])
def test_each_host_input_gives_a_model_that_the_cpu_can_use(gpu, tmp_path, kind):
    pinned = gpu.load_buffer(ROWS.shape, ROWS.dtype)
    pinned[...] = ROWS
    np.save(tmp_path / "rows.npy", ROWS)
    np.savetxt(tmp_path / "rows.csv", ROWS, delimiter=",", header="a,b,c,d", comments="")
    data = {"pageable": ROWS, "pinned": pinned}.get(kind, tmp_path / f"rows.{kind}")
    model = new_model()
    labels = model.fit_predict(data)
    assert adjusted_rand_score(TRUTH, labels) == 1
    model.save(tmp_path / "model.npz")
    on_cpu = BFR.load(tmp_path / "model.npz").set_params(backend="numpy")
    assert_array_equal(on_cpu.predict(data), labels, strict=True)
    assert on_cpu.score(data) == pytest.approx(-model.inertia_, rel=1e-12)


@pytest.mark.parametrize("assignment", ["euclidean", "cosine"])
def test_loads_that_fit_are_uploaded_once(emulated, monkeypatch, assignment):
    sent, weights = [], 1 + np.arange(len(ROWS)) % 2
    new_model(assignment=assignment).fit(ROWS)  # First use vets the kernels.
    monkeypatch.setattr(memory.Needs, "total", lambda *_: 1000)
    for spare in 0, 1000 + ROWS[:900].nbytes, 1 << 30:
        monkeypatch.setattr(emulated, "spare_bytes", lambda spare=spare: spare)
        standin.counts.clear()
        model = new_model(assignment=assignment).fit(ROWS, sample_weight=weights)
        sent.append(standin.counts["bytes_to_device"])
        assert_array_equal(model.labels_, model.predict(ROWS))
        assert_array_equal(model.counts_, np.bincount(model.labels_, weights))
    assert [sent[0] - each for each in sent] == [0, ROWS[:800].nbytes, ROWS.nbytes]


def test_kept_loads_stay_within_the_memory_limit(emulated):
    rows, limit = np.tile(ROWS, (40, 4)), 3 << 20
    assert rows.nbytes > limit
    gc.collect()
    before = standin.memory.peak = standin.memory.used
    model = new_model(memory_limit=limit, batch_size=None, assignment="euclidean").fit(rows)
    assert limit // 4 < standin.memory.peak - before < limit
    assert adjusted_rand_score(np.tile(TRUTH, 40), model.labels_) == 1


def test_kept_loads_leave_room_for_the_fit(emulated, monkeypatch):
    rows, model = np.tile(ROWS, (20, 1)), new_model(batch_size=8000, assignment="euclidean")
    with monkeypatch.context() as patch:
        patch.setattr(emulated, "spare_bytes", lambda: 0)
        gc.collect()
        before = standin.memory.peak = standin.memory.used
        expected = model.fit_predict(rows)
    monkeypatch.setattr(standin.memory, "limit", before + 1.1 * (standin.memory.peak - before))
    assert_array_equal(model.fit_predict(rows), expected)


def test_a_short_text_file_pins_no_whole_load(emulated, monkeypatch, tmp_path):
    np.savetxt(tmp_path / "rows.csv", ROWS, delimiter=",")
    monkeypatch.setattr(standin.memory, "pinned_limit", 4 << 20)
    labels = new_model(batch_size=None).fit_predict(tmp_path / "rows.csv")
    assert adjusted_rand_score(TRUTH, labels) == 1


def test_batch_size_may_be_a_numpy_integer(gpu):
    model = new_model(batch_size=np.int64(500)).fit(ROWS)
    assert_array_equal(model.transform(np.asfortranarray(ROWS)), model.transform(ROWS))


def test_a_file_is_read_straight_into_pinned_memory(emulated, monkeypatch, tmp_path):
    np.save(tmp_path / "rows.npy", ROWS)
    monkeypatch.delattr(staging.Sender, "send")
    assert adjusted_rand_score(TRUTH, new_model().fit_predict(tmp_path / "rows.npy")) == 1


def test_only_rows_that_need_no_copy_come_in_larger_loads(gpu):
    model, there = new_model(batch_size=None, memory_limit="16GiB").fit(ROWS), gpu.upload(ROWS)

    def load_rows(data, **options):
        return model._reader(open_source(data), model._held, None, **options).batch_size

    assert load_rows(there) > load_rows(ROWS)
    assert load_rows(there[::2]) == load_rows(there, resumable=True) == load_rows(ROWS)
    model.set_params(sample_size=0).fit(ROWS)
    assert load_rows(there) == load_rows(ROWS)
