"""Open a command's inputs and check its outputs, before the long work."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import combinations
from typing import Any

from bfr_gpu import BFR, open_source
from bfr_gpu.cli.gaps import CheckedSource
from bfr_gpu.cli.groups import given
from bfr_gpu.cli.options import Reading
from bfr_gpu.cli.terminal import note, remark
from bfr_gpu.insights.text import counted, listed, short
from bfr_gpu.outputs.atomic import check_output
from bfr_gpu.outputs.labels import check_label_output
from bfr_gpu.parameters import check_parameters
from bfr_gpu.sources import Source, list_shards


def data_files(data: Sequence[str], reading: Reading) -> list[str]:
    """Every file that is read, including one that the shell has made standard input."""
    files = list_shards(list(data), reading.storage_options)
    return ["/dev/stdin" if name == "-" else name for name in files]


def check_outputs(
    inputs: Sequence[str], keep: Sequence[str] | None = None, **outputs: str | None
) -> None:
    """`outputs` are named as their options are."""
    paths = {name: path for name, path in outputs.items() if path is not None}
    for name, path in paths.items():
        if name == "labels":
            check_label_output(path, inputs, keep)
        else:
            check_output(path, inputs)
    for first, second in combinations(paths, 2):
        if _place(paths[first]) == _place(paths[second]):
            raise ValueError(
                f"--{first} and --{second} both name {paths[first]}. Give each its own file."
            )


def _place(path: str) -> str:
    return os.path.normcase(os.path.realpath(os.path.expanduser(path)))


def load_model(path: str, **changes: Any) -> BFR:
    """A saved model, on the best back end here unless `changes` names one."""
    model = BFR.load(path)
    model.set_params(**{"backend": "auto", "kmeans_backend": "auto", "verbose": False} | changes)
    if "confidence" in changes and "threshold" not in changes:
        model.set_params(threshold=None)  # a saved threshold would overrule it
    check_parameters(model.get_params(deep=False))
    return model


def save_model(model: BFR, path: str, without_rows: bool) -> None:
    # A program that loads the model has not asked for progress bars.
    model.set_params(verbose=False).save(path, keep_rows=not without_rows)


@contextmanager
def opened(
    data: Sequence[str],
    reading: Reading,
    keep: Sequence[str] | None,
    quiet: bool,
    model: BFR | None = None,
) -> Iterator[CheckedSource]:
    """The data, with the columns of `model` if there is one. Says what is and is not used."""
    source = open_source(list(data), keep=keep, **given(reading))
    if model is not None:
        source = _match_columns(source, model)
    if not quiet:
        _describe_columns(source)
    early = list(source.notes)
    for text in early:
        note(text)
    yield CheckedSource(source)
    for text in source.notes[len(early) :]:
        note(text)


def _match_columns(source: Source, model: BFR) -> Source:
    names = getattr(model, "feature_names_in_", None)
    if names is not None and source.columns is not None:
        return source.select(list(names))
    if source.n_features != model.n_features_in_:
        raise ValueError(
            f"The data has {counted(source.n_features, 'column')}, but the model was fitted on "
            f"{model.n_features_in_:,}. Pick the same ones with --columns or --exclude."
        )
    if names is not None or source.columns is not None:
        nameless = "model" if names is None else "data"
        note(f"Columns are matched by position, as the {nameless} has no column names.")
    return source


def _describe_columns(source: Source) -> None:
    names = f": {listed(map(short, source.columns))}" if source.columns else ""
    remark(f"Using {counted(source.n_features, 'column')}{names}.")
    if source.left_out:
        remark(f"Left out: {listed(f'{short(name)} ({why})' for name, why in source.left_out)}.")
