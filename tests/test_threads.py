"""Work on the host gives the same result in pieces as whole."""

import threading

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from bfr_gpu import Summary, open_source, threads
from bfr_gpu.backends import get_backend
from bfr_gpu.backends.protocol import Moments
from bfr_gpu.sources import files
from bfr_gpu.sources.batching import read_ahead


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(threads, "_MOVED_BYTES", 50)
    monkeypatch.setattr(threads, "_COMPUTED_BYTES", 50)
    monkeypatch.setattr(files, "_LEAST_PIECE_BYTES", 50)
    monkeypatch.setattr(threads, "thread_count", lambda: 6)


@given(st.integers(0, 90), st.integers(1, 9), st.integers(0, 99))
def test_copies_equal_numpys(small_pieces, n, d, seed):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(n, d)).astype("f4")
    parts = [rows[: n // 3] > 0, rows[:0], rows[::-1]]
    assert_array_equal(threads.join(parts), np.concatenate(parts), strict=True)
    which = rng.integers(-n, n, 2 * n) if n else np.empty(0, int)
    assert_array_equal(threads.take(rows, which), rows[which], strict=True)


@given(st.integers(1, 40), st.integers(1, 9), st.integers(0, 99))
def test_summaries_add_up_bit_for_bit(k, d, seed):
    rng = np.random.default_rng(seed)
    weights, (first, second, centres) = rng.integers(3, size=(2, k)) / 2, rng.random((3, k, d))
    old, moments = Summary(weights[0], centres + 1, second), Moments(weights[1], first, second)

    def results():
        new = Summary.from_moments(moments, centres)
        return Summary.stack([new, old + new, old.plus_moments(moments, centres)])

    whole = results()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(threads, "_COMPUTED_BYTES", 20)
        pieces = results()
    assert_array_equal([pieces.mean, pieces.squares], [whole.mean, whole.squares])


def test_a_helpers_error_reaches_the_caller(small_pieces):
    failed = threading.Event()

    def work(piece):
        if threading.current_thread() is threading.main_thread():
            assert failed.wait(60)
        else:
            failed.set()
            raise OSError("from a helper")

    with pytest.raises(OSError, match="from a helper"):
        threads.in_pieces(np.empty(100), work)


def test_the_reader_keeps_to_its_callers_limit():
    get_backend("numba")
    before = numba.get_num_threads()
    numba.set_num_threads(1)
    try:
        assert list(read_ahead(threads.thread_count() for _ in range(1))) == [1]
    finally:
        numba.set_num_threads(before)


@pytest.mark.parametrize("variable", ["OMP_NUM_THREADS", "NUMBA_NUM_THREADS"])
def test_the_environment_sets_a_limit(monkeypatch, variable):
    monkeypatch.setenv(variable, "1")
    seen = set()
    threads.in_pieces(np.empty(1000), lambda piece: seen.add(threading.get_ident()), 8)
    assert seen == {threading.get_ident()}


def test_a_file_is_read_in_pieces_and_its_end_is_noticed(small_pieces, tmp_path):
    path, rows = tmp_path / "rows.npy", np.arange(999.0).reshape(-1, 3)
    np.save(path, rows)
    source = open_source(path)
    assert_array_equal(np.concatenate([load.rows.copy() for load in source.loads(100)]), rows)
    path.write_bytes(path.read_bytes()[:-60])
    with pytest.raises(ValueError, match="ends before its last row"):
        list(source.loads(100))
