"""Model files: one versioned .npz, free of pickle and the same on every back end."""

from bfr_gpu.storage.models import load_model, save_model

__all__ = ["load_model", "save_model"]
