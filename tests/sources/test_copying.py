"""Columns become rows unchanged, whatever their number, type and layout."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bfr_gpu import open_source
from bfr_gpu.backends import get_backend
from bfr_gpu.sources.copying import copy_parts

get_backend("numba")  # once it is loaded, its kernel does the copying


@settings(max_examples=40)
@given(
    d=st.integers(1, 70),
    n=st.integers(1, 300),
    dtype=st.sampled_from(["?", "f2", "f4", "f8"]),
)
def test_columns_of_any_type_and_stride_become_rows(d, n, dtype):
    rng = np.random.default_rng(d)
    kinds = [dtype, "?", np.dtype(dtype).newbyteorder()]
    columns = [rng.integers(0, 999, 2 * n).astype(kinds[j % 3])[:: 1 + j % 2][:n] for j in range(d)]
    padded = np.zeros((n + 2, d), dtype)
    copy_parts(padded[1:-1], columns)
    np.testing.assert_array_equal(padded[1:-1], np.column_stack(columns))
    assert not padded[[0, -1]].any()


@pytest.mark.parametrize("wrap", [np.asfortranarray, pd.DataFrame])
def test_a_large_input_in_column_order_keeps_its_values_and_gaps(wrap):
    rows = np.random.default_rng(0).standard_normal((30_011, 19), np.float32)
    rows[::97, 5] = np.nan
    loads = [load.rows.copy() for load in open_source(wrap(rows)).loads(7_001)]
    np.testing.assert_array_equal(np.concatenate(loads), rows, strict=True)
