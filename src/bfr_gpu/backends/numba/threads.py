"""Run a kernel on several threads.

Work is cut into blocks whose number depends on the data's shape alone. Threads take blocks from
a shared counter and each block has its own totals, so the thread count never changes a result.
"""

from collections.abc import Callable

import numpy as np

from bfr_gpu.threads import MOST_THREADS, run_together

_CYCLES_PER_BLOCK = 250_000  # waking a thread costs about as much


def block_count(cycles: float, most: int = MOST_THREADS) -> int:
    """A power of two, so that blocks divide evenly among the usual thread counts."""
    return 1 << max(1, min(int(cycles // _CYCLES_PER_BLOCK), most, MOST_THREADS)).bit_length() - 1


def run_blocks(n_blocks: int, work: Callable[[np.ndarray], None]) -> None:
    """Call `work(tickets)` once per thread; `tickets` holds the counter and `n_blocks`."""
    tickets = np.array([0, n_blocks], np.int64)
    run_together(n_blocks, lambda: work(tickets))
