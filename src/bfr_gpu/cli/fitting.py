"""The commands that make a model."""

from contextlib import nullcontext
from typing import Annotated

from bfr_gpu.cli import options
from bfr_gpu.cli.groups import given
from bfr_gpu.cli.terminal import remark


def fit(
    data: options.Data,
    clustering: options.Clustering,
    *,
    model_path: options.ModelOut = None,
    without_rows: options.WithoutRows = False,
    labels: options.Labels = None,
    keep: options.Keep = None,
    reading: options.Reading,
    closeness: options.Closeness,
    running: options.Running,
    job: options.LongJob,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Cluster data in one pass, and label it in a second."""
    from bfr_gpu.cli import files, jobs, results
    from bfr_gpu.insights.overview import Gaps
    from bfr_gpu.sources import spool_stdin

    parameters = given(clustering) | given(closeness) | given(running) | {"verbose": not quiet}
    jobs.check_job(job, parameters, data, labels)
    inputs = files.data_files(data, reading)
    files.check_outputs(inputs, keep, model=model_path, labels=labels, checkpoint=job.checkpoint)
    with (
        nullcontext(data) if labels is None else spool_stdin(data) as paths,
        files.opened(paths, reading, keep, quiet) as source,
    ):
        model, exact, failure = jobs.run_fit(job, parameters, source, labels)
    labelled = labels is not None and failure is None
    results.note_gaps(Gaps.of_model(model), labelled)
    try:
        if model_path is not None:
            files.save_model(model, model_path, without_rows)
    finally:
        facts = {"backend": model.backend_, "left_out": dict(source.left_out)}
        results.show_fit(model, as_json, exact=exact, **facts)
    if failure is not None:
        saved = f" and is saved in {model_path}; predict can write them" if model_path else ""
        failure.add_note(f"No labels were written, but the fit finished{saved}.")
        raise failure
    _say_written(quiet, model_path, labels)


def update(
    model_in: options.ModelIn,
    data: options.Data,
    *,
    model_path: Annotated[
        str | None, options.option("FILE", "Save here, and leave MODEL as it is.", "--model")
    ] = None,
    without_rows: options.WithoutRows = False,
    reading: options.Reading,
    running: options.Running,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Add data to a saved model. Clusters keep their numbers."""
    from bfr_gpu.cli import files, results

    model_path = model_in if model_path is None else model_path
    model = files.load_model(model_in, **given(running), verbose=not quiet)
    files.check_outputs(files.data_files(data, reading), model=model_path)
    with files.opened(data, reading, None, quiet, model) as source:
        model.partial_fit(source)
    results.note_gaps(source.gaps)
    files.save_model(model, model_path, without_rows)
    results.show_fit(model, as_json)
    _say_written(quiet, model_path)


def merge(
    models: Annotated[list[str], options.argument("MODEL...", "Two or more saved models.")],
    model_path: options.ModelOut,
    without_rows: options.WithoutRows = False,
    backend: options.Backend = None,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Combine models that were fitted apart. Reads no data."""
    from bfr_gpu.cli import files, results

    assert model_path is not None
    if len(models) < 2:
        raise ValueError("Give two or more models to merge.")
    files.check_outputs(models, model=model_path)
    merged = files.load_model(models[0], backend=backend or "auto")
    for path in models[1:]:
        other = files.load_model(path, backend=backend or "auto")
        try:
            merged = merged.merge(other)
        except ValueError as error:
            error.add_note(f"This was on adding {path}.")
            raise
    files.save_model(merged, model_path, without_rows)
    results.show_fit(merged, as_json)
    _say_written(quiet, model_path)


def recluster(
    model_in: options.ModelIn,
    n_clusters: options.Clusters,
    model_path: options.ModelOut = None,
    without_rows: options.WithoutRows = False,
    backend: options.Backend = None,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Change a model's number of clusters. Reads no data."""
    from bfr_gpu.cli import files, results

    files.check_outputs([model_in], model=model_path)
    model = files.load_model(model_in, backend=backend or "auto").recluster(n_clusters)
    if model_path is not None:
        files.save_model(model, model_path, without_rows)
    results.show_fit(model, as_json)
    _say_written(quiet, model_path)


def _say_written(quiet: bool, *paths: str | None) -> None:
    if not quiet and any(paths):
        remark(f"Wrote {' and '.join(filter(None, paths))}.")
