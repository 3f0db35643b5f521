"""Loads on their way to the device: order, overlap, traffic and memory."""

import gc
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from bfr_gpu.backends.cupy import CupyBackend, fast, pipeline, staging
from bfr_gpu.backends.protocol import Lottery, Table
from tests.backends.test_protocol import REFERENCE, blobs, check_assign, make_table
from tests.gpu import standin


def pinned_copy(backend, array):
    pinned = backend.device.pinned(array.size, array.dtype).reshape(array.shape)
    pinned[...] = array
    return pinned


def collect_without_waiting(backend, loads, shape, dtype):
    """Copy each load on the device, and wait only at the end, so that slots are reused early."""
    result, start = backend.allocate(shape, dtype), 0
    for load in backend.stream(loads):
        result[start : start + len(load)] = load
        start += len(load)
    return backend.download(result)


def one_pass(backend, loads, table):
    prepared, k = backend.prepare(table), len(table.centres)
    for load in backend.stream(loads):
        found = backend.assign(load, prepared, moments=True, distances=True)
        backend.draw(load, prepared, None, found, Lottery(0.0, np.full(k, 0.02), 1, 0))


def counted(action, *arguments):
    standin.counts.clear()
    action(*arguments)
    return standin.counts.copy()


def our_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("bfr-gpu")]


@pytest.mark.parametrize("kind", ["pageable", "pinned", "device"])
def test_a_reused_buffer_arrives_intact_in_many_chunks(gpu, monkeypatch, kind):
    monkeypatch.setattr(staging, "CHUNK_BYTES", 1024)
    rows = blobs(2050, 7, 3)[0]
    place = {"pageable": np.array, "pinned": lambda a: pinned_copy(gpu, a), "device": gpu.upload}
    buffer = place[kind](rows[:200])

    def loads():
        for start in range(0, len(rows), 200):
            part = rows[start : start + 200]
            buffer[: len(part)] = gpu.upload(part) if kind == "device" else part
            yield buffer[: len(part)]

    assert_array_equal(collect_without_waiting(gpu, loads(), rows.shape, rows.dtype), rows)


def test_host_and_device_loads_may_alternate(gpu):
    rows = blobs(40, 3, 2)[0]
    for turn in 0, 1:
        parts = enumerate(np.split(rows, 4))
        loads = [gpu.upload(part) if i % 2 == turn else part for i, part in parts]
        assert_array_equal(collect_without_waiting(gpu, loads, rows.shape, rows.dtype), rows)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("pinned", [False, True])
def test_uploading_leaves_the_host_array_free_to_change(gpu, pinned, dtype):
    host = np.arange(5, dtype=dtype)
    host = pinned_copy(gpu, host) if pinned else host
    there = gpu.upload(host)
    host[:] = 0
    assert gpu.download(there).tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("dtype", ["u1", "f4"])
def test_large_arrays_travel_through_pinned_chunks(gpu, monkeypatch, dtype):
    monkeypatch.setattr(staging, "CHUNK_BYTES", 256)
    monkeypatch.setattr(staging, "LEAST_BYTES", 100)
    standin.counts.clear()
    host = np.arange(777).reshape(-1, 7).astype(dtype)
    there = gpu.upload(host)
    assert standin.counts["pageable_bytes"] == 0
    assert_array_equal(gpu.download(there), host, strict=True)
    assert_array_equal(gpu.download(there[:, 2]), host[:, 2], strict=True)


def test_the_next_load_is_staged_while_this_one_is_in_use(gpu, monkeypatch):
    in_use, staged, stage = threading.Event(), threading.Event(), pipeline._Sender._stage

    def watched(sender, flat, target):
        assert flat[0] == 0 or in_use.wait(60)
        stage(sender, flat, target)
        if flat[0] == 1:
            staged.set()

    monkeypatch.setattr(pipeline._Sender, "_stage", watched)
    loads = (np.full((4, 2), value) for value in range(5))
    stream = gpu.stream(loads)
    next(stream)
    in_use.set()
    assert staged.wait(60)
    stream.close()
    assert not our_threads()
    assert next(loads)[0, 0] == 2


def test_loads_may_be_tied_to_the_callers_thread(gpu):
    database = sqlite3.connect(":memory:")
    cursor = database.execute("values (0, 1), (2, 3), (4, 5), (6, 7)")
    seen = collect_without_waiting(gpu, (np.array([row]) for row in cursor), (4, 2), np.int64)
    database.close()
    assert_array_equal(seen, np.arange(8).reshape(4, 2))


def test_a_table_made_on_one_stream_is_ready_on_another(gpu):
    rows, centres = blobs(50, 4, 3)
    with gpu.device.cupy.cuda.Stream(non_blocking=True):
        prepared = gpu.prepare(Table(centres))
    scores = gpu.download(gpu.scores(gpu.upload(rows), prepared))
    assert np.allclose(scores, REFERENCE.scores(rows, Table(centres)))


def test_moments_that_are_kept_are_not_overwritten(gpu):
    rows, centres = blobs(50, 4, 3)
    prepared = gpu.prepare(Table(centres))
    kept = gpu.assign(gpu.upload(rows), prepared, moments=True).moments.second
    expected = kept.copy()
    for scale in 2, 3, 4:
        gpu.assign(gpu.upload(scale * rows), prepared, moments=True)
    assert_array_equal(kept, expected)


def test_a_device_array_of_an_unknown_type_is_refused(gpu):
    with pytest.raises(ValueError, match=r"complex64 .* Convert them to float32"):
        gpu.upload(gpu.allocate((2, 2), np.complex64))


def test_threads_share_one_back_end(gpu):
    def labels(seed):
        rows, centres = blobs(600 + seed, 4, 3)
        prepared = gpu.prepare(Table(centres))
        loads = gpu.stream(np.array_split(rows, 6))
        found = np.concatenate([gpu.download(gpu.assign(load, prepared).labels) for load in loads])
        return (found == REFERENCE.assign(rows, Table(centres)).labels).all()

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(labels, range(8)))


@pytest.mark.parametrize(("d", "k", "launches"), [(8, 64, 5), (128, 256, 7)])
@pytest.mark.parametrize("kind", ["pageable", "pinned", "device"])
def test_traffic_per_load(emulated, kind, d, k, launches):
    rows, centres = blobs(256, d, k, "f2")
    table = make_table("acceptance", centres)
    load = {
        "pageable": rows,
        "pinned": pinned_copy(emulated, rows),
        "device": emulated.upload(rows),
    }
    one_pass(emulated, [rows], table)  # First use vets the kernels.
    short, long = (counted(one_pass, emulated, [load[kind]] * n, table) for n in (2, 3))
    each = long - short
    assert each["launches"] == launches
    # The caller waits for totals, odds, fringe and drawn rows, and the source's memory once.
    assert each["synchronisations"] == 5
    # Nothing but rows is copied, so nothing queues behind them.
    assert each["bytes_to_device"] == rows.nbytes * (kind != "device")
    assert each["pageable_bytes"] == 0
    sums, drawn = 8 * (4 + 2 * k + 2 * k * d), 0.05 * len(rows) * (24 + 2 * d)
    assert 2 * sums < each["bytes_to_host"] < 2 * sums + drawn


def test_pinned_input_is_not_staged(emulated):
    rows = blobs(1000, 8, 2)[0]
    for load, buffers in (rows, 2), (pinned_copy(emulated, rows), 0):
        counts = counted(list, emulated.stream([load] * 5))
        assert counts["pinned_bytes"] == buffers * rows.nbytes


def test_device_input_stays_on_the_device(emulated):
    rows = blobs(50, 6, 2)[0]
    there = emulated.upload(rows)

    class Tensor:
        def __dlpack_device__(self):
            return 2, 0

        def __dlpack__(self, stream):
            return there

    standin.counts.clear()
    same, foreign, strided = emulated.stream([there, Tensor(), there[::2, 1:4]])
    assert same is there and foreign is there and strided.flags.c_contiguous
    assert standin.counts["bytes_to_device"] == standin.counts["bytes_to_host"] == 0
    assert_array_equal(strided.get(), rows[::2, 1:4])


@pytest.mark.parametrize(("d", "k"), [(16, 8), (128, 256)])
def test_device_memory_is_a_few_loads(emulated, monkeypatch, d, k):
    monkeypatch.setattr(fast, "_LEAST_SCRATCH_BYTES", 1)
    rows, centres = blobs(1024, d, k)
    table = make_table("acceptance", centres)
    one_pass(emulated, [rows[:1]], table)
    gc.collect()
    before = standin.memory.peak = standin.memory.used
    one_pass(emulated, [rows] * 4, table)
    assert standin.memory.peak - before < 3 * rows.nbytes + 8 * centres.nbytes
    assert standin.memory.used == before


@pytest.mark.parametrize("limit", ["limit", "pinned_limit"])
def test_running_out_of_memory_at_any_point_leaves_the_back_end_usable(emulated, limit):
    rows, centres = blobs(2000, 16, 4)
    table, failures = make_table("acceptance", centres), 0
    for allowance in 0, 1000, 100_000, 140_000, 270_000, 300_000:
        backend = CupyBackend()
        gc.collect()
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(
                standin.memory, limit, allowance + standin.memory.used * (limit == "limit")
            )
            try:
                one_pass(backend, [rows] * 3, table)
            except MemoryError as error:
                assert "Lower memory_limit or batch_size" in str(error)
                failures += 1
        assert not our_threads()
        check_assign(backend, rows, table)
        assert not any(backend.vetting.faults.values())
    assert failures >= 3


def test_a_readers_own_memory_error_is_left_as_it_is(gpu):
    def loads():
        yield np.zeros((2, 2))
        raise MemoryError("from the reader")

    with pytest.raises(MemoryError, match=r"^from the reader$"):
        list(gpu.stream(loads()))
