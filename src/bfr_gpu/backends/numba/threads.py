"""Run a kernel on several threads.

Work is cut into blocks whose number depends on the data's shape alone. Threads take blocks from
a shared counter and each block has its own totals, so the thread count never changes a result.
Plain threads, unlike Numba's own, can be entered from several threads at once and after a fork.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache

import numba
import numpy as np

_MOST_BLOCKS = 64
_CYCLES_PER_BLOCK = 250_000  # waking a thread costs about as much


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_MOST_BLOCKS, thread_name_prefix="bfr")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def _thread_count() -> int:
    # Dask and joblib set OMP_NUM_THREADS to keep their workers from crowding each other.
    limit = os.environ.get("OMP_NUM_THREADS", "")
    threads = numba.get_num_threads()
    return min(threads, max(1, int(limit))) if limit.isdigit() else threads


def block_count(cycles: float, most: int = _MOST_BLOCKS) -> int:
    """A power of two, so that blocks divide evenly among the usual thread counts."""
    return 1 << max(1, min(int(cycles // _CYCLES_PER_BLOCK), most, _MOST_BLOCKS)).bit_length() - 1


def run_blocks(n_blocks: int, work: Callable[[np.ndarray], None]) -> None:
    """Call `work(tickets)` once per thread; `tickets` holds the counter and `n_blocks`."""
    tickets = np.array([0, n_blocks], np.int64)
    helpers = min(n_blocks, _thread_count()) - 1 if n_blocks > 1 else 0
    futures = [_pool().submit(work, tickets) for _ in range(helpers)]
    try:
        work(tickets)
    finally:
        # A helper that has not started has nothing left to do; the others still write to outputs.
        futures = [future for future in futures if not future.cancel()]
        if futures:
            wait(futures)
    for future in futures:
        future.result()
