"""Builds CUDA source for the CPU with cuda_on_cpu.h, and launches it with checked arguments."""

import ctypes
import hashlib
import itertools
import os
import platform
import re
import shutil
import subprocess
from functools import cache
from pathlib import Path

import numpy as np

from bfr_gpu.backends.cupy.programs import c_type

HEADER = Path(__file__).with_name("cuda_on_cpu.h")
CACHE = Path(__file__).with_name("__pycache__") / "kernels"
COMPILER = shutil.which("g++")
FLAGS = ["-std=c++17", "-O2", "-shared", "-fPIC", "-fno-strict-aliasing", "-fno-math-errno"]
FLAGS += ["-fno-gnu-unique", "-fno-semantic-interposition", "-fcf-protection=none"]
if os.environ.get("BFR_GPU_SANITIZE"):
    # The sanitizer cannot follow the fibers' stacks.
    FLAGS += ["-O1", "-g1", "-fsanitize=address,undefined", "--param=asan-stack=0"]
    FLAGS += ["-fno-sanitize-recover=all"]

_seeds = itertools.count()


def kernel_names(source):
    return re.findall(r"__global__ void (?:__launch_bounds__\([^)]*\)\s+)?(\w+)", source)


@cache
def _build(source):
    text = (
        HEADER.read_text() + source + "".join(f"\nEXPORT({name})" for name in kernel_names(source))
    )
    digest = hashlib.sha256(repr((text, FLAGS, platform.machine())).encode()).hexdigest()
    library = CACHE / f"{digest[:24]}.so"
    if not library.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        draft = library.with_suffix(f".{os.getpid()}")
        command = [COMPILER, *FLAGS, "-x", "c++", "-", "-o", draft]
        environment = {**os.environ, "LD_PRELOAD": ""}
        done = subprocess.run(command, input=text, text=True, capture_output=True, env=environment)
        if done.returncode:
            raise RuntimeError(done.stderr)
        draft.replace(library)
    return ctypes.CDLL(str(library))


def _word(argument, wanted):
    """An argument's bytes as CuPy passes them, if it is of the type that the kernel declares."""
    if argument is None:
        given, word = "*" + wanted[1:], 0
    elif isinstance(argument, np.ndarray):
        if not argument.flags.c_contiguous:
            raise TypeError("a kernel ignores strides")
        given, word = "*" + argument.dtype.str[1:], argument.ctypes.data
    else:
        scalar = np.asarray(argument)  # int is long long, and float is double
        given, word = "=" + scalar.dtype.str[1:], int.from_bytes(scalar.tobytes(), "little")
    structs = {"V0": ("f4", "u4"), "V2": ("f2",)}  # float4 or uint4, and Half
    if given not in (wanted, *(wanted[0] + kind for kind in structs.get(wanted[1:], ()))):
        raise TypeError(f"the kernel takes {wanted}, not {given}")
    return word


def bind(source, name, blocks, threads, arguments):
    """Check a launch now, and return a function that carries it out. Arrays are NumPy's."""
    library, text = _build(source), ctypes.create_string_buffer(256)
    library[f"signature_{name}"](text)
    wanted = text.value.decode().split()
    words = (ctypes.c_uint64 * len(wanted))(
        *itertools.starmap(_word, zip(arguments, wanted, strict=True))
    )

    def run(keep_alive=arguments):
        launch = library[f"launch_{name}"]
        launch.restype = ctypes.c_bool
        if not launch(blocks, threads, words, next(_seeds)):
            raise RuntimeError(f"the threads of {name} part ways at a barrier or a warp call")

    return run


def loop_source(parameters, preamble, before, inside, after):
    """An elementwise or reduction kernel as a plain loop over `_size` runs of `_run` items.

    Each parameter is (name, dtype, raw, is_output, is_generic). Every one is passed as an array.
    """
    declared, each, types = [], {False: "", True: ""}, ""
    for name, dtype, raw, is_output, is_generic in parameters:
        kind = c_type(dtype).replace("Half", "float16")
        types += f"typedef {kind} T;" * is_generic
        kind = kind if is_output else f"const {kind}"
        declared.append(f"{kind}* {name}" if raw else f"{kind}* _{name}, long long _{name}_step")
        if not raw:
            each[is_output] += (
                f"{kind}& {name} = _{name}[{'_at' if is_output else 'i'} * _{name}_step];"
            )
    return f"""{types}\n{preamble}
    __global__ void loop({", ".join(declared)}, long long _size, long long _run) {{
      for (long long _at = _size - 1; _at >= 0; --_at) {{
        {each[True]} {before};
        for (long long i = (_at + 1) * _run - 1; i >= _at * _run; --i) {{ {each[False]} {inside}; }}
        {after};
      }}
    }}"""
