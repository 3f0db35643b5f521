"""How the kernels are compiled, and for which processor."""

import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numba
from numba import extending
from numba.core import codegen

# Numba's own annotation counts the typing context as an argument that callers pass.
intrinsic: Any = extending.intrinsic
Pointer: TypeAlias = Any
Vector: TypeAlias = Any

_configured = numba.config.CPU_FEATURES  # type: ignore[attr-defined]
FEATURES = set((codegen.get_host_cpu_features() if _configured is None else _configured).split(","))
REGISTER_BYTES = 64 if "+avx512bw" in FEATURES else 32 if "+avx2" in FEATURES else 16
HAS_BYTE_DOT = REGISTER_BYTES == 64 and "+avx512vnni" in FEATURES
ADDS_IN_HALVES = REGISTER_BYTES > 16 and not HAS_BYTE_DOT  # see packing.py
# Four accumulators of this many bytes take half of the register file.
BLOCK_BYTES = REGISTER_BYTES * (4 if REGISTER_BYTES == 64 else 2)

_FOLDER = Path(__file__).parent
_SOURCES = [*sorted(_FOLDER.glob("*.py")), _FOLDER.parent / "hashing.py"]
_DIGEST = zlib.crc32(b"".join(path.read_bytes() for path in _SOURCES))
# Kernels allocate nothing, so reference counting would only slow them.
_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_INNER = {**_OPTIONS, "no_cpython_wrapper": True}


def inner(function: Callable[..., Any]) -> Any:
    """A part of a kernel."""
    return numba.njit(**_INNER)(function)


def inlined(function: Callable[..., Any]) -> Any:
    """A part of a kernel that handles one row or one vector."""
    return numba.njit(forceinline=True, **_INNER)(function)


def _cached(decorator: Any, function: Callable[..., Any]) -> Any:
    # Numba watches only the function's own file, so its name stands in for the others.
    function.__qualname__ = f"{function.__name__}_{_DIGEST:08x}"
    try:
        return decorator(cache=True)(function)
    except RuntimeError:  # no folder is writable
        return decorator()(function)


def kernel(function: Callable[..., Any]) -> Any:
    """An entry point: it releases the GIL and is cached on disk."""
    return _cached(partial(numba.njit, nogil=True, **_OPTIONS), function)


def callback(function: Callable[..., Any], signature: Any) -> Any:
    return _cached(partial(numba.cfunc, signature, error_model="numpy"), function)
