"""The tasks of a fit: streams through the partitions, then a fixed tree of merges."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import dask
import numpy as np
from dask.core import istask
from dask.delayed import Delayed
from dask.optimization import cull
from distributed import Future, get_client

from bfr_gpu.algorithm.state import State
from bfr_gpu.dask.partitions import Partitions, task
from bfr_gpu.dask.work import Job, Load

FAN_IN = 4  # a merge holds this many samples at once
_LEAST_STREAMS = 32
_STREAMS_PER_THREAD = 4  # so that no worker waits long for the last of them
_SAMPLES_PER_STREAM = 32  # a shorter stream spends most of its time on starting


def fit_graph(
    job: Job,
    partitions: Partitions,
    weights: Sequence[Any],
    streams: int | None,
    before: State | None,
) -> Delayed:
    """The finished state and model of the rows of `before`, then of the partitions in order."""
    states = _streams(job, partitions, weights, streams or _default_streams(job, partitions))
    merge, conclude = task(job.merge), task(job.conclude)
    while len(states) > FAN_IN:
        spans = _spans(np.ones(len(states)), -(-len(states) // FAN_IN))
        states = [merge(*states[span]) for span in spans]
    earlier = [] if before is None else [dask.delayed(before, traverse=False)]
    return conclude(*earlier, *states)


def places(partitions: Partitions) -> list[str | None]:
    """How a message names each partition. One about a file names it already."""
    return [
        None if partitions.are_files else f"partition {i}" for i in range(len(partitions.parts))
    ]


def _streams(job: Job, partitions: Partitions, weights: Sequence[Any], most: int) -> list[Delayed]:
    parts = list(zip(places(partitions), partitions.parts, weights, strict=True))
    loads = _independent_loads(parts) if len(parts) > most else None
    if loads is None:
        read = task(job.read_one)
        return [read(number, *part) for number, part in enumerate(parts)]
    spans = _spans(np.array(partitions.sizes or np.ones(len(parts))), most)
    return [task(job.read, number, loads[span])() for number, span in enumerate(spans)]


def _default_streams(job: Job, partitions: Partitions) -> int:
    """A power of two, so that clusters of about the same size give the very same model."""
    try:
        threads = sum(get_client().nthreads().values())
    except ValueError:  # there is no client, so one of Dask's local schedulers runs the graph
        threads = 1
    most = max(_LEAST_STREAMS, 1 << (_STREAMS_PER_THREAD * threads - 1).bit_length())
    if partitions.sizes is None:
        return most
    worthwhile = sum(partitions.sizes) // (_SAMPLES_PER_STREAM * (job.start.sample_size or 8192))
    return min(most, max(worthwhile, 1))


def _spans(sizes: np.ndarray, count: int) -> list[slice]:
    """At most `count` runs of neighbours, of about equal total size."""
    middles = np.cumsum(sizes) - sizes / 2
    runs = np.minimum(middles * count // max(sizes.sum(), 1), count - 1)
    starts = np.unique(runs, return_index=True)[1].tolist()
    return [slice(*span) for span in pairwise([*starts, len(sizes)])]


def _independent_loads(parts: Sequence[tuple[Any, ...]]) -> list[Load] | None:
    """Functions that make each partition on the spot; None if they share work or exist already.

    Were the partitions of a stream separate tasks, Dask would make them on whichever worker is
    idle, far ahead of the stream, and then send the rows.
    """
    graph: dict[Any, Any] = {}
    lazy = [item for part in parts for item in part if isinstance(item, Delayed)]
    for each in {id(item.dask): item.dask for item in lazy}.values():
        graph.update(each)
    loads: list[Load] = []
    taken: set[Any] = set()
    for part in parts:
        keys = {i: item.key for i, item in enumerate(part) if isinstance(item, Delayed)}
        own = _recipe(graph, list(keys.values()))
        if own is None or any(key in taken and istask(node) for key, node in own.items()):
            return None
        taken.update(own)
        plain = [None if i in keys else item for i, item in enumerate(part)]
        loads.append(partial(_compute, own, keys, plain))
    return loads


def _recipe(graph: dict[Any, Any], keys: list[Any]) -> dict[Any, Any] | None:
    """The tasks that make `keys`; None if they need data that a worker holds already."""
    # Such data appears as a future, or after optimisation as a key that the graph lacks.
    if not all(key in graph for key in keys):
        return None
    own = cull(graph, keys)[0]
    for node in own.values():
        if isinstance(node, Future) or any(k not in own for k in getattr(node, "dependencies", ())):
            return None
    return own


def _compute(graph: dict[Any, Any], keys: dict[int, Any], plain: list[Any]) -> Any:
    made = dict(zip(keys, dask.get(graph, list(keys.values())), strict=True))
    return tuple(made.get(i, item) for i, item in enumerate(plain))
