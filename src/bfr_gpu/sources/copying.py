"""Copy values into a load's rows, from whatever order they are stored in."""

import sys
from collections.abc import Sequence

import numpy as np

_TILE_BYTES = 1 << 19  # fits the processor's cache


def _has_kernel(out: np.ndarray) -> bool:
    """Loading Numba for this alone would take 100 MiB of `memory_limit`."""
    return min(out.shape) >= 4 and "bfr_gpu.backends.numba" in sys.modules


def copy_parts(out: np.ndarray, parts: Sequence[np.ndarray]) -> None:
    """Write `parts` side by side. Each is a column, or a matrix of several."""
    if _has_kernel(out) and all(part.ndim == 1 for part in parts):
        from bfr_gpu.backends.numba.interleaving import interleave

        interleave(parts, out)
        return
    parts = [part.reshape(len(out), -1) for part in parts]
    if len(parts) == 1:
        copy_matrix(out, parts[0])
    elif len(parts) < 8 or len(parts) != out.shape[1]:
        step = max(1024, _TILE_BYTES // out.strides[0])
        for low in range(0, len(out), step):
            np.concatenate([p[low : low + step] for p in parts], axis=1, out=out[low : low + step])
    else:
        # Transposing in one go is up to five times as fast. The padding keeps the columns
        # from competing for the same cache sets.
        columns = np.empty((len(parts), len(out) // 32 * 32 + 48), out.dtype).T[: len(out)]
        out[:] = np.concatenate(parts, axis=1, out=columns)


def copy_matrix(out: np.ndarray, rows: np.ndarray) -> None:
    by_column = rows.strides[0] == rows.itemsize and rows.dtype == out.dtype
    if by_column and _has_kernel(out):
        from bfr_gpu.backends.numba.interleaving import interleave_matrix

        interleave_matrix(rows, out)
    else:
        out[:] = rows
