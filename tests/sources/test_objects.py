"""Arrays, frames and iterators."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

from bfr_gpu.sources import is_read_once, open_source
from tests.sources.reading import X, as_table, read, read_kept


class DeviceArray:
    def __init__(self, rows):
        self.rows, self.shape = rows, rows.shape

    def __dlpack_device__(self):
        return (2, 0)

    def __getitem__(self, index):
        return DeviceArray(self.rows[index])


class HostTensor:
    def __dlpack_device__(self):
        return X.__dlpack_device__()

    def __dlpack__(self, **options):
        return X.__dlpack__(**options)


IN_MEMORY = {
    "array": lambda rows: rows,
    "fortran": np.asfortranarray,
    "reversed": lambda rows: rows[::-1].copy()[::-1],
    "big-endian": lambda rows: rows.astype(">f8"),
    "long double": lambda rows: rows.astype(np.longdouble),
    "objects": lambda rows: rows.astype(object),
    "lists": np.ndarray.tolist,
    "chunks": lambda rows: [rows[:0], rows[:7], rows[7:]],
    "pandas": pd.DataFrame,
    "pandas vectors": lambda rows: pd.DataFrame({"v": list(rows)}),
    "polars": lambda rows: pl.from_arrow(as_table(rows)),
    "polars vectors": lambda rows: pl.DataFrame({"v": rows}),
    "arrow": as_table,
    "csr": scipy.sparse.csr_matrix,
    "coo": scipy.sparse.coo_array,
}


@pytest.mark.parametrize("make", IN_MEMORY.values(), ids=IN_MEMORY)
def test_objects_give_their_rows_and_a_fingerprint_of_them(make):
    source = open_source(make(X))
    assert (source.n_rows, source.in_memory, is_read_once(make(X))) == (200, True, False)
    assert_array_equal(read(source), X)
    assert_array_equal(read(source, start=70), X[70:])
    assert source.fingerprint() == open_source(make(X.copy())).fingerprint()
    assert source.fingerprint() != open_source(make(X + np.eye(200, 3))).fingerprint()


@pytest.mark.parametrize("dtype", ["?", "u1", "i2", "i8", "u8", "f2", "f4", "f8"])
def test_loads_keep_the_stored_type_and_arrays_are_not_copied(dtype):
    rows = np.abs(X).astype(dtype)
    assert np.shares_memory(next(open_source(rows).loads(50)).rows, rows)
    for same in (rows, as_table(rows), pd.DataFrame(rows), iter([rows[:3], rows[3:]])):
        assert next(open_source(same).loads(50)).rows.dtype == dtype


def test_host_tensors_are_viewed_and_masked_cells_are_missing():
    assert np.shares_memory(next(open_source(HostTensor()).loads(50)).rows, X)
    assert_array_equal(read(np.ma.masked_equal([[1, 9]], 9)), [[1, np.nan]])
    assert_array_equal(read([[1, None]]), [[1, np.nan]])
    assert read(np.empty((0, 3))).shape == (0, 3)


def test_a_copy_on_write_map_keeps_its_changes(tmp_path):
    np.save(tmp_path / "x.npy", X)
    mapped = np.load(tmp_path / "x.npy", mmap_mode="c")
    mapped[:] = 1
    assert_array_equal(read(mapped), np.ones_like(X))


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (X[:, 0], "Reshape your data"),
        (X + 1j, "Complex data"),
        (X[:, :0], "0 feature"),
        (X[None], "dim 3"),
        (iter([]), "no chunks"),
        (pd.DataFrame({"a": ["x"]}), r"no numeric columns.*'a' \(text\)"),
        (pd.DataFrame(X, columns=list("aab")), "2 columns named 'a'"),
        (pd.DataFrame({"a": [1.0, 2.0, "oops"]}), "'a' mixes types.*'oops'"),
    ],
)
def test_bad_objects_are_refused(bad, message):
    with pytest.raises(ValueError, match=message):
        read(bad)


def test_pandas_column_types():
    frame = pd.DataFrame(
        {
            "nullable": pd.array([2**24 + 1, None], "Int32"),
            "flag": pd.array([None, True], "boolean"),
            "objects": np.array([1.5, None], object),
            "decimal": [Decimal("0.07"), Decimal("1.15")],
            "sparse": pd.arrays.SparseArray([0, 4]),
            "text": ["007", None],
            "time": pd.to_datetime(["2024-01-01", None]),
            "kind": pd.Categorical([3, 4]),
        },
        index=pd.Index([10, 11], name="id"),
    )
    expected = [[2**24 + 1, np.nan, 1.5, 0.07, 0], [np.nan, 1, np.nan, 1.15, 4]]
    assert_array_equal(read(frame), expected)
    assert list(dict(open_source(frame).left_out)) == ["text", "time", "kind", "id"]
    kept = read_kept(open_source(frame, keep=["id", "text", "kind"]), batch_size=1)
    assert kept == {"id": [10, 11], "text": ["007", None], "kind": [3, 4]}


def test_columns_are_chosen_by_name_or_by_position():
    table = as_table(X)
    assert_array_equal(read(table, columns=["x2", "x0"]), X[:, [2, 0]])
    assert_array_equal(read(X, columns=[2, 1, 0]), X[:, ::-1])
    assert_array_equal(read(X, exclude=1, keep=2), X[:, :1])
    assert read_kept(open_source(X, keep=2)) == {"2": list(X[:, 2])}
    assert open_source(table, exclude="x1").left_out == [("x1", "excluded")]
    assert open_source(pd.DataFrame(X)).columns is None
    with pytest.raises(ValueError, match=r"no column 'x11'\. Did you mean 'x1'"):
        open_source(table, exclude="x11")


def test_select_matches_names_and_vector_items():
    source = open_source(pa.table({"a": X[:, 0], "v": list(X)}), keep="a")
    assert source.columns == ("v[0]", "v[1]", "v[2]")
    assert_array_equal(read(source.select(["v[2]", "a", "v[1]"])), X[:, [2, 0, 1]])
    assert open_source(source) is source and source.n_features == 3
    with pytest.raises(ValueError, match=r"no column 'v\[3\]'"):
        source.select(["v[3]"])
    with pytest.raises(ValueError, match="no column names"):
        open_source(X).select(["a"])


def test_a_generator_may_reuse_its_buffer_and_is_read_once():
    def chunks():
        buffer = np.empty((25, 3))
        for low in range(0, 200, 25):
            buffer[:] = X[low : low + 25]
            yield buffer

    generator = chunks()
    assert is_read_once(generator)
    source = open_source(generator)
    assert_array_equal(read(source, batch_size=20), X)
    with pytest.raises(ValueError, match="only once"):
        read(source)


def test_streamed_frames_are_matched_by_name():
    table = as_table(X)
    assert_array_equal(read(iter([table[:9], table[9:].select([2, 0, 1]).to_pandas()])), X)
    assert_array_equal(read(table.to_reader(30)), X)


def test_chunks_of_different_types_lose_nothing():
    chunks = [np.uint8([[255]]), np.int8([[-1]]), np.float32([[0.5]]), np.int32([[2**24 + 1]])]
    assert read(iter(chunks)).ravel().tolist() == [255, -1, 0.5, 2**24 + 1]


def test_rows_before_a_failure_arrive_first():
    def chunks():
        yield X[:70]
        raise ConnectionError("lost")

    loads = open_source(chunks()).loads(64)
    assert [len(next(loads).rows), len(next(loads).rows)] == [64, 6]
    with pytest.raises(ConnectionError, match="lost"):
        next(loads)


@pytest.mark.parametrize("wrap", [np.asarray, DeviceArray])
def test_a_change_of_width_names_both(wrap):
    source = open_source(iter([wrap(np.ones((2, 8))), wrap(np.ones((2, 7)))]))
    with pytest.raises(ValueError, match=r"7 columns.* 8"):
        list(source.loads(10))


def test_device_arrays_are_only_sliced():
    source = open_source(DeviceArray(X))
    assert (source.on_device, source.n_rows) == (True, 200)
    assert_array_equal(np.vstack([load.rows.rows for load in source.loads(64, 5)]), X[5:])
    stream = open_source(iter([DeviceArray(X[:70]), DeviceArray(X[70:80])]))
    assert [load.rows.shape[0] for load in stream.loads(64)] == [64, 6, 10]
