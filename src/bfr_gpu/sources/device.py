"""Arrays that are already on a GPU. They are only sliced, so no GPU library is imported."""

import hashlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from bfr_gpu.sources.arrays import NamelessSource
from bfr_gpu.sources.base import Empty, Load
from bfr_gpu.sources.batching import Loads

_DLPACK_HOST_DEVICES = (1, 3, 11)  # CPU, and memory pinned by CUDA or ROCm


def is_on_device(X: Any) -> bool:
    if hasattr(X, "__dlpack_device__"):
        return X.__dlpack_device__()[0] not in _DLPACK_HOST_DEVICES
    return hasattr(X, "__cuda_array_interface__")


def _shape(array: Any) -> tuple[int, int]:
    shape = tuple(
        array.shape if hasattr(array, "shape") else array.__cuda_array_interface__["shape"]
    )
    if len(shape) != 2 or shape[1] == 0:
        raise ValueError(f"Expected a 2D array with at least one column, got shape {shape}.")
    return shape[0], shape[1]


def _is_contiguous(array: Any) -> bool:
    """As CuPy or PyTorch tells it."""
    if hasattr(array, "is_contiguous"):
        return array.is_contiguous()
    return getattr(getattr(array, "flags", None), "c_contiguous", False)


class DeviceSource(NamelessSource):
    """Device arrays end to end. A load never spans two of them."""

    on_device = True

    def __init__(self, first: Any, arrays: Iterable[Any]) -> None:
        """`arrays` starts with `first`, and can be read again if it is a sequence."""
        self._arrays = arrays
        self._used = False
        self.n_features = _shape(first)[1]
        self.rereadable = self.in_memory = isinstance(arrays, Sequence)
        if self.rereadable:
            self.n_rows = sum(self._count(array) for array in arrays)
            self.in_place = all(map(_is_contiguous, arrays))

    def _count(self, array: Any) -> int:
        if not is_on_device(array):
            raise ValueError("A host array follows device arrays. Keep all chunks in one place.")
        n_rows, width = _shape(array)
        if width != self.n_features:
            raise ValueError(
                f"A chunk has {width} columns, but the rows before it have {self.n_features}."
            )
        return n_rows

    def loads(
        self, batch_size: int, start: int = 0, *, kept: bool = False, empty: Empty = np.empty
    ) -> Loads:
        if self._used and not self.rereadable:
            raise ValueError("The iterator has been read already, and can be read only once.")
        self._used = True
        for array in self._arrays:
            n_rows = self._count(array)
            for low in range(start, n_rows, batch_size):
                whole = low == 0 and n_rows <= batch_size
                yield Load(array if whole else array[low : low + batch_size])
            start = max(0, start - n_rows)

    def fingerprint(self) -> dict[str, str]:
        facts = {"shape": str((self.n_rows, self.n_features))}
        if self.rereadable:
            digest = hashlib.sha256()
            for array in self._arrays:
                if hasattr(array, "tolist"):
                    digest.update(repr(array[:: 1 + len(array) // 256].tolist()).encode())
            facts["content"] = digest.hexdigest()
        return facts
