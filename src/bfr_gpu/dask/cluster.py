"""Join a Dask cluster, or start one on this machine."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from distributed import Client, LocalCluster

from bfr_gpu.backends import why_unavailable

_LOOPBACK = "127.0.0.1"
_ONE_THREAD = ("NUMBA_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


@contextmanager
def connect(scheduler: str | None = None, workers: int | None = None) -> Iterator[Client]:
    """The default client within the block: of `scheduler`, or else of a local cluster.

    A local cluster has `workers` processes of one thread, by default one for each core or GPU.
    """
    if scheduler is not None and workers is not None:
        raise ValueError("Give a scheduler to join or a number of workers to start, not both.")
    if workers is not None and workers < 1:
        raise ValueError(f"workers must be 1 or more, not {workers}.")
    with ExitStack() as stack:
        if scheduler is None:
            stack.enter_context(_environment_restored())
            yield stack.enter_context(Client(stack.enter_context(_local_cluster(workers))))
        else:
            yield stack.enter_context(_join(scheduler))


def _join(scheduler: str) -> Client:
    try:
        return Client(scheduler)
    except OSError as error:
        raise ConnectionError(
            f"No Dask scheduler answers at {scheduler} ({error}). Check the address, and that "
            "the scheduler is running."
        ) from error


def _local_cluster(workers: int | None) -> Any:
    on_gpus = find_spec("dask_cuda") is not None and why_unavailable("cupy") is None
    kind = import_module("dask_cuda").LocalCUDACluster if on_gpus else LocalCluster
    os.environ.update(dict.fromkeys(_ONE_THREAD, "1"))
    return kind(
        n_workers=workers,
        threads_per_worker=1,
        host=_LOOPBACK,
        dashboard_address=None,
        # The scheduler serves HTTP even without a dashboard, by default on the fixed port 8787.
        scheduler_kwargs={"dashboard_address": f"{_LOOPBACK}:0"},
    )


@contextmanager
def _environment_restored() -> Iterator[None]:
    """Workers inherit their limits from this process, which must not keep them."""
    before = dict(os.environ)
    try:
        yield
    finally:
        for name in _ONE_THREAD:
            os.environ.pop(name, None)
        os.environ.update({name: before[name] for name in _ONE_THREAD if name in before})
