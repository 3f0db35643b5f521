"""Notes from one scan spare the next some work, and change none of its results."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from bfr_gpu import BFR
from bfr_gpu.backends import get_backend
from bfr_gpu.backends.protocol import Memo, Table

FAST, PLAIN = get_backend("numba"), get_backend("numpy")
SHAPES = [(3, 130), (2, 5), (11, 20), (100, 11), (16, 64), (33, 129), (64, 70), (150, 200)]


def clustered(d, k, spread, n=12_001):
    rng = np.random.default_rng(d)
    centres = rng.standard_normal((k, d))
    return centres[rng.integers(k, size=n)] + spread * rng.standard_normal((n, d)), centres


def noted(rows, centres):
    memo = Memo(np.empty(len(rows), np.int32))
    # The precision is such that about half of the rows are rejected.
    typical = np.nanmedian(PLAIN.assign(rows, Table(centres), distances=True).distances)
    table = Table(centres, precision=np.full(centres.shape, 1 / typical), cutoff=1.0)
    FAST.assign(rows, FAST.prepare(table), moments=True, memo=memo)
    return memo


@settings(max_examples=80)
@given(
    shape=st.sampled_from(SHAPES),
    spread=st.sampled_from([0.01, 0.3, 1.0]),
    drift=st.sampled_from([0, 1e-3, 0.02, 0.2]),
    n_moved=st.integers(0, 3),
    scale=st.sampled_from([1, 1e-25, 1e25]),
    dtype=st.sampled_from(["f4", "f8"]),
    odd_rows=st.sampled_from([0, 1, 2]),
)
def test_labels_are_those_of_a_full_scan(shape, spread, drift, n_moved, scale, dtype, odd_rows):
    rows, centres = clustered(*shape, spread)
    rng = np.random.default_rng(n_moved)
    later = centres + drift * rng.standard_normal(centres.shape)
    later[1 : 1 + n_moved] = rows[:n_moved]
    # Rows on and around the borders, which the drift carries across them.
    pairs = np.argsort(((centres[:, None] - centres) ** 2).sum(axis=2), axis=1)[:, :2]
    first, second = centres[pairs[rng.integers(len(pairs), size=len(rows[::40]))].T]
    rows[::40] = first + (second - first) * rng.uniform(0.4, 0.5, (len(first), 1))
    rows[5 : 5 + odd_rows, 0] = [1e6, np.nan][:odd_rows]
    rows = (rows * scale).astype(dtype)
    memo, table = noted(rows, centres * scale), Table(later * scale)
    found = FAST.assign(rows, FAST.prepare(table), out=memo.notes, memo=memo)
    expected = PLAIN.assign(rows, table)
    assert_array_equal(found.labels, expected.labels)
    assert_array_equal(found.weight, expected.weight)
    assert found.cost == pytest.approx(expected.cost, rel=1e-12, abs=0)


@pytest.mark.parametrize("shape", SHAPES[1:])
def test_clear_rows_are_not_scanned_again(shape):
    rows, centres = clustered(*shape, 0.2)
    memo, prepared = noted(rows, centres), FAST.prepare(Table(centres + 1e-3))
    # Only a pass that goes by the notes would give these rows the labels of others.
    found = FAST.assign(np.roll(rows, 1, axis=0), prepared, memo=memo)
    assert (found.labels == FAST.assign(rows, prepared).labels).mean() > 0.9


@pytest.mark.parametrize("shape", SHAPES[1:5])
def test_the_cost_of_clear_rows_comes_from_the_sums(shape):
    rows, centres = clustered(*shape, 0.002)
    memo, table = noted(rows, centres), Table(centres + 1e-4)
    found = FAST.assign(np.zeros_like(rows), FAST.prepare(table), memo=memo)
    assert found.cost == pytest.approx(PLAIN.assign(rows, table).cost, rel=1e-12, abs=0)


def test_a_cost_that_would_cancel_is_measured_anew():
    rows, centres = clustered(4, 6, 0.0)
    memo = noted(rows, centres + 1e-3)
    assert FAST.assign(rows, FAST.prepare(Table(centres)), out=memo.notes, memo=memo).cost == 0


@pytest.mark.parametrize("order", ["shuffled", "sorted"])
@pytest.mark.parametrize(
    "options",
    [
        {"assignment": "euclidean"},
        {"assignment": "euclidean", "label_outliers": True},
        {"assignment": "euclidean", "standardize": True},
        {"assignment": "euclidean", "sample_size": 0},
        {"assignment": "likelihood"},
        {"assignment": "cosine"},
    ],
    ids=str,
)
@pytest.mark.parametrize(("k", "size"), [(5, 5000), (40, 5000), (5, 45_001), (40, None)])
def test_a_fit_labels_rows_as_predict_does(options, order, k, size):
    rows = clustered(24, k, 0.6, n=60_000)[0].astype("f4")
    rows = rows[np.argsort(rows[:, 0])] if order == "sorted" else rows
    rows[50_000, 3] = np.nan
    model = BFR(k, batch_size=size, nonfinite="skip", backend="numba", random_state=0, **options)
    assert_array_equal(model.fit_predict(rows), model.predict(rows))
    assert model.inertia_ == pytest.approx(-model.score(rows), rel=1e-9)


def test_weights_stay_with_their_rows_across_steps():
    rows = clustered(24, 40, 0.6, n=60_000)[0]
    weights = np.random.default_rng(0).integers(4, size=len(rows))
    model = BFR(40, assignment="euclidean", backend="numba", random_state=0)
    labels = model.fit_predict(rows, sample_weight=weights)
    assert_array_equal(labels, model.predict(rows))
    assert_array_equal(model.counts_, np.bincount(labels, weights))
