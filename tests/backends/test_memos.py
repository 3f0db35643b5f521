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
SHAPES = [(3, 130), (16, 64), (33, 129), (64, 70), (150, 200)]


def clustered(d, k, spread, n=12_001):
    rng = np.random.default_rng(d)
    centres = rng.standard_normal((k, d))
    return centres[rng.integers(k, size=n)] + spread * rng.standard_normal((n, d)), centres


def noted(rows, centres):
    memo = Memo(np.empty(len(rows), np.int32))
    FAST.assign(rows, FAST.prepare(Table(centres)), moments=True, memo=memo)
    return memo


@settings(max_examples=40)
@given(
    shape=st.sampled_from(SHAPES),
    spread=st.sampled_from([0.01, 0.3, 1.0]),
    drift=st.sampled_from([0, 1e-3, 0.02, 0.2]),
    n_moved=st.integers(0, 3),
    scale=st.sampled_from([1, 1e-25, 1e25]),
    dtype=st.sampled_from(["f4", "f8"]),
)
def test_labels_are_those_of_a_full_scan(shape, spread, drift, n_moved, scale, dtype):
    rows, centres = clustered(*shape, spread)
    rng = np.random.default_rng(n_moved)
    later = centres + drift * rng.standard_normal(centres.shape)
    later[1 : 1 + n_moved] = rows[:n_moved]
    # Rows on and around the borders, which the drift carries across them.
    pairs = np.argsort(((centres[:, None] - centres) ** 2).sum(axis=2), axis=1)[:, :2]
    first, second = centres[pairs[rng.integers(len(pairs), size=len(rows[::40]))].T]
    rows[::40] = first + (second - first) * rng.uniform(0.4, 0.5, (len(first), 1))
    rows[5], rows[77, 0] = 1e6, np.nan
    rows = (rows * scale).astype(dtype)
    memo, table = noted(rows, centres * scale), Table(later * scale)
    found = FAST.assign(rows, FAST.prepare(table), out=memo.notes, memo=memo)
    expected = PLAIN.assign(rows, table)
    assert_array_equal(found.labels, expected.labels)
    assert_array_equal(found.weight, expected.weight)
    assert found.cost == pytest.approx(expected.cost, rel=1e-9, abs=0)


@pytest.mark.parametrize("shape", SHAPES[1:])
def test_clear_rows_are_not_scanned_again(shape):
    rows, centres = clustered(*shape, 0.2)
    memo, prepared = noted(rows, centres), FAST.prepare(Table(centres + 1e-3))
    # Only a pass that goes by the notes would give these rows the labels of others.
    found = FAST.assign(np.roll(rows, 1, axis=0), prepared, memo=memo)
    assert (found.labels == FAST.assign(rows, prepared).labels).mean() > 0.9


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
def test_a_fit_labels_rows_as_predict_does(options, order):
    rows = clustered(24, 40, 0.6, n=60_000)[0].astype("f4")
    rows = rows[np.argsort(rows[:, 0])] if order == "sorted" else rows
    rows[50_000, 3] = np.nan
    model = BFR(40, batch_size=5000, nonfinite="skip", backend="numba", random_state=0, **options)
    assert_array_equal(model.fit_predict(rows), model.predict(rows))
    assert model.inertia_ == pytest.approx(-model.score(rows), rel=1e-9)
