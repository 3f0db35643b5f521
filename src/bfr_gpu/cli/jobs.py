"""Run a fit: here, with checkpoints, or on Dask."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from bfr_gpu import BFR
from bfr_gpu.backends import get_backend
from bfr_gpu.cli.gaps import CheckedSource, MostRowsMissing, check_gaps
from bfr_gpu.cli.groups import given
from bfr_gpu.cli.options import LongJob
from bfr_gpu.insights.overview import Gaps
from bfr_gpu.parameters import check_parameters
from bfr_gpu.sources import is_read_once


class Outcome(NamedTuple):
    model: BFR
    exact: bool = False  # whether the counts and the inertia are
    failure: BaseException | None = None  # of labelling, after the fit had finished


def check_job(
    job: LongJob, parameters: dict[str, Any], data: Sequence[str], labels: str | None
) -> None:
    model, piped = BFR(**parameters), is_read_once(list(data))
    check_parameters(model.get_params(deep=False))
    conflicts = {
        "--checkpoint-every needs --checkpoint FILE.": (
            job.checkpoint_every is not None and job.checkpoint is None
        ),
        "Give --workers or --scheduler, not both.": job.workers and job.scheduler is not None,
        "Dask redoes the work of a lost worker, so leave out --checkpoint.": (
            _on_dask(job) and job.checkpoint is not None
        ),
        "Workers cannot share a pipe. Save the input as several files.": _on_dask(job) and piped,
        "With --labels, a pipe is copied to a temporary file, from which --checkpoint cannot "
        "resume. Save the input to a file, or write the labels afterwards with predict.": (
            piped and labels is not None and job.checkpoint is not None
        ),
    }
    for message, arises in conflicts.items():
        if arises:
            raise ValueError(message)
    if job.scheduler is None:
        get_backend(model.backend)


def run_fit(
    job: LongJob, parameters: dict[str, Any], source: CheckedSource, labels: str | None
) -> Outcome:
    if _on_dask(job):
        return _fit_on_dask(job, parameters, source, labels)
    model = BFR(**parameters)
    try:
        with _minding_checkpoint(job.checkpoint):
            model.fit(source, labels=labels, **given(job))
            _check_rows(model)  # the source does not see the rows before a checkpoint
    except (Exception, KeyboardInterrupt) as error:
        if isinstance(error, MostRowsMissing) or not model.__sklearn_is_fitted__():
            raise
        return Outcome(model, failure=error)
    return Outcome(model, exact=labels is not None)


def _on_dask(job: LongJob) -> bool:
    return job.workers is not None or job.scheduler is not None


def _fit_on_dask(
    job: LongJob, parameters: dict[str, Any], source: CheckedSource, labels: str | None
) -> Outcome:
    from bfr_gpu import dask

    model = dask.BFR(**parameters)
    with _logs_silenced(), dask.connect(job.scheduler, job.workers) as client:
        if job.scheduler is None:  # the workers are this command's own, and share its stderr
            client.run(logging.disable)
        model.fit(source.unchecked)
    _check_rows(model)
    if job.scheduler is not None:
        model.set_params(backend="auto", kmeans_backend="auto")  # this machine may have no GPU
    try:
        if labels is not None:
            model.write_labels(source.unchecked, labels)
    except (Exception, KeyboardInterrupt) as error:
        return Outcome(model, failure=error)
    return Outcome(model)


def _check_rows(model: BFR) -> None:
    gaps = Gaps.of_model(model)
    check_gaps(gaps, gaps.n_rows)


@contextmanager
def _logs_silenced() -> Iterator[None]:
    """A worker's error reaches this process anyway; Dask's logs would add a traceback."""
    logging.disable()
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)


@contextmanager
def _minding_checkpoint(path: str | None) -> Iterator[None]:
    file = os.path.expanduser(path or "")
    is_new = not os.path.exists(file)
    try:
        yield
    except MostRowsMissing:
        if is_new:
            # It would only stand in the way of a fit with other columns.
            with suppress(FileNotFoundError):
                os.unlink(file)
        raise
    except KeyboardInterrupt as interrupt:
        if os.path.exists(file):
            interrupt.add_note(f"Run the same command again to resume from {path}.")
        raise
