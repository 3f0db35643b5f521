"""Writing a table in each format, and reading a source back."""

import gzip

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow_csv
import pyarrow.parquet as pq
import zarr

from bfr_gpu.sources import open_source

X = np.random.default_rng(0).normal(size=(200, 3)).round(4)


def read(source, batch_size=64, start=0, **options):
    """All rows as float64, after checking what every load promises."""
    source = open_source(source, **options)
    loads = []
    for rows, kept in source.loads(batch_size, start):
        assert rows.flags.c_contiguous and rows.dtype.isnative and kept is None
        assert 0 < len(rows) <= batch_size and rows.shape[1] == source.n_features
        loads.append(rows.astype(np.float64))
    assert all(len(rows) == batch_size for rows in loads[:-1])
    return np.vstack([np.empty((0, source.n_features)), *loads])


def read_kept(source, batch_size=64, start=0):
    tables = []
    for rows, kept in source.loads(batch_size, start, kept=True):
        assert kept.num_rows == len(rows)
        tables.append(kept)
    return pa.concat_tables(tables).to_pydict()


def as_table(rows):
    return pa.table({f"x{i}": column for i, column in enumerate(rows.T)})


def _write_ipc(new, **options):
    def write(path, rows):
        table = as_table(rows)
        with new(path, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
            writer.write_table(table, max_chunksize=17)

    return write


def _write_hdf5(**options):
    def write(path, rows):
        with h5py.File(path, "w") as file:
            file.create_dataset("group/X", data=rows, **(options if len(rows) else {}))

    return write


def _write_gzip(path, rows):
    with gzip.open(path, "wb") as file:
        arrow_csv.write_csv(as_table(rows), file)


WRITERS = {
    "npy": np.save,
    "fortran.npy": lambda path, rows: np.save(path, np.asfortranarray(rows, ">f8")),
    "parquet": lambda path, rows: pq.write_table(as_table(rows), path, row_group_size=23),
    "arrow": _write_ipc(pa.ipc.new_file),
    "feather": _write_ipc(pa.ipc.new_file, compression="zstd"),
    "arrows": _write_ipc(pa.ipc.new_stream),
    "csv": lambda path, rows: arrow_csv.write_csv(as_table(rows), path),
    "csv.gz": _write_gzip,
    "txt": lambda path, rows: np.savetxt(path, rows, "%26.18e"),
    "h5": _write_hdf5(),
    "gzip.h5": _write_hdf5(compression="gzip"),
    "zarr": lambda path, rows: zarr.create_array(path, data=rows, chunks=(100, rows.shape[1])),
}


def write(folder, suffix, rows=X, stem="data"):
    path = folder / f"{stem}.{suffix}"
    WRITERS[suffix](path, rows)
    return path
