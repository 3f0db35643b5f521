"""Files whose columns are too many to decode at once."""

import errno
import tempfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import feather

from bfr_gpu.sources import open_source
from bfr_gpu.sources.formats import bands
from tests.blobs import model
from tests.sources.reading import as_table, read, read_kept

N, GROUP = 700, 300
WRITERS = {
    "parquet": lambda table, path: pq.write_table(table, path, GROUP),
    "lz4": lambda table, path: feather.write_feather(table, path, "lz4", chunksize=GROUP),
    "plain": lambda table, path: feather.write_feather(table, path, "uncompressed", None, GROUP),
}
ROWS = np.random.default_rng(0).normal(size=(N, 9))


@pytest.fixture(params=WRITERS)
def mixed(request, tmp_path, monkeypatch):
    """A file with columns of every kind, cut into bands of two or three and blocks of 64 rows."""
    others = {
        "id": pa.array([f"{i:04}" for i in range(N)], pa.string_view()),
        "gappy": pa.array(np.arange(N), mask=np.arange(N) % 7 == 0),
        "v": pa.array(list(ROWS[:, :2])),
        "kind": pa.array(["a", "b"] * (N // 2)).dictionary_encode(),
    }
    table = as_table(ROWS)
    for at, (name, column) in enumerate(others.items()):
        table = table.add_column(3 * at, name, column)
    WRITERS[request.param](table, tmp_path / "mixed")
    for module in "parquet", "ipc":
        monkeypatch.setattr(f"bfr_gpu.sources.formats.{module}.rows_per_block", lambda *_: 64)
        monkeypatch.setattr(  # small columns count as large ones
            f"bfr_gpu.sources.formats.{module}.cut_into_bands",
            lambda layout, held, _: bands.cut_into_bands(layout, dict.fromkeys(held, 3 << 20), 0),
        )
    return tmp_path / "mixed"


@given(
    batch_size=st.integers(1, N),
    start=st.sampled_from([0, 1, GROUP, GROUP + 65, N - 1]),
    columns=st.sampled_from([None, ["x8", "v[1]", "gappy", "x0", "x3"]]),
    keep=st.sampled_from([["id"], ["kind", "gappy", "id"]]),
)
def test_bands_give_the_same_loads(mixed, batch_size, start, columns, keep):
    source = open_source(mixed, columns=columns, keep=keep)
    frugal = source.frugal()
    assert frugal.reader_bytes(batch_size) < source.reader_bytes(batch_size)
    np.testing.assert_array_equal(read(frugal, batch_size, start), read(source, batch_size, start))
    assert read_kept(frugal, batch_size, start) == read_kept(source, batch_size, start)


def test_a_full_disk_is_named(mixed, monkeypatch):
    def refuse(**_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(tempfile, "TemporaryFile", refuse)
    with pytest.raises(ValueError, match=r"has no room.*set TMPDIR"):
        read(open_source(mixed).frugal())


def test_a_limit_too_low_for_all_columns_at_once_gives_the_same_labels(tmp_path):
    rows = np.random.default_rng(0).normal(size=(3000, 1000)).astype(np.float32)
    pq.write_table(as_table(rows), tmp_path / "wide.parquet")
    source, limit = open_source(tmp_path / "wide.parquet"), 110 << 20
    assert source.reader_bytes(200) > limit
    fitted = model(3, batch_size=200, sample_size=256, memory_limit=limit)
    np.testing.assert_array_equal(fitted.fit_predict(source), fitted.fit_predict(rows))
