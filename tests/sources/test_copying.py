"""Columns become rows unchanged, whatever their number, type and layout."""

import numpy as np
import pandas as pd
import pyarrow as pa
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


def table_with_nulls(rows):
    return pa.Table.from_pandas(pd.DataFrame(rows).add_prefix("x"))


@pytest.mark.parametrize("wrap", [np.asfortranarray, pd.DataFrame, table_with_nulls])
@pytest.mark.parametrize(("d", "dtype"), [(19, "f4"), (67, "f4"), (50, "f8")])
def test_a_large_input_in_column_order_keeps_its_values_and_gaps(wrap, d, dtype):
    rows = np.random.default_rng(0).standard_normal((30_011, d), dtype)
    rows[::97, 5] = np.nan
    loads = [load.rows.copy() for load in open_source(wrap(rows)).loads(7_001)]
    np.testing.assert_array_equal(np.concatenate(loads), rows, strict=True)


def test_wide_tables_are_matched_by_name():
    rows = np.random.default_rng(0).standard_normal((300, 60), np.float32)
    table, order = table_with_nulls(rows), np.random.default_rng(1).permutation(60)[:55]
    for given_as in table, table.to_pandas():
        source = open_source(given_as).select([f"x{j}" for j in order])
        np.testing.assert_array_equal(next(source.loads(500, 7)).rows, rows[7:, order], strict=True)
