import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bfr_gpu import Summary
from bfr_gpu.backends.protocol import Moments

SEEDS = st.integers(0, 2**32)


def labelled_rows(seed, n=30, offset=0.0):
    rng = np.random.default_rng(seed)
    labels = np.r_[2, rng.integers(3, size=n - 1)]
    return rng.standard_normal((n, 4)) + offset, labels, rng.choice([0, 0.5, 3], n)


def assert_same(first, second):
    used = first.n > 0
    np.testing.assert_allclose(first.n, second.n)
    np.testing.assert_allclose(first.mean[used], second.mean[used], rtol=1e-12, atol=1e-12)
    np.testing.assert_allclose(first.variance, second.variance, rtol=1e-5, atol=1e-9)


def test_the_textbook_example():
    summary = Summary.from_rows([[5, 1], [6, -2], [7, 0]])
    assert summary.n.tolist() == [3]
    np.testing.assert_allclose(summary.sum, [[18, -1]])
    np.testing.assert_allclose(summary.sumsq, [[110, 5]])
    np.testing.assert_allclose(summary.variance, [[2 / 3, 14 / 9]])


@given(SEEDS, st.sampled_from([0, 1e4, 1.7e9]))
def test_merging_is_associative_and_equals_summarising_together(seed, offset):
    parts = [labelled_rows(seed + i, n, offset) for i, n in enumerate([1, 30, 2000])]
    a, b, c = (Summary.from_rows(*part) for part in parts)
    together = Summary.from_rows(*map(np.concatenate, zip(*parts, strict=True)))
    for merged in ((a + b) + c, a + (b + c), c + a + b):
        assert_same(merged, together)
    np.testing.assert_allclose(together.variance, 1, rtol=0.4)


@given(SEEDS)
def test_an_integer_weight_is_that_many_copies(seed):
    rows, labels, _ = labelled_rows(seed)
    copies = np.random.default_rng(seed).integers(1, 4, len(rows))
    repeated = Summary.from_rows(rows.repeat(copies, axis=0), labels.repeat(copies))
    assert_same(Summary.from_rows(rows, labels, copies), repeated)


@given(SEEDS)
def test_adding_moments_is_adding_their_summary(seed):
    before, more = (Summary.from_rows(*labelled_rows(seed + i)) for i in range(2))
    centres = np.random.default_rng(seed).standard_normal((3, 4))
    moments = Moments(more.n, more.n[:, None] * (more.mean - centres), more.squares_about(centres))
    assert_same(before.plus_moments(moments, centres), before + more)


def test_rows_labelled_minus_one_are_left_out():
    assert Summary.from_rows([[1], [9], [3]], [1, -1, 1]).sum.tolist() == [[0], [4]]


def test_summaries_of_different_shapes_do_not_add():
    with pytest.raises(ValueError, match=r"\(1, 2\) and \(1, 3\)"):
        Summary.from_rows([[1, 2]]) + Summary.from_rows([[1, 2, 3]])
