"""Run a fit: here, with checkpoints, or on Dask."""

from typing import Any

from bfr_gpu import BFR
from bfr_gpu.backends import get_backend
from bfr_gpu.cli.gaps import CheckedSource, Gaps, MostRowsMissing
from bfr_gpu.cli.groups import given
from bfr_gpu.cli.options import LongJob
from bfr_gpu.parameters import check_parameters


def check_job(job: LongJob, parameters: dict[str, Any]) -> None:
    model = BFR(**parameters)
    check_parameters(model.get_params(deep=False))
    if job.checkpoint_every is not None and job.checkpoint is None:
        raise ValueError("--checkpoint-every needs --checkpoint FILE.")
    get_backend(model.backend)


def run_fit(
    job: LongJob, parameters: dict[str, Any], source: CheckedSource, labels: str | None
) -> tuple[BFR, BaseException | None]:
    """The model, and what went wrong with the labels if the fit itself finished."""
    model, failure = BFR(**parameters), None
    try:
        model.fit(source, labels=labels, **given(job))
    except (Exception, KeyboardInterrupt) as error:
        if isinstance(error, MostRowsMissing) or not model.__sklearn_is_fitted__():
            raise
        failure = error
    gaps = Gaps.of_model(model)
    gaps.check(gaps.n_rows)  # the source does not see the rows before a checkpoint
    return model, failure
