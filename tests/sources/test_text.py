"""Text tables as people and their programs write them."""

import bz2
import gzip
import lzma
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow_csv
import pytest
from numpy.testing import assert_array_equal

from bfr_gpu.sources import open_source
from tests.sources.reading import read, read_kept

ROWS = [[1.5, -2, 1200.25], [4.25, 5, 6], [0.125, 8, 9]]
BODY = "1.5,-2,1200.25\n4.25,5,6\n0.125,8,9\n"
CLEAN = "a,b,c\n" + BODY
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
NAMED = {
    "clean": CLEAN,
    "semicolons": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "padded cells": CLEAN.replace(",", " ,  "),
    "padded spaces": "  " + CLEAN.replace(",", " \t  ").replace("\n", " \r\n   "),
    "title": "Sales, 2024\nby region\n\n" + CLEAN,
    "padded title": "Sales,,\n,,\n" + CLEAN,
    "comments": "# made by hand\n# a b c\n" + BODY.replace(",", " "),
    "commented header": "# " + CLEAN,
    "bom": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.strip(),
    "empty rows": CLEAN.replace("\n", "\n\n,,\n"),
    "blank rows": CLEAN.replace("\n", "\n  \n"),
    "trailing delimiters": CLEAN.replace("\n", ",\n"),
    "trailing in rows only": "a,b,c\n" + BODY.replace("\n", ",\n"),
    "quoted decimal commas": '"' + SEMICOLONS.replace(";", '","').replace("\n", '"\n"')[:-1],
    "thousands": CLEAN.replace("1200.25", '"1,200.25"'),
    "thousands points": SEMICOLONS.replace("1200", "1.200"),
    "signs": CLEAN.replace("-", "\N{MINUS SIGN}").replace("4.25", "+425e-2"),
    "R row names": '"a" "b" "c"\n"1" 1.5 -2 1200.25\n"2" 4.25 5 6\n"3" .125 8 9\n',
}


@pytest.fixture
def save(tmp_path):
    def write(content):
        path = tmp_path / "table.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.mark.parametrize("text", NAMED.values(), ids=NAMED)
def test_variants_give_the_clean_table(save, text):
    source = open_source(save(text))
    assert source.columns == ("a", "b", "c")
    assert read(source).tolist() == ROWS


@pytest.mark.parametrize("text", [BODY, SEMICOLONS[6:], "Sales\n" + BODY, "Sales,,\n" + BODY])
def test_no_header(save, text):
    source = open_source(save(text))
    assert source.columns is None
    assert read(source).tolist() == ROWS


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("0,1,2\n" + BODY, {}, ROWS),
        ("0,1,2\n3,4,5\n", {}, [[0, 1, 2], [3, 4, 5]]),
        ("id,2019,2020\n1,5,7\n", {}, [[1, 5, 7]]),
        ("7,3,9\n" + BODY, {"header": True}, ROWS),
        ("3 3\n" + BODY, {"skip_rows": 1}, ROWS),
        (CLEAN.replace(",", ":"), {"delimiter": ":"}, ROWS),
        ("x\n1.5\n2\n", {}, [[1.5], [2]]),
        ("x\n1,5\n2,5\n", {"decimal": ","}, [[1.5], [2.5]]),
        ("a,b\nTrue,1\nFalse,2\n", {}, [[1, 1], [0, 2]]),
        ("a;b\n1,234;1\n", {"decimal": ","}, [[1.234, 1]]),
        ("a;b\n1,234;1\n", {"thousands": ","}, [[1234, 1]]),
        ("a;b\n1.234;1\n", {"thousands": "."}, [[1234, 1]]),
        ("a;b\n1.234;1\n", {"decimal": ","}, [[1234, 1]]),
        ("a,b\n?,1\n2,-99\n", {"na_values": ["?", "-99"]}, [[np.nan, 1], [2, np.nan]]),
        ("a,b\n#N/A,1\nNA,2\nnull,3\n,4\n5,5\n", {"columns": "a"}, [[np.nan]] * 4 + [[5]]),
        ("a,b\n N/A ,1\ninf,2\n", {}, [[np.nan, 1], [np.inf, 2]]),
        ("é,b\n1,2\n".encode("cp1252"), {"encoding": "cp1252"}, [[1, 2]]),
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}, ROWS),
    ],
)
def test_spellings_and_options(save, text, options, expected):
    assert_array_equal(read(save(text), **options), expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "7,12kg,9\n", "row 3 of column 'b' holds '12kg'.*--na-values 12kg.*--exclude b"),
        ("é,b\n1,2\n".encode("cp1252"), "not utf-8.*--encoding"),
        (CLEAN.encode("utf-16-le"), "not utf-8.*--encoding"),
        ('a,b\n"1,234",1\n"5,678",2\n', "'1,234' is ambiguous.*--decimal ,.*--thousands ,"),
        ("a;b\n1.234;1\n5.678;2\n", "'1.234' is ambiguous"),
        (CLEAN + "7,8\n", "row 3, '7,8', has 2 cells where the table has 3.*truncated"),
        ("a,b,c\n7,8\n" + BODY, "row 0, '7,8', has 2 cells"),
        ("7,8\n" + BODY, "line 1, '7,8'.*--skip-rows"),
        ("a,b\n" + BODY, "2 column names above rows of 3"),
        ("1.5,oops,3\n" + BODY, "names or data.*--no-header"),
        ("name,2019,2020,2021\nx,5,9,2\n", "names or data"),
        ('a,b\n1,x\n2,"y\n3,z\n', "never closed"),
        ('{"a": 1, "b": 2}\n', "JSON"),
        ("a,b\n", "no rows"),
        ("", "no rows"),
    ],
)
def test_faults_are_named_with_a_remedy(save, text, message):
    with pytest.raises(ValueError, match=f"table.csv.*{message}"):
        read(save(text))


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r", "\n\n\n"])
def test_a_long_file_is_cut_only_between_rows(save, monkeypatch, ending):
    read_csv, buffers = arrow_csv.read_csv, []

    def in_one_block(source, options, *others):
        assert not options.use_threads and options.block_size >= source.size()
        buffers.append(source.size())
        return read_csv(source, options, *others)

    monkeypatch.setattr(arrow_csv, "read_csv", in_one_block)
    monkeypatch.setattr("bfr_gpu.sources.formats.text.thread_count", lambda: 8)
    rows = (f'{i},"a\n1,""b""\n{i}",{-i}' for i in range(40_000))
    source = open_source(save(ending.join(["x,note,y", *rows])))
    loads = [load.rows.copy() for load in source.loads(1 << 20)]
    assert_array_equal(np.concatenate(loads), np.arange(40_000)[:, None] * [1, -1])
    assert len(buffers) > 1 or ending == "\r"


def test_an_empty_file_is_called_so_when_columns_are_named(save):
    with pytest.raises(ValueError, match="has no rows"):
        open_source(save(""), keep=["id"])


@pytest.mark.parametrize(
    ("text", "note"),
    [
        ("Sales\n" + CLEAN, "'Sales'"),
        (CLEAN + ",,\n", "all empty"),
        ("name,a\nx,1\ny,2\nTotal,7\n", "totals"),
    ],
)
def test_what_is_skipped_or_doubtful_is_noted(save, text, note):
    source = open_source(save(text))
    read(source)
    assert note in " ".join(source.notes)


@pytest.mark.parametrize(
    "text", ["name,a,b\nx,1,5\ny,2,5\nTotal,3,5\n", "name,a,b\n" + "x,1,2\n" * 30 + "Summe,30,\n"]
)
def test_a_row_of_totals_is_refused(save, text):
    with pytest.raises(ValueError, match="holds the totals"):
        read(open_source(save(text)))


@pytest.mark.parametrize(
    "compress",
    [gzip.compress, bz2.compress, lzma.compress, lambda text: pa.compress(text, "zstd", True)],
)
def test_compression_is_found_from_the_content(save, compress):
    assert read(save(compress(SEMICOLONS.encode()))).tolist() == ROWS


def test_a_zip_archive_must_hold_one_table(tmp_path):
    with zipfile.ZipFile(tmp_path / "one.zip", "w") as archive:
        archive.writestr("table.csv", CLEAN)
    assert read(tmp_path / "one.zip").tolist() == ROWS
    np.savez(tmp_path / "arrays.npz", X=ROWS)
    with pytest.raises(ValueError, match=r"X\.npy, not one text file"):
        open_source(tmp_path / "arrays.npz")


@pytest.mark.parametrize(("early", "value"), [("1", 1), ("", np.nan)])
def test_a_late_fraction_is_read(save, early, value):
    rows = read(save("a,b\n" + f"7,{early}\n" * 100_000 + "7,0.5\n"), batch_size=30_000)
    assert_array_equal(rows[:, 1], [value] * 100_000 + [0.5])


def test_a_late_odd_cell_is_located(save):
    with pytest.raises(ValueError, match="row 100000 of column 'b' holds 'x'"):
        read(save("a,b\n" + "7,1\n" * 100_000 + "7,x\n"), batch_size=30_000)


def test_kept_text_is_unchanged_wherever_the_file_is_cut(save):
    cells = {"007": "007", "NA": "NA", "": "", '5" disk': '5" disk', '"a,""b"""': 'a,"b"'}
    cells['"x\r\n,,\n\n' + '""\n' * 30 + '"'] = "x\r\n,,\n\n" + '"\n' * 30
    rows = "".join(f"1,2,{cell}\n" for cell in cells) + ",,\n"
    source = open_source(save("""a,b,"it's ""id"" *"\n""" + rows * 6000), keep='it\'s "id" *')
    assert read_kept(source, 5000) == {'it\'s "id" *': list(cells.values()) * 6000}


def test_a_column_can_be_both_kept_and_a_feature(save):
    source = open_source(save("id,x\n007,1\n010,2\n"), columns=["id"], keep="id")
    ((rows, kept),) = source.loads(10, kept=True)
    assert (rows.tolist(), kept.to_pydict()) == ([[7], [10]], {"id": ["007", "010"]})


def test_a_stray_quote_late_in_compressed_text_is_placed(tmp_path):
    path = tmp_path / "late.csv.gz"
    path.write_bytes(gzip.compress(b"a,b\n" + b"1,x\n" * 200_000 + b'2,"y\n3,z\n'))
    with pytest.raises(ValueError, match=r"never closed, in or after row 19\d{4}"):
        read(path)
