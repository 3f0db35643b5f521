"""BFR over Dask collections and shard files. Needs the `dask` extra."""

from bfr_gpu.dask.cluster import connect
from bfr_gpu.dask.estimator import BFR

__all__ = ["BFR", "connect"]
