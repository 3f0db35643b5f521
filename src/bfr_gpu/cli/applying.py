"""The commands that set data against a saved model."""

from typing import TYPE_CHECKING, Annotated, Any

from bfr_gpu.cli import options
from bfr_gpu.cli.groups import given
from bfr_gpu.cli.terminal import show, show_json
from bfr_gpu.insights.text import Grid, counted, number, printable, short

if TYPE_CHECKING:
    import pyarrow as pa


def predict(
    model_in: options.ModelIn,
    data: options.Data,
    labels: options.Labels,
    *,
    keep: options.Keep = None,
    reading: options.Reading,
    closeness: options.Closeness,
    running: options.Running,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Write each row's cluster and outlier score."""
    from bfr_gpu.cli import files, results

    assert labels is not None
    model = files.load_model(model_in, **given(closeness), **given(running), verbose=not quiet)
    files.check_outputs([model_in, *files.data_files(data, reading)], keep, labels=labels)
    with files.opened(data, reading, keep, quiet, model) as source:
        totals = model.write_labels(source, labels)
    results.note_gaps(source.gaps, labelled=True)
    if as_json:
        facts = results.model_facts(model) | results.row_facts(source.gaps)
        show_json(facts | {"counts": totals.counts})
    else:
        show(f"Wrote the labels of {counted(totals.n_rows, 'row')} to {printable(labels)}.")


def outliers(
    model_in: options.ModelIn,
    data: options.Data,
    *,
    n: Annotated[int, options.option("N", "How many rows. Default: 100.", "-n", min=1)] = 100,
    keep: options.Keep = None,
    reading: options.Reading,
    running: options.Running,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """List the strangest rows, each with the column most to blame."""
    from bfr_gpu.cli import files, results

    model = files.load_model(model_in, **given(running), verbose=not quiet)
    with files.opened(data, reading, keep, quiet, model) as source:
        found = model.outliers(source, n)
    results.note_gaps(source.gaps)
    if as_json:
        facts = results.model_facts(model) | results.row_facts(source.gaps)
        show_json(
            facts
            | {
                "outliers": [
                    dict(zip(found.column_names, row, strict=True)) for row in _rows(found)
                ]
            }
        )
    else:
        show(_grid(found).text())


def _rows(table: "pa.Table") -> list[tuple[Any, ...]]:
    import pyarrow as pa

    # Without pandas, Python has no type for a time in nanoseconds.
    columns = (
        column.cast(pa.string()) if pa.types.is_timestamp(column.type) else column
        for column in table.columns
    )
    return list(zip(*(column.to_pylist() for column in columns), strict=True))


def _grid(found: "pa.Table") -> Grid:
    rows = []
    for row, *kept, cluster, score, column, value, expected in _rows(found):
        ids = ("" if cell is None else short(str(cell), 48) for cell in kept)
        apart = abs(value - expected)
        blame = (short(column), number(value, apart), number(expected, apart))
        rows.append([str(row), *ids, str(cluster), number(score), *blame])
    align = f">{'<' * (found.num_columns - 6)}>><>>"
    return Grid([short(name) for name in found.column_names], rows, align)
