"""Kernels as plain descriptions, which need no CuPy until a `Device` runs them."""

import re
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np

TILE = 128  # as in block.cuh
WARP = 32
LONGEST_SPAN = 16 * TILE  # as in accumulate.cuh

C_TYPES = {
    "b1": "bool",
    "i1": "signed char",
    "u1": "unsigned char",
    "i2": "short",
    "u2": "unsigned short",
    "i4": "int",
    "u4": "unsigned int",
    "i8": "long long",
    "u8": "unsigned long long",
    "f2": "Half",
    "f4": "float",
    "f8": "double",
}


def c_type(dtype: Any) -> str:
    return C_TYPES[np.dtype(dtype).str[1:]]


@cache
def read_source(filename: str) -> str:
    """A file of kernels/, with its includes pasted in: CuPy's disk cache sees only this text."""
    text = (files(__package__) / "kernels" / filename).read_text(encoding="utf-8")
    return re.sub(r'^#include "(.+)"$', lambda found: read_source(found[1]), text, flags=re.M)


class Program(NamedTuple):
    """A .cu file, specialised by macros."""

    filename: str
    macros: tuple[tuple[str, object], ...]

    @classmethod
    def of(cls, filename: str, row_dtype: Any, **macros: object) -> "Program":
        return cls(filename, (("ROW", c_type(row_dtype)), *macros.items()))

    def source(self) -> str:
        defines = "".join(f"#define {name} {value}\n" for name, value in self.macros)
        return defines + read_source(self.filename)


class Elementwise(NamedTuple):
    """The arguments of a `cupy.ElementwiseKernel`. Its operation may use table.cuh."""

    name: str
    in_params: str
    out_params: str
    operation: str

    def build(self, cupy: Any) -> Any:
        return cupy.ElementwiseKernel(**self._asdict(), preamble=read_source("table.cuh"))


class Reduction(NamedTuple):
    """The arguments of a `cupy.ReductionKernel`."""

    name: str
    in_params: str
    out_params: str
    map_expr: str
    reduce_expr: str
    post_map_expr: str
    identity: str
    reduce_type: str
    preamble: str

    def build(self, cupy: Any) -> Any:
        return cupy.ReductionKernel(**self._asdict())
