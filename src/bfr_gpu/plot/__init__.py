"""Pictures of a fitted model. Each draws on the axes given, or on new ones, and returns them."""

try:
    import matplotlib  # noqa: F401
except ImportError as error:
    raise ModuleNotFoundError(
        "Plots need Matplotlib: pip install 'bfr-gpu[plot]'", name="matplotlib"
    ) from error

from bfr_gpu.plot.charts import history, profiles, sweep
from bfr_gpu.plot.map import clusters

__all__ = ["clusters", "history", "profiles", "sweep"]
