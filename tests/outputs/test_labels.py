import csv
import resource

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from bfr_gpu.outputs.labels import check_label_output, open_label_writer

READERS = {
    "parquet": pd.read_parquet,
    "csv": lambda path: pd.read_csv(path, dtype={"id": str}),
    "tsv": lambda path: pd.read_csv(path, sep="\t", dtype={"id": str}),
}


def write(path, kept, n_rows=None):
    n_rows = kept.num_rows if n_rows is None else n_rows
    with open_label_writer(path) as writer:
        writer.write(kept, np.arange(n_rows), np.ones(n_rows))
    return path


@pytest.mark.parametrize("suffix", READERS)
def test_rows_stay_in_order_though_the_arrays_are_reused(tmp_path, suffix):
    cluster, score = np.empty(2, np.int32), np.array([0.5, np.nan])
    with open_label_writer(tmp_path / f"labels.{suffix}") as writer:
        for i in range(3):
            cluster[:] = i, -1
            writer.write(pa.table({"id": [f"00{i}", 'a,"b"\n\tc']}), cluster, score)
    labels = READERS[suffix](tmp_path / f"labels.{suffix}")
    assert list(labels) == ["id", "cluster", "outlier_score"]
    assert list(labels.id) == [cell for i in range(3) for cell in (f"00{i}", 'a,"b"\n\tc')]
    assert list(labels.cluster) == [0, -1, 1, -1, 2, -1]
    np.testing.assert_array_equal(labels.outlier_score, [0.5, np.nan] * 3)


@pytest.mark.parametrize("n_rows", [0, 150_000])
@pytest.mark.parametrize("suffix", [*READERS, "npy"])
def test_no_rows_and_many(tmp_path, suffix, n_rows):
    path = write(tmp_path / f"labels.{suffix}", None, n_rows)
    clusters = np.load(path) if suffix == "npy" else READERS[suffix](path).cluster
    np.testing.assert_array_equal(clusters, np.arange(n_rows))
    assert suffix != "npy" or clusters.dtype == np.int32


def test_formulas_are_escaped_in_csv_only(tmp_path):
    formulas, harmless = ["=1+1", "@SUM(A1)", "-2+3", "+cmd", " =1", "\tx"], ["-5", "+1.5e3", "a=b"]
    cells = formulas + harmless
    kept = pa.table({"=id": cells, "kind": pa.array(cells).dictionary_encode()})
    with write(tmp_path / "labels.csv", kept).open(newline="") as file:
        header, *rows = csv.reader(file)
    assert header[0] == "'=id"
    assert [row[0] for row in rows] == [f"'{cell}" for cell in formulas] + harmless
    assert all(row[0] == row[1] for row in rows)
    assert pq.read_table(write(tmp_path / "labels.parquet", kept))["=id"].to_pylist() == cells


def test_a_kept_cluster_column_is_renamed(tmp_path):
    path = write(tmp_path / "labels.parquet", pa.table({"cluster": [7]}))
    assert pq.read_table(path).to_pylist() == [
        {"input_cluster": 7, "cluster": 0, "outlier_score": 1}
    ]


def test_what_a_format_cannot_hold_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"cannot keep \['id'\].*\.parquet"):
        check_label_output(tmp_path / "labels.npy", keep=["id"])
    with pytest.raises(ValueError, match="cannot keep"):
        write(tmp_path / "labels.npy", pa.table({"id": [1]}))
    with pytest.raises(ValueError, match=r"'v'.*\.parquet"):
        write(tmp_path / "labels.csv", pa.table({"v": [[1.0]]}))
    with pytest.raises(ValueError, match=r"end it in \.parquet"):
        check_label_output(tmp_path / "labels.xlsx")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("suffix", ["parquet", "csv", "npy"])
def test_running_out_of_room_leaves_nothing(tmp_path, suffix):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        with pytest.raises(OSError, match="Nothing was changed"):
            write(tmp_path / f"labels.{suffix}", None, 200_000)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(tmp_path.iterdir())
