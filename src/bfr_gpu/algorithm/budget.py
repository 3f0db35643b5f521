"""How much work may go into searching the sample, beside the pass itself.

Times are rough costs in nanoseconds. They follow from the shape alone, so results repeat.
"""

from collections.abc import Callable

import numpy as np

from bfr_gpu.algorithm.kmeans import Effort
from bfr_gpu.algorithm.settings import Settings
from bfr_gpu.algorithm.state import State

# From here on, all work stays under two plain passes. A shorter stream may spend more.
_LONG_STREAM = 1_000_000
_MOST_ATTEMPTS = 24
_LEAST_TIME = 1e8
_RESTARTS = 3

# The effort for a stream's last regroup, into a given number of clusters.
Plan = Callable[[State, Settings, int], Effort]


def _pass_time(state: State, settings: Settings, k: int) -> float:
    d = state.n_features
    return state.rows_read * (2 + d / 4 + k * d / 800) / settings.speed


def _attempt_time(state: State, k: int, n_points: int) -> float:
    d = state.n_features
    return 12 * (1e5 + n_points * (8 + d / 2) + 40 * k * d)


def stream_effort(state: State, settings: Settings) -> Effort:
    """For a regroup along the way, which has only to keep the summaries useful."""
    rows = state.rows_read
    spare = 0.08 * rows + 0.42 * max(rows, _LONG_STREAM)
    return Effort(2, 1e-2, settings.n_clusters * (rows + spare))


def may_look(state: State, settings: Settings) -> bool:
    """Whether to look for better clusters though nothing has changed: only if that is cheap."""
    k, rows = settings.n_clusters, state.rows_absorbed
    overdue = rows >= 8 * state.regroup_rows
    attempt = _attempt_time(state, k, settings.sample_size)
    return overdue and 10 * attempt < _pass_time(state, settings, k)


def final_effort(state: State, settings: Settings, k: int) -> Effort:
    """Attempts take about as long as the pass did, or a tenth of a second if that is longer."""
    rows, held = state.rows_read, max(state.sample_size + state.pending_size, 1)
    attempts = max(_pass_time(state, settings, k), _LEAST_TIME) / _attempt_time(state, k, held)
    limit = settings.n_clusters * (1.85 * rows if rows >= _LONG_STREAM else rows + 8 * _LONG_STREAM)
    # What must follow the search, whatever it has spent, takes a few scans of the sample.
    reserve = (26 if settings.spares_strays else 6) * held * min(k, 32) + 2 * held * k
    count = max(int(min(attempts, rows / 500, _MOST_ATTEMPTS)), 1)
    tolerance = 3e-4 if count >= 8 else 1e-3
    return Effort(count, tolerance, limit - reserve, polish=5 * count, hurried=attempts < 3)


def recluster_effort(state: State, settings: Settings, k: int) -> Effort:
    """For another k. The old centres may be a poor start, and there is no pass to keep up with."""
    effort = final_effort(state, settings, k)
    restarts = 0 if effort.hurried else _RESTARTS
    return effort._replace(evaluations=np.inf, restarts=restarts)
