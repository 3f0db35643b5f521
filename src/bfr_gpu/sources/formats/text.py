"""Delimited text, cut into whole rows and parsed by Arrow a piece at a time."""

import bz2
import codecs
import csv
import gzip
import io
import lzma
import re
import zipfile
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import islice
from typing import Any, BinaryIO, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow_csv

from bfr_gpu.sources.arrow import to_blocks
from bfr_gpu.sources.batching import Blocks, read_ahead
from bfr_gpu.sources.columns import Layout
from bfr_gpu.sources.files import FileShard
from bfr_gpu.sources.formats.dialect import WHITESPACE, find_dialect
from bfr_gpu.sources.formats.numerals import remedy, to_floats
from bfr_gpu.sources.formats.totals import TotalsWatch
from bfr_gpu.sources.options import spell
from bfr_gpu.sources.shards import MIB
from bfr_gpu.threads import each, thread_count

_SAMPLE_CHARACTERS = 1 << 17
_SAMPLE_LINES = 20  # at least
_LONGEST_CELL = 4 * MIB


def _unzip(stream: BinaryIO) -> Any:
    archive = zipfile.ZipFile(stream)
    names = [n for n in archive.namelist() if not n.endswith("/") and "__MACOSX" not in n]
    if len(names) != 1 or names[0].endswith(".npy"):
        raise ValueError(
            f"The archive holds {', '.join(names[:5]) or 'nothing'}, not one text file. "
            "Unpack it, or save the table as CSV, Parquet or .npy."
        )
    return archive.open(names[0])


_DECOMPRESSORS: dict[bytes, Callable[[BinaryIO], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda stream: pa.CompressedInputStream(stream, "zstd"),
    b"PK\x03\x04": _unzip,
}


class TextShard(FileShard):
    dtype = np.dtype(np.float64)

    def inspect(self) -> None:
        with self.file.open() as stream:
            magic = stream.read(8)
        found = (read for start, read in _DECOMPRESSORS.items() if magic.startswith(start))
        self._decompress = next(found, None)
        with self._open(self.file.options.skip_rows or 0, last=False) as text:
            lines = text.readlines(_SAMPLE_CHARACTERS)
            lines += islice(text, max(0, _SAMPLE_LINES - len(lines)))
            is_whole = not text.read(1)
        self._refuse_other_formats("".join(lines[:_SAMPLE_LINES]))
        self._dialect = find_dialect(lines, is_whole, self.file.options, self.name)
        self.header = self._dialect.header
        self._names = [column.name for column in self.header.columns]
        self._line_bytes = max(1, sum(map(len, lines)) // max(1, len(lines)))

    def _refuse_other_formats(self, head: str) -> None:
        if "\0" in head:
            raise UnicodeError("it has null bytes")
        if re.match(r'\s*(\[\s*[\[{]|\{\s*"|\[[^\]\n]*,[^\]\n]*\]\s*\n)', head):
            raise ValueError(f"{self.name} looks like JSON. Convert it to Parquet or CSV.")

    @contextmanager
    def _open(self, skipped_lines: int, last: bool) -> Iterator[TextIO]:
        encoding = codecs.lookup(self.file.options.encoding).name
        with self.file.open(last=last) as stored:
            stream = self._decompress(stored) if self._decompress else stored
            encoding = "utf-8-sig" if encoding == "utf-8" else encoding
            with io.TextIOWrapper(stream, encoding, newline="") as text:
                for _ in range(skipped_lines):
                    text.readline()
                yield text

    @contextmanager
    def reading(self) -> Iterator[None]:
        try:
            with super().reading():
                yield
        except UnicodeError as error:
            raise ValueError(
                f"{self.name} is not {self.file.options.encoding} text ({error}). If it is text, "
                f"name its encoding, such as {spell('encoding', 'cp1252')} or utf-16. Otherwise "
                "convert it to Parquet, Arrow, .npy, HDF5 or Zarr."
            ) from None
        except csv.Error as error:
            raise ValueError(f"{self.name} may have an unclosed quote: {error}.") from None

    def blocks(self, layout: Layout, start: int, block_bytes: int) -> Blocks:
        if self.header.n_rows == 0:
            return
        row, totals, bare = 0, TotalsWatch(), layout.without_kept()
        pieces = self._pieces(self._piece_bytes(layout, block_bytes))
        if self._decompress and self.rereadable:  # unpacking takes as long as parsing
            pieces = read_ahead(pieces)
        with closing(pieces):
            for piece in pieces:
                if not piece:
                    raise ValueError(
                        f"{self.name} has a quote that is never closed, in or after row {row}. "
                        "It is truncated, or a cell starts with a stray quote."
                    )
                features, kept = self._parse(piece, layout, row)
                first = row
                for block in to_blocks(features.to_batches(), bare, self.name, row, len(piece)):
                    yield block._replace(
                        kept=None if kept is None else kept.slice(row - first, block.n_rows)
                    )
                    row += block.n_rows
                totals.see(features, piece[-4 * self._line_bytes - 256 :])
        if totals.adds_up(row):
            raise ValueError(
                f"{self.name}: the last row, {row - 1}, holds the totals of the rows above it. "
                "Remove that row."
            )
        if totals.is_labelled:
            self._note(f"The last row of {self.name} looks like totals, but is read as data.")

    def _note(self, note: str) -> None:
        if note not in self.header.notes:
            self.header = replace(self.header, notes=[*self.header.notes, note])

    def _piece_bytes(self, layout: Layout, block_bytes: int) -> int:
        # Each column of each piece costs as much as parsing a few hundred cells.
        roomy = 0 if layout.frugal else min(2048 * self._line_bytes, 2 * block_bytes)
        return max(min(block_bytes // 2, 2 * MIB), 16 * self._line_bytes, roomy)

    def working_bytes(self, layout: Layout, block_bytes: int) -> int:
        piece = self._piece_bytes(layout, block_bytes)
        cells = piece * len(self._names) // self._line_bytes
        copies = 13 if self._decompress else 10
        return 48 * MIB + copies * piece + 40 * cells + 4096 * len(self._names)

    def _pieces(self, size: int) -> Generator[bytes, None, None]:
        """About `size` bytes of whole rows at a time, as UTF-8 with one delimiter between cells.

        An empty piece stands for a quote that is never closed.
        """
        delimiter = self._dialect.delimiter
        with self._open(self._dialect.first_line, last=True) as text:
            while piece := (text.read(size) + text.readline()).encode():
                limit = len(piece) + _LONGEST_CELL
                while _ends_inside_quotes(piece, delimiter):
                    more = "".join(text.readlines(size // 64 + 1)).encode()
                    piece = piece + more if more and len(piece) <= limit else b""
                yield _collapse_blanks(piece) if piece and delimiter == WHITESPACE else piece

    def _parse(self, piece: bytes, layout: Layout, row: int) -> tuple[pa.Table, pa.Table | None]:
        """The features as numbers, and the kept columns as text."""
        dialect, keep = self._dialect, layout.kept.names
        types = {n: pa.bool_() if n in dialect.booleans else pa.float64() for n in layout.widths}
        types |= dict.fromkeys(keep, pa.string())
        try:
            table = self._read_in_parts(piece, types)
            may_have_empty_rows = all(table[n].null_count for n in layout.widths if n not in keep)
        except pa.ArrowInvalid:
            table = None
        if table is None or (may_have_empty_rows and self._drop_empty_rows(piece) != piece):
            table = self._read_cells(self._drop_empty_rows(piece), layout.needed, row)
        features = table.select(list(layout.widths))
        if pa.string() in features.schema.types:
            features = pa.table({n: self._to_numbers(table[n], n, row) for n in layout.widths})
        return features, table.select(keep).cast(layout.kept) if keep else None

    def _read_in_parts(self, piece: bytes, types: dict[str, pa.DataType]) -> pa.Table:
        """Arrow's own threaded reader can leave out its last blocks, with no error."""
        size = max(MIB // 4, 256 * self._line_bytes, len(piece) // thread_count())
        parts = list(_cut_between_rows(piece, size, self._dialect.delimiter))
        return pa.concat_tables(each(len(parts), lambda i: self._read_table(parts[i], types)))

    def _read_table(self, piece: bytes, types: dict[str, pa.DataType], **parsing: Any) -> pa.Table:
        # Arrow's threads would need the interpreter's lock to release Python's bytes.
        buffer = pa.allocate_buffer(len(piece) + 1)
        np.frombuffer(buffer, np.uint8)[:-1] = np.frombuffer(piece, np.uint8)
        np.frombuffer(buffer, np.uint8)[-1] = ord("\n")
        return arrow_csv.read_csv(
            pa.BufferReader(buffer),
            arrow_csv.ReadOptions(
                use_threads=False, block_size=len(buffer), column_names=self._names
            ),
            arrow_csv.ParseOptions(
                delimiter=self._dialect.delimiter, newlines_in_values=b'"' in piece, **parsing
            ),
            arrow_csv.ConvertOptions(
                check_utf8=False,
                column_types=types,
                include_columns=list(types),
                null_values=list(self._dialect.missing),
                decimal_point=self._dialect.marks.decimal,
            ),
        )

    def _read_cells(self, piece: bytes, names: list[str], row: int) -> pa.Table:
        """The slow way, which takes any spelling and can say where a fault is."""
        ragged = []

        def refuse(invalid: Any) -> str:
            ragged.append(invalid)
            return "error"

        try:
            types = dict.fromkeys(names, pa.string())
            return self._read_table(piece, types, invalid_row_handler=refuse)
        except pa.ArrowInvalid:
            if not ragged:
                raise
        raise ValueError(
            f"{self.name}: row {row + ragged[0].number - 1}, {ragged[0].text[:80]!r}, has "
            f"{ragged[0].actual_columns} cells where the table has {len(self._names)}. Correct or "
            "remove that row. If it is the last, the file may be truncated."
        )

    def _drop_empty_rows(self, piece: bytes) -> bytes:
        """Without the rows of only delimiters and blanks, which spreadsheets leave."""
        delimiter = re.escape(self._dialect.delimiter).encode()
        empty = rb"[\r\n][ \t%b]+(?=[\r\n])" % delimiter
        padded = b"\n%b\n" % piece
        if not re.search(empty, padded):
            return piece
        self._note(f"Rows of {self.name} whose cells are all empty are dropped, and get no label.")
        quoted = rb'((?<=[\r\n%b])(?:"[^"]*")+)' % delimiter
        return re.sub(quoted + b"|" + empty, rb"\1", padded)

    def _to_numbers(self, cells: pa.ChunkedArray, name: str, row: int) -> pa.ChunkedArray:
        if cells.type != pa.string():
            return cells
        numbers, odd = to_floats(cells, self._dialect.marks, self._dialect.missing)
        if odd >= 0:
            cell = cells[odd].as_py().strip()[:80]
            raise ValueError(
                f"{self.name}: row {row + odd} of column {name!r} holds {cell!r}, which is not "
                f"read as a number. {remedy(cell, name)}"
            )
        return numbers


def _cut_between_rows(piece: bytes, size: int, delimiter: str) -> Iterator[bytes]:
    start = end = 0
    while end < len(piece):
        end = piece.find(b"\n", end + size) + 1 or len(piece)
        part = piece[start:end]
        if end == len(piece) or not _ends_inside_quotes(part, delimiter):
            yield part
            start = end


def _ends_inside_quotes(piece: bytes, delimiter: str) -> bool:
    """Only a quote at the start of a cell opens it, so any other leaves the text unquoted."""
    if b'"' not in piece:
        return False
    piece = b"\n" + piece.replace(b'""', b"")
    openers = b"\r\n" + (b" \t" if delimiter == WHITESPACE else delimiter.encode())
    is_inside, position = False, piece.rfind(b'"')
    while position > 0 and piece[position - 1] in openers:
        is_inside, position = not is_inside, piece.rfind(b'"', 0, position)
    return is_inside


def _collapse_blanks(piece: bytes) -> bytes:
    """One space between cells and none at the ends of a line. Quoted text stays as it is."""
    text = np.frombuffer(b"\n%b\n" % piece, np.uint8)
    blank = (text == ord(" ")) | (text == ord("\t"))
    if b'"' in piece:
        blank &= ~np.logical_xor.accumulate(text == ord('"'))
    text = np.where(blank, np.uint8(ord(" ")), text)
    is_repeat = blank & np.roll(blank, 1)
    text, blank = text[~is_repeat], blank[~is_repeat]
    is_end = (text == ord("\n")) | (text == ord("\r"))
    return text[~(blank & (np.roll(is_end, 1) | np.roll(is_end, -1)))].tobytes()
