"""Labels streamed to Parquet, CSV, TSV or .npy, one row for each input row."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv
import pyarrow.parquet as pq
from numpy.lib import format as npy

from bfr_gpu.outputs.atomic import StrPath, atomic_output, check_output

_RESULTS = pa.schema({"cluster": pa.int32(), "outlier_score": pa.float64()})
_ROWS_AT_ONCE = 1 << 16
_FORMULA = r"^\s*[-+=@]|^[\t\r]"
_NUMBER = r"^\s*[-+]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)?([eE][-+]?[0-9]+)? *$"


class LabelWriter(ABC):
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.n_rows = 0

    def write(self, kept: pa.Table | None, cluster: np.ndarray, outlier_score: np.ndarray) -> None:
        """Append rows. The arrays are on the host and may be reused; a NaN score becomes null."""
        # Copies, since the Parquet writer gathers several calls into a row group.
        scores = pa.array(np.array(outlier_score, np.float64), from_pandas=True)
        columns = [pa.array(np.array(cluster, np.int32)), scores]
        names = [] if kept is None else _kept_names(kept.column_names)
        table = pa.table(
            [*([] if kept is None else kept.columns), *columns], names + _RESULTS.names
        )
        for low in range(0, max(1, table.num_rows), _ROWS_AT_ONCE):
            self._append(table.slice(low, _ROWS_AT_ONCE))
        self.n_rows += table.num_rows

    @abstractmethod
    def _append(self, table: pa.Table) -> None:
        """Write the rows, after the format's header if they are the first."""

    @abstractmethod
    def close(self) -> None:
        """Write what remains, and make a valid file even of no rows."""


def _kept_names(names: Sequence[str]) -> list[str]:
    """A kept `cluster` or `outlier_score` becomes `input_cluster` or `input_outlier_score`."""
    renamed = []
    for name in names:
        if name in _RESULTS.names:
            while name in names:
                name = f"input_{name}"
        renamed.append(name)
    return renamed


class _ParquetWriter(LabelWriter):
    def __init__(self, file: BinaryIO) -> None:
        super().__init__(file)
        self._writer: pq.ParquetWriter | None = None
        self._waiting: list[pa.Table] = []
        self._n_waiting = 0

    def _append(self, table: pa.Table) -> None:
        self._waiting.append(table)
        self._n_waiting += table.num_rows
        if self._n_waiting >= _ROWS_AT_ONCE or len(self._waiting) >= 1024:
            self._flush()

    def _flush(self) -> None:
        table = pa.concat_tables(self._waiting or [_RESULTS.empty_table()])
        self._waiting, self._n_waiting = [], 0
        if self._writer is None:
            self._writer = pq.ParquetWriter(self._file, table.schema, use_dictionary=["cluster"])
        self._writer.write_table(table)

    def close(self) -> None:
        try:
            if self._waiting or self._writer is None:
                self._flush()
        finally:
            if self._writer is not None:
                self._writer.close()


class _CsvWriter(LabelWriter):
    _delimiter = ","
    _has_header = False

    def _append(self, table: pa.Table) -> None:
        names = _escape_formulas(pa.array(table.column_names)).to_pylist()
        columns = [_as_cells(table[name], name) for name in table.column_names]
        options = arrow_csv.WriteOptions(
            include_header=not self._has_header, delimiter=self._delimiter
        )
        arrow_csv.write_csv(pa.table(columns, names), self._file, options)
        self._has_header = True

    def close(self) -> None:
        if not self._has_header:
            self._append(_RESULTS.empty_table())


class _TsvWriter(_CsvWriter):
    _delimiter = "\t"


def _as_cells(column: pa.ChunkedArray, name: str) -> pa.ChunkedArray:
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_primitive(column.type) or pa.types.is_decimal(column.type):
        return column
    try:
        return _escape_formulas(column.cast(pa.string()))
    except pa.ArrowException:
        raise ValueError(
            f"The kept column {name!r}, of type {column.type}, cannot be written as text. "
            "Write the labels to a .parquet file."
        ) from None


def _escape_formulas(cells: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """A leading apostrophe makes a spreadsheet show the text, not run it. Numbers need none."""
    is_suspect = pc.match_substring_regex(cells, _FORMULA)
    if not pc.any(is_suspect).as_py():
        return cells
    is_formula = pc.and_not(is_suspect, pc.match_substring_regex(cells, _NUMBER))
    return pc.if_else(is_formula, pc.binary_join_element_wise("'", cells, ""), cells)


class _NpyWriter(LabelWriter):
    def __init__(self, file: BinaryIO) -> None:
        super().__init__(file)
        self._write_header()

    def _write_header(self) -> None:
        # NumPy pads the header, so that its length does not depend on the count.
        header = {"descr": np.dtype(np.int32).str, "fortran_order": False, "shape": (self.n_rows,)}
        npy.write_array_header_1_0(self._file, header)

    def _append(self, table: pa.Table) -> None:
        _refuse_kept_in_npy(table.column_names[: -len(_RESULTS)])
        self._file.write(table["cluster"].to_numpy().data)

    def close(self) -> None:
        self._file.seek(0)
        self._write_header()


def _refuse_kept_in_npy(keep: Sequence[str]) -> None:
    if keep:
        raise ValueError(
            f"A .npy file holds only the clusters, so it cannot keep {list(keep)}. Write the "
            "labels to a .parquet or .csv file, or use exclude= / --exclude instead of keep."
        )


_WRITERS: dict[str, type[LabelWriter]] = {
    ".parquet": _ParquetWriter,
    ".pq": _ParquetWriter,
    ".csv": _CsvWriter,
    ".tsv": _TsvWriter,
    ".npy": _NpyWriter,
}


def _writer_for(path: StrPath) -> type[LabelWriter]:
    suffix = os.path.splitext(path)[1].lower()
    if suffix not in _WRITERS:
        raise ValueError(f"Cannot write labels to {path}: end it in .parquet, .csv, .tsv or .npy.")
    return _WRITERS[suffix]


def check_label_output(
    path: StrPath, inputs: Iterable[StrPath] = (), keep: Sequence[str] | None = ()
) -> None:
    """Refuse a label file that cannot be written, before any work is done for it."""
    check_output(path, inputs)
    if _writer_for(path) is _NpyWriter:
        _refuse_kept_in_npy(keep or ())


@contextmanager
def open_label_writer(path: StrPath, inputs: Iterable[StrPath] = ()) -> Iterator[LabelWriter]:
    """A writer for the format that the suffix names. The file appears when the block ends."""
    kind = _writer_for(path)
    with atomic_output(path, inputs) as file:
        writer = kind(file)
        try:
            yield writer
        except BaseException:
            # Closed while the file is open, or Arrow would try when it is collected.
            with suppress(Exception):
                writer.close()
            raise
        writer.close()
