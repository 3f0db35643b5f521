"""Files of every format, alone and as shards."""

import io
import os
import pickle
import sys

import fsspec
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr
from numpy.testing import assert_array_equal
from pyarrow import feather

from bfr_gpu.sources import is_read_once, list_shards, open_source, spool_stdin
from tests.sources.reading import WRITERS, X, as_table, read, read_kept, write

LISTS = [pa.list_(pa.float64()), pa.large_list(pa.float64()), pa.list_(pa.float64(), 3)]


@pytest.mark.parametrize("suffix", WRITERS)
def test_each_format_from_a_path_a_pickle_and_a_url(tmp_path, suffix):
    path = write(tmp_path, suffix, stem="""it's "[1]*" 100%""")
    source = open_source(path)
    assert (source.paths, source.in_memory) == ([str(path)], False)
    assert_array_equal(read(source), X)
    assert_array_equal(read(pickle.loads(pickle.dumps(source)), start=130), X[130:])
    chosen = ["x2", "x0"] if source.columns else [2, 0]
    assert_array_equal(read(path, columns=chosen), X[:, [2, 0]])

    plain = write(tmp_path, suffix)
    memory = fsspec.filesystem("memory")
    memory.put(str(plain), f"{tmp_path}/remote/{plain.name}", recursive=True)
    for url in (f"file://{plain}", f"memory://{tmp_path}/remote", f"memory://{tmp_path}/*/d*"):
        assert_array_equal(read(url, start=5), X[5:])
        assert open_source(url).fingerprint() == open_source(url).fingerprint()
    memory.rm(str(tmp_path), recursive=True)


@pytest.mark.parametrize("suffix", ["npy", "parquet", "arrow", "arrows", "csv.gz", "h5"])
@pytest.mark.parametrize("share", [0.01, 0.6])
def test_a_truncated_file_is_named(tmp_path, suffix, share):
    path = write(tmp_path, suffix)
    os.truncate(path, int(path.stat().st_size * share))
    with pytest.raises(ValueError, match=f"{path.name}.*truncated"):
        read(path)


@pytest.mark.parametrize("suffix", ["npy", "parquet", "h5"])
def test_a_file_that_shrinks_after_opening_is_an_error(tmp_path, suffix):
    source = open_source(write(tmp_path, suffix))
    before = source.fingerprint()
    write(tmp_path, suffix, X[:100])
    assert source.fingerprint() != before
    with pytest.raises(ValueError, match="damaged"):
        read(source)


@pytest.mark.parametrize("kind", LISTS, ids=str)
def test_vectors_with_a_null_row_and_a_null_item(kind):
    vectors = [None, [1, 2, 3], [4, None, 6], None, [7, 8, 9]]
    expected = [[np.nan] * 3, [1, 2, 3], [4, np.nan, 6], [np.nan] * 3, [7, 8, 9]]
    table = pa.table({"v": pa.array(vectors, kind)})
    assert_array_equal(read(table, batch_size=2), expected)
    assert_array_equal(read(table, start=2), expected[2:])


@pytest.mark.parametrize("kind", LISTS, ids=str)
def test_vectors_in_parquet(tmp_path, kind):
    pq.write_table(pa.table({"v": pa.array(X.tolist(), kind)}), tmp_path / "v.parquet")
    assert_array_equal(read(tmp_path / "v.parquet", start=3), X[3:])


def test_ragged_neighbours_do_not_cancel_out(tmp_path):
    vectors = [[0.0] * length for length in (8, 8, 8, 7, 9, 8)]
    pq.write_table(pa.table({"v": vectors}), tmp_path / "v.parquet", row_group_size=3)
    with pytest.raises(ValueError, match=r"v\.parquet: row 3 of column 'v' has 7 values.* 8"):
        read(tmp_path / "v.parquet")


def test_many_columns_keep_their_order():
    wide = np.random.default_rng(0).normal(size=(3000, 70)).astype(np.float32)
    assert_array_equal(read(as_table(wide), batch_size=1100), wide)


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_a_folder_of_shards(tmp_path, suffix):
    frame = as_table(X).to_pandas().assign(id=[f"{i:04}" for i in range(200)])
    edges = [0, 9, 30, 30, 50, 77, 90, 111, 130, 150, 170, 188, 200]
    for i in range(12):
        part = frame[edges[i] : edges[i + 1]]
        part = part[part.columns[::-1]] if i == 5 else part
        getattr(part, f"to_{suffix}")(tmp_path / f"part-{i}.{suffix}", index=False)
    for name in ("_SUCCESS", ".part-0.crc", "README.md"):
        (tmp_path / name).touch()

    assert list_shards(tmp_path) == [str(tmp_path / f"part-{i}.{suffix}") for i in range(12)]
    assert list_shards(tmp_path / "part-*") == list_shards(tmp_path)
    source = open_source(tmp_path, keep="id")
    assert_array_equal(read(source), X)
    assert read_kept(source, start=40) == {"id": list(frame.id[40:])}
    expected = f"row 35, column 1 ('x1'), in row 5 of {tmp_path}/part-3.{suffix}"
    assert source.locate(35, 1) == expected
    assert "README.md" in source.notes[0]


def test_start_does_not_open_earlier_shards(tmp_path):
    first, second = (write(tmp_path, "parquet", stem=stem) for stem in "ab")
    source = open_source([first, second])
    first.unlink()
    assert_array_equal(read(source, start=210), X[10:])


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"a": [1.0]}, "1.parquet has no column 'b'.*--exclude b"),
        ({"a": [1.0], "b": ["x"]}, r"1.parquet has no numbers in column 'b' \(text\)"),
        ({"a": [1.0], "b": [[1.0, 2.0]]}, "1.parquet: row 0 of column 'b' has 2 values"),
    ],
)
def test_shards_that_disagree_are_refused(tmp_path, other, message):
    pq.write_table(pa.table({"a": [1], "b": [2]}), tmp_path / "0.parquet")
    pq.write_table(pa.table(other), tmp_path / "1.parquet")
    with pytest.raises(ValueError, match=message):
        read(tmp_path)
    assert read(tmp_path, exclude="b").tolist() == [[1], [1]]


def test_a_column_without_values_in_the_first_shard_is_not_lost(tmp_path):
    pq.write_table(pa.table({"a": [1], "b": [None], "id": [None]}), tmp_path / "0.parquet")
    pq.write_table(pa.table({"a": [2], "b": [0.5], "id": ["x"]}), tmp_path / "1.parquet")
    assert_array_equal(read(tmp_path), [[1, np.nan], [2, 0.5]])
    assert read_kept(open_source(tmp_path, keep="id")) == {"id": [None, "x"]}


@pytest.mark.parametrize(
    ("suffix", "index"), [("csv", "Unnamed: 0"), ("parquet", "__index_level_0__")]
)
def test_index_text_and_time_are_left_out_and_listed(tmp_path, suffix, index):
    frame = as_table(X).to_pandas().assign(name="a", when=pd.Timestamp("2024-01-01 10:00"))
    frame.index = np.arange(200) ** 2
    getattr(frame, f"to_{suffix}")(tmp_path / f"f.{suffix}")
    source = open_source(tmp_path)
    assert_array_equal(read(source), X)
    assert set(dict(source.left_out)) == {index, "name", "when"}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_feather_version_one(tmp_path):
    feather.write_feather(as_table(X), tmp_path / "old.feather", version=1)
    assert_array_equal(read(tmp_path / "old.feather", start=3), X[3:])


@pytest.mark.parametrize(
    ("array", "message"),
    [(X[None], "shape"), (X.astype(object), "type object"), (X + 1j, "type complex")],
)
def test_npy_that_is_no_matrix_of_numbers(tmp_path, array, message):
    with pytest.raises(ValueError, match=message):
        open_source(write(tmp_path, "npy", array))


def test_hdf5_with_several_arrays_needs_a_name(tmp_path):
    with h5py.File(tmp_path / "f.h5", "w") as file:
        file["train"], file["test"], file["y"] = X, X[:5], X[:, 0]
        assert_array_equal(read(file["train"]), X)
    with pytest.raises(ValueError, match=r"'test' \(5, 3\), 'train'.*--dataset"):
        open_source(tmp_path / "f.h5")
    assert_array_equal(read(tmp_path / "f.h5", dataset="/test"), X[:5])
    assert_array_equal(read(tmp_path / "f.h5", dataset="y"), X[:, :1])


@pytest.mark.parametrize("name", ["missing.csv", "*.csv", ""])
def test_nothing_to_read(tmp_path, name):
    with pytest.raises(FileNotFoundError, match=str(tmp_path)):
        open_source(tmp_path / name)


@pytest.fixture
def pipe(tmp_path, monkeypatch):
    def feed(suffix):
        content = write(tmp_path, suffix).read_bytes()
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))

    return feed


@pytest.mark.parametrize("suffix", ["csv", "csv.gz", "txt", "arrows"])
def test_stdin_is_read_once(pipe, suffix):
    pipe(suffix)
    assert is_read_once("-")
    source = open_source("-")
    assert (source.rereadable, source.paths) == (False, [])
    assert_array_equal(read(source), X)
    with pytest.raises(ValueError, match="only once"):
        read(source)


@pytest.mark.parametrize("suffix", ["csv.gz", "parquet", "npy"])
def test_spooled_stdin_can_be_read_again_and_is_removed(pipe, suffix):
    pipe(suffix)
    with spool_stdin("-") as paths:
        assert_array_equal(read(paths), X)
        assert_array_equal(read(paths), X)
    assert not os.path.exists(os.path.dirname(paths[0]))


@pytest.mark.parametrize(("zarr_format", "dtype"), [(2, ">f8"), (3, "f4"), (3, "i2")])
def test_zarr_in_small_chunks_is_read_a_load_at_a_time(tmp_path, zarr_format, dtype):
    rows = np.random.default_rng(0).integers(1, 999, (150_000, 16)).astype(dtype)
    rows[5_000:20_000] = 7  # chunks of nothing but the fill value are not stored
    options = {"chunks": (3_000, 9), "fill_value": 7, "zarr_format": zarr_format}
    zarr.create_array(tmp_path / "rows.zarr", data=rows, **options)
    loads = [load.rows.copy() for load in open_source(tmp_path / "rows.zarr").loads(70_001, 11)]
    assert_array_equal(np.concatenate(loads), rows[11:])
