"""The GPU back end. CuPy is imported only when a `CupyBackend` is made."""

from bfr_gpu.backends.cupy.backend import CupyBackend

__all__ = ["CupyBackend"]
