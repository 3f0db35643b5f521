"""However a table is cut up and stored, the same rows come out."""

import csv

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from bfr_gpu.sources import open_source
from tests.sources.reading import WRITERS, X, read, read_kept, write

quick = settings(max_examples=40, deadline=None, derandomize=True, database=None)
cuts = st.lists(st.integers(0, len(X)), max_size=4).map(sorted)
sizes, starts = st.integers(1, 250), st.integers(0, 210)


@quick
@given(cuts, sizes, starts, st.sampled_from([list, iter]))
def test_any_chunking(cuts, batch_size, start, container):
    assert_array_equal(read(container(np.split(X, cuts)), batch_size, start), X[start:])


@quick
@given(cuts, sizes, starts, st.sampled_from(list(WRITERS)))
def test_any_sharding_and_format(tmp_path_factory, cuts, batch_size, start, suffix):
    folder = tmp_path_factory.mktemp("shards")
    for i, rows in enumerate(np.split(X, cuts)):
        write(folder, suffix, rows, stem=f"part-{3 * i + 1}")
    assert_array_equal(read(folder, batch_size, start), X[start:])


@quick
@given(
    st.lists(st.tuples(st.text('ab0 ,;"\n\té'), st.floats(), st.integers(-9, 9)), min_size=1),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_any_written_csv(tmp_path_factory, rows, delimiter, quoting):
    path = tmp_path_factory.mktemp("text") / "table.csv"
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=delimiter, quoting=quoting).writerows([("id", "x", "n"), *rows])
    source = open_source(path, columns=["x", "n"], keep="id", decimal=".")
    assert_array_equal(read(source), [row[1:] for row in rows])
    assert read_kept(source) == {"id": [row[0] for row in rows]}
