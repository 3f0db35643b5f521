"""Compiles kernels for a GPU that is not there. CuPy's own route asks for the current device."""

from pathlib import Path

import numpy as np


def compile_source(cupy, source, arch):
    """The assembler's report on each kernel in `source`."""
    from cuda.pathfinder import find_nvidia_header_directory

    nvrtc = cupy.cuda.nvrtc
    bundled = Path(cupy.__file__).parent / "_core" / "include"
    folders = [*(bundled / "cupy" / "_cccl").iterdir(), bundled]
    folders.append(find_nvidia_header_directory("cudart"))
    options = [f"-arch=sm_{arch}", "--std=c++17", "-ftz=true", "--ptxas-options=-v"]
    options += ["--device-as-default-execution-space", *(f"-I{folder}" for folder in folders)]
    program = nvrtc.createProgram(source, "kernel.cu", (), ())
    try:
        nvrtc.compileProgram(program, options)
        assert nvrtc.getCUBIN(program)
        return nvrtc.getProgramLog(program)
    except nvrtc.NVRTCError:
        raise AssertionError(nvrtc.getProgramLog(program)) from None
    finally:
        nvrtc.destroyProgram(program)


def generated_source(cupy, kind, given, layout, ndim):
    """What CuPy generates for one call of an elementwise or reduction kernel, by private API."""
    core = cupy._core
    info, type_map = core._kernel._ArgInfo, core._kernel._TypeMap
    kernel = getattr(cupy, kind)(**given)

    def scalar(dtype):
        return info(3, core._scalar.CScalar, np.dtype(dtype), 0, True, True)

    def indexer(ndim):
        return info(2, core._carray.Indexer, None, ndim, True, True)

    arguments, types = [], []
    parameters = (*kernel.in_params, *kernel.out_params)
    for parameter, (dtype, own_ndim) in zip(parameters, layout, strict=True):
        broadcast = not parameter.raw and (kind == "ElementwiseKernel" or parameter.is_const)
        array = info(1, cupy.ndarray, dtype, ndim if broadcast else own_ndim, not broadcast, True)
        arguments.append(array if own_ndim else scalar(dtype))
        types += [("T", dtype)] * (parameter.ctype == "T")
    if kind == "ElementwiseKernel":
        code = core._kernel._get_elementwise_kernel_code(
            (*arguments, indexer(ndim)), type_map(tuple(types)),
            kernel.params, kernel.operation, kernel.name, kernel.preamble,
        )  # fmt: skip
    else:
        code = core._reduction._ReductionKernel_get_cached_function_code(
            kernel.nin, kernel.nout, kernel._params,
            (*arguments, indexer(ndim), indexer(1), scalar("i4")),
            type_map((*types, ("IndexT", "int32"))), kernel.name, 512, kernel.reduce_type,
            kernel.identity, kernel.map_expr, kernel.reduce_expr, kernel.post_map_expr,
            kernel.preamble, kernel.options,
        )  # fmt: skip
    return "".join(f"#include <{name}>\n" for name in core.core._cupy_header_list) + code
