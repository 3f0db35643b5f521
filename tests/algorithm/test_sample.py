"""A summary with no sampled row is stood in for by its mean."""

import numpy as np
import pytest

from bfr_gpu.algorithm.sample import Sample, stand_in_for
from bfr_gpu.algorithm.summary import Summary


def with_a_stand_in(rows):
    groups = (np.arange(len(rows)) >= 90).astype(np.int32)
    sample = Sample.of_rows(rows[:90], np.ones(90), np.arange(90))._replace(groups=groups[:90])
    return stand_in_for(sample, Summary.from_rows(rows, groups))


@pytest.mark.parametrize(("offset", "dtype"), [(0, np.float32), (1e6, np.float64)])
def test_the_sample_widens_only_if_the_mean_needs_it(offset, dtype):
    rows = (np.random.default_rng(0).normal(size=(100, 5)) + offset).astype(np.float32)
    narrow, wide = with_a_stand_in(rows), with_a_stand_in(rows.astype(np.float64))
    assert narrow.rows.dtype == dtype and narrow.weights[-1] == 10
    np.testing.assert_array_equal(narrow.rows, wide.rows)
    np.testing.assert_allclose(narrow.rows[-1], rows[90:].mean(axis=0, dtype=float), 0, 1e-6)
