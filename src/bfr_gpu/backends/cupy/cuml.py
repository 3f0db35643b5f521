"""Lloyd's k-means by cuML, for rows that are on the device already."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any, cast

import numpy as np

from bfr_gpu.backends import BackendError, get_backend
from bfr_gpu.backends.cupy.backend import CupyBackend
from bfr_gpu.backends.cupy.general import standardise
from bfr_gpu.backends.cupy.tables import thinned
from bfr_gpu.backends.protocol import Array, Table

# cuML compares this with the absolute squared shift of the centres, and refuses zero.
_TOLERANCE = 1e-6


def installed() -> bool:
    """Whether cuML is there. It is not imported, which takes seconds."""
    return find_spec("cuml") is not None


def _import_kmeans(cupy: Any) -> Any:
    # Importing cuML hands CuPy's allocations to RMM, which would void the pool and its limit.
    allocator = cupy.cuda.get_allocator()
    try:
        return import_module("cuml.cluster").KMeans
    except (ImportError, OSError) as error:
        raise BackendError(
            f"cuML does not import ({error}). Install it with "
            'pip install "bfr-gpu[cuda12,cuml]", or choose kmeans_backend="builtin".'
        ) from error
    finally:
        cupy.cuda.set_allocator(allocator)


def fit_centres(
    rows: Array, weights: Array | None, centres: np.ndarray, max_iter: int
) -> np.ndarray:
    """The (k, d) float64 centres after at most `max_iter` steps from `centres`.

    `rows` are finite. A centre that no row picks stays where it is. What cuML would refuse, which
    is fewer rows than centres, no weight or no steps, leaves every centre where it is.
    """
    backend = cast(CupyBackend, get_backend("cupy"))
    device = backend.device
    start = backend.assign(rows, backend.prepare(Table(centres)), weights)
    total = float(start.weight.sum())
    if len(rows) < len(centres) or max_iter < 1 or start.cost == 0:
        return centres.copy()

    # cuML expands its float32 distances, so it gets data near zero whose mean cost is 1.
    origin, unit = np.median(thinned(centres), axis=0), (total / start.cost) ** 0.5
    with device.active():
        model = _import_kmeans(device.cupy)(
            n_clusters=len(centres),
            init=device.upload(((centres - origin) * unit).astype(np.float32)),
            n_init=1,
            max_iter=max_iter,
            tol=_TOLERANCE,
            random_state=0,
            output_type="numpy",
        )
        scaled = device.cupy.empty(rows.shape, np.float32)
        standardise(device, rows, origin, unit, scaled)
        shares = None if weights is None else (weights * (len(rows) / total)).astype(np.float32)
        device.synchronize()  # cuML works on a stream of its own.
        model.fit(scaled, sample_weight=shares)
        return model.cluster_centers_.astype(np.float64) / unit + origin
