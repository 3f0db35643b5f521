"""One-pass clustering of data larger than memory, on a GPU or a CPU."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bfr_gpu.algorithm.summary import Summary
    from bfr_gpu.estimator import BFR
    from bfr_gpu.sources import open_source

__version__ = "0.1.0"
__all__ = ["BFR", "Summary", "open_source"]

# Imported on first use, so that `bfr-gpu --help` does not wait for scikit-learn.
_HOMES = {"BFR": "estimator", "Summary": "algorithm.summary", "open_source": "sources"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
