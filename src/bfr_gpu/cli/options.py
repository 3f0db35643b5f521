"""The arguments and options that commands share. Group fields have the library's names."""

import csv
import json
from dataclasses import dataclass
from typing import Annotated, Any

import typer


def option(metavar: str, text: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, show_default=False, **more)


def flag(name: str, text: str) -> Any:
    return typer.Option(name, help=text, show_default=False)


def argument(metavar: str, text: str) -> Any:
    return typer.Argument(metavar=metavar, help=text, show_default=False)


def _count_or_auto(text: str | None) -> int | str | None:
    if text is None or text == "auto":
        return text
    if not text.isdecimal():
        raise typer.BadParameter(f"{text!r} is neither a whole number nor auto.")
    return int(text)


def _split_names(lists: list[str] | None) -> list[str] | None:
    """Read as a line of CSV, so that quotes protect a comma inside a name."""
    return [name for text in lists for name in next(csv.reader([text]))] if lists else None


def _json_object(text: str) -> dict[str, Any]:
    try:
        return dict(**json.loads(text))
    except (ValueError, TypeError):
        # The text may hold a secret, so it is not repeated.
        raise typer.BadParameter('give a JSON object, such as {"anon": true}.') from None


def _names(text: str) -> Any:
    return option("A,B", text, callback=_split_names)


Data = Annotated[
    list[str], argument("DATA...", "Files, folders, globs or URLs, or - for standard input.")
]
ModelIn = Annotated[str, argument("MODEL", "A saved model.")]
ModelOut = Annotated[str | None, option("FILE", "Save the model to this .npz file.", "--model")]
WithoutRows = Annotated[
    bool, flag("--without-rows", "Save none of the data's rows. The model can then only predict.")
]
Labels = Annotated[
    str | None, option("FILE", "Write each row's cluster to a .parquet, .csv, .tsv or .npy file.")
]
Keep = Annotated[list[str] | None, _names("Columns to copy to the output, such as an id.")]
Clusters = Annotated[
    str,
    option("K", "The number of clusters, or auto.", "-k", "--n-clusters", callback=_count_or_auto),
]
MaxClusters = Annotated[int | None, option("K", "The largest k to try. Default: 64.")]
Json = Annotated[bool, flag("--json", "Print one JSON object instead of tables.")]
Quiet = Annotated[bool, typer.Option("--quiet", "-q", help="Show no progress or remarks.")]
Backend = Annotated[
    str | None, option("NAME", "cupy, numba, numpy, or auto for the first that works (default).")
]


@dataclass(frozen=True)
class Reading:
    """For `open_source`."""

    columns: Annotated[list[str] | None, _names("Columns to use. Default: the numeric ones.")] = (
        None
    )
    exclude: Annotated[list[str] | None, _names("Columns to leave out.")] = None
    delimiter: Annotated[
        str | None, option("CHAR", r"Text: what separates cells; \t for tabs, ' ' for spaces.")
    ] = None
    decimal: Annotated[str | None, option("CHAR", "Text: the decimal mark.")] = None
    thousands: Annotated[str | None, option("CHAR", "Text: the thousands separator.")] = None
    header: Annotated[
        bool | None, flag("--header/--no-header", "Text: whether the first row holds names.")
    ] = None
    skip_rows: Annotated[int | None, option("N", "Text: lines above the table.")] = None
    encoding: Annotated[str | None, option("NAME", "Text: the encoding. Default: utf-8.")] = None
    na_values: Annotated[list[str] | None, _names("Text: more spellings of a missing cell.")] = None
    dataset: Annotated[str | None, option("NAME", "HDF5 and Zarr: the array to read.")] = None
    storage_options: Annotated[
        dict | None, option("JSON", "URLs: settings of the file system.", parser=_json_object)
    ] = None


@dataclass(frozen=True)
class Closeness:
    """Parameters of `BFR` that say which rows are outliers."""

    confidence: Annotated[
        float | None, option("P", "The share of a Gaussian that is close enough. Default: 0.99.")
    ] = None
    threshold: Annotated[
        float | None, option("T", "Instead, close enough is a distance below T * sqrt(d).")
    ] = None
    label_outliers: Annotated[
        bool | None,
        flag("--label-outliers/--no-label-outliers", "Label -1 the rows not close enough."),
    ] = None


@dataclass(frozen=True)
class Clustering:
    """Parameters of `BFR` that shape a new model."""

    n_clusters: Clusters
    max_clusters: MaxClusters = None
    standardize: Annotated[
        bool, flag("--standardize", "Give every column unit variance. Results keep their units.")
    ] = False
    assignment: Annotated[
        str | None, option("RULE", "likelihood (default), mahalanobis, euclidean or cosine.")
    ] = None
    random_state: Annotated[int, option("N", "The random seed. Default: 0.", "--seed", min=0)] = 0
    sample_size: Annotated[
        str | None,
        option("N", "Rows kept for regrouping; 0 is textbook BFR.", callback=_count_or_auto),
    ] = None
    init: Annotated[
        str | None, option("NAME", "overcluster (default), k-means++, farthest or random.")
    ] = None
    leftovers: Annotated[
        str | None, option("RULE", "assign (default), or exclude: CS and RS move no centre.")
    ] = None
    kmeans_backend: Annotated[str | None, option("NAME", "auto (default), cuml or builtin.")] = None


@dataclass(frozen=True)
class Running:
    """Parameters of `BFR` for any pass over the data."""

    nonfinite: Annotated[
        str, option("RULE", "For rows with a missing cell: skip (default) or raise.")
    ] = "skip"
    memory_limit: Annotated[
        str | None, option("SIZE", "Working memory. Default: 1GiB, or the saved model's.")
    ] = None
    batch_size: Annotated[int | None, option("N", "Rows per load.")] = None
    backend: Backend = None


@dataclass(frozen=True)
class LongJob:
    """How a fit survives failure, and where it runs."""

    checkpoint: Annotated[
        str | None, option("FILE", "Save progress here. The same command resumes from it.")
    ] = None
    checkpoint_every: Annotated[
        float | None, option("SECONDS", "Default: 60. 0 saves after every load.", min=0)
    ] = None
    workers: Annotated[int | None, option("N", "Fit on N local Dask workers.", min=1)] = None
    scheduler: Annotated[str | None, option("ADDRESS", "Fit on this Dask cluster.")] = None
