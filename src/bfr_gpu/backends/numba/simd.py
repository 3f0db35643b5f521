"""Explicit vectors for Numba.

A vector may be wider than a register; LLVM then spreads it over several. Operators work lane by
lane, and a scalar operand is cast to the vector's type and broadcast.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.datamodel import default_manager
from numba.extending import lower_builtin, models, register_model, type_callable

from bfr_gpu.backends.numba.compiling import BLOCK_BYTES, REGISTER_BYTES, intrinsic

LANE_NUMBERS = np.arange(64)
ROUNDER = 1.5 * 2**23  # adding it leaves a float32's nearest integer in its lowest bits
_I32 = ir.IntType(32)


class Vec(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vec({dtype}, {lanes})")

    @property
    def llvm(self) -> ir.VectorType:
        return ir.VectorType(default_manager[self.dtype].get_value_type(), self.lanes)

    @property
    def kind(self) -> str:
        """The letter by which LLVM tells float, signed and unsigned operations apart."""
        if isinstance(self.dtype, types.Float):
            return "f"
        return "s" if getattr(self.dtype, "signed", False) else "u"


@register_model(Vec)
class _VecModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vec: Vec) -> None:
        super().__init__(manager, vec, vec.llvm)


def shuffle(builder: Any, first: Any, second: Any, order: Any) -> Any:
    order = list(order)
    return builder.shuffle_vector(first, second, ir.VectorType(_I32, len(order))(order))


def concatenate(builder: Any, parts: list[Any]) -> Any:
    while len(parts) > 1:
        both = range(2 * parts[0].type.count)
        parts = [shuffle(builder, parts[i], parts[i + 1], both) for i in range(0, len(parts), 2)]
    return parts[0]


def call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def _broadcast(context: Any, builder: Any, value: Any, given: Any, vec: Vec) -> Any:
    if isinstance(given, Vec):
        return value
    scalar = context.cast(builder, value, given, vec.dtype)
    single = builder.insert_element(vec.llvm(ir.Undefined), scalar, _I32(0))
    return shuffle(builder, single, single, [0] * vec.lanes)


def _lanewise(function: Any, emit: Callable[..., Any], compares: bool = False) -> Any:
    """Define `function` for a vector and further operands, as `emit(builder, vec, *values)`."""

    def result(first: Any) -> Vec | None:
        if not isinstance(first, Vec):
            return None
        return Vec(types.boolean, first.lanes) if compares else first

    typers: dict[int, Any] = {
        1: lambda a: result(a),
        2: lambda a, b: result(a),
        3: lambda a, b, c: result(a),
    }
    arity = emit.__code__.co_argcount - 2
    type_callable(function)(lambda context: typers[arity])

    @lower_builtin(function, Vec, *[types.Any] * (arity - 1))
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vec = signature.args[0]
        pairs = zip(args, signature.args, strict=True)
        return emit(builder, vec, *(_broadcast(context, builder, *pair, vec) for pair in pairs))

    return function


def _arithmetic(name: str) -> Callable[..., Any]:
    return lambda b, vec, x, y: getattr(b, f"f{name}" if vec.kind == "f" else name)(x, y)


def _comparison(symbol: str) -> Callable[..., Any]:
    methods = {"f": "fcmp_ordered", "s": "icmp_signed", "u": "icmp_unsigned"}
    return lambda b, vec, x, y: getattr(b, methods[vec.kind])(symbol, x, y)


def _llvm(builder: Any, vec: Vec, name: str, *args: Any) -> Any:
    suffix = f"v{vec.lanes}f{vec.dtype.bitwidth}"
    return call(builder, f"llvm.{name}.{suffix}", vec.llvm, *args)


def _named(emit: Callable[..., Any]) -> Any:
    """A new lane-by-lane function, which exists only inside kernels."""
    return _lanewise(lambda *operands: NotImplemented, emit)


def _smaller(builder: Any, vec: Vec, x: Any, y: Any) -> Any:
    return builder.select(_comparison("<")(builder, vec, x, y), x, y)


def _larger(builder: Any, vec: Vec, x: Any, y: Any) -> Any:
    return builder.select(_comparison(">")(builder, vec, x, y), x, y)


for _function, _name in [(operator.add, "add"), (operator.sub, "sub"), (operator.mul, "mul")]:
    _lanewise(_function, _arithmetic(_name))
for _function, _name in [(operator.lt, "<"), (operator.le, "<="), (operator.gt, ">")]:
    _lanewise(_function, _comparison(_name), compares=True)
_lanewise(operator.and_, lambda b, vec, x, y: b.and_(x, y))
_lanewise(operator.or_, lambda b, vec, x, y: b.or_(x, y))
_lanewise(operator.xor, lambda b, vec, x, y: b.xor(x, y))
_lanewise(operator.rshift, lambda b, vec, x, y: b.lshr(x, y))
_lanewise(operator.lshift, lambda b, vec, x, y: b.shl(x, y))
_lanewise(operator.truediv, lambda b, vec, x, y: b.fdiv(x, y))
minimum = _named(_smaller)
maximum = _named(_larger)
filled = _named(lambda b, vec, like, value: value)
fma = _named(lambda b, vec, x, y, z: _llvm(b, vec, "fmuladd", x, y, z))
absolute = _named(lambda b, vec, x: _llvm(b, vec, "fabs", x))
root = _named(lambda b, vec, x: _llvm(b, vec, "sqrt", x))


def _reduction(combine: Callable[..., Any]) -> Any:
    @intrinsic
    def reduce(_: Any, vec: Vec) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            value, lanes = args[0], vec.lanes
            while lanes > 1:
                lanes //= 2
                low = shuffle(builder, value, value, range(lanes))
                high = shuffle(builder, value, value, range(lanes, 2 * lanes))
                value = combine(builder, vec, low, high)
            return builder.extract_element(value, _I32(0))

        return vec.dtype(vec), emit

    return reduce


total = _reduction(_arithmetic("add"))
lowest = _reduction(_smaller)
highest = _reduction(_larger)


def read_vector(builder: Any, pointer: Any, index: Any, vec: Vec) -> Any:
    at = builder.bitcast(builder.gep(pointer, [index]), vec.llvm.as_pointer())
    return builder.load(at, align=1)


def write_vector(builder: Any, pointer: Any, index: Any, value: Any) -> None:
    at = builder.bitcast(builder.gep(pointer, [index]), value.type.as_pointer())
    builder.store(value, at, align=1)


def _load_as(vec: Vec, *given: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return read_vector(builder, args[0], args[1], vec)

    return vec(given[0], types.intp, *given[1:]), emit


@intrinsic(prefer_literal=True)
def load(_: Any, pointer: Any, index: Any, lanes: Any) -> Any:
    """A constant number of values from `pointer[index]` on."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    return _load_as(Vec(pointer.dtype, lanes.literal_value), pointer, lanes)


@intrinsic
def load_like(_: Any, pointer: Any, index: Any, like: Vec) -> Any:
    return _load_as(Vec(pointer.dtype, like.lanes), pointer, like)


@intrinsic
def load_block(_: Any, pointer: Any, index: Any) -> Any:
    return _load_as(Vec(pointer.dtype, 8 * BLOCK_BYTES // pointer.dtype.bitwidth), pointer)


@intrinsic
def load_four(_: Any, pointer: Any, indices: Any, like: Vec) -> Any:
    """One vector made of four, each as long as `like`, from four places."""
    part = Vec(pointer.dtype, like.lanes)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        places = cgutils.unpack_tuple(builder, args[1])
        return concatenate(builder, [read_vector(builder, args[0], at, part) for at in places])

    return Vec(pointer.dtype, 4 * like.lanes)(pointer, indices, like), emit


@intrinsic
def four_totals(_: Any, first: Vec, second: Vec) -> Any:
    """The sum of each quarter of two vectors, in far fewer shuffles than eight calls of `total`."""
    result = types.UniTuple(Vec(first.dtype, 4), 2)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def add(value: Any, places: list[int], apart: int) -> Any:
            halves = (shuffle(builder, value, value, [at + i for at in places]) for i in (0, apart))
            return builder.fadd(*halves)

        # Quarters are interleaved first, so that later shuffles move whole pairs of lanes.
        size = first.lanes // 4
        starts = [pair + at for pair in range(0, 8 * size, 2 * size) for at in range(0, size, 2)]
        value = add(concatenate(builder, args), [at + i for at in starts for i in (0, size)], 1)
        while (lanes := value.type.count) > 8:
            value = add(value, [at + i for at in range(0, lanes, 4) for i in (0, 1)], 2)
        halves = [shuffle(builder, value, value, range(at, at + 4)) for at in (0, 4)]
        return context.make_tuple(builder, result, halves)

    return result(first, second), emit


@intrinsic
def lane_count(_: Any, vec: Vec) -> Any:
    return types.intp(vec), lambda context, *_: context.get_constant(types.intp, vec.lanes)


def _convert(builder: Any, value: Any, source: Vec, target: Vec) -> Any:
    if source.llvm == target.llvm:
        return value
    grows = target.dtype.bitwidth > source.dtype.bitwidth
    if source.kind == "f":
        name = ("fpext" if grows else "fptrunc") if target.kind == "f" else "fptosi"
    elif target.kind == "f":
        name = f"{source.kind}itofp"
    else:
        name = ("sext" if source.kind == "s" else "zext") if grows else "trunc"
    return getattr(builder, name)(value, target.llvm)


@intrinsic
def store(_: Any, pointer: Any, index: Any, vec: Vec) -> Any:
    """Write a vector from `pointer[index]` on, converted to the pointer's type."""
    target = Vec(pointer.dtype, vec.lanes)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        write_vector(builder, args[0], args[1], _convert(builder, args[2], vec, target))

    return types.none(pointer, types.intp, vec), emit


@intrinsic
def convert(_: Any, vec: Vec, dtype: Any) -> Any:
    target = Vec(dtype.dtype, vec.lanes)
    return target(vec, dtype), lambda _, builder, __, args: _convert(builder, args[0], vec, target)


@intrinsic
def view(_: Any, value: Any, dtype: Any) -> Any:
    """The same bits, or the same address, under another element type."""
    element = dtype.instance_type
    target = Vec(element, value.lanes) if isinstance(value, Vec) else types.CPointer(element)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(target))

    return target(value, dtype), emit


@intrinsic
def select(_: Any, mask: Vec, chosen: Vec, other: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(*args[:2], _broadcast(context, builder, args[2], other, chosen))

    return chosen(mask, chosen, other), emit


@intrinsic
def bits(_: Any, mask: Vec) -> Any:
    """A mask as an int64, with the first lane in the lowest bit."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.zext(builder.bitcast(args[0], ir.IntType(mask.lanes)), ir.IntType(64))

    return types.int64(mask), emit


@intrinsic
def four_columns(_: Any, pointer: Any, index: Any, stride: Any) -> Any:
    """Four adjacent columns, as four vectors, of a register's worth of rows `stride` apart."""
    lanes = REGISTER_BYTES // 4
    result = types.UniTuple(Vec(pointer.dtype, lanes), 4)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def row(number: int) -> Any:
            at = builder.add(args[1], builder.mul(args[2], args[2].type(number)))
            return read_vector(builder, args[0], at, Vec(pointer.dtype, 4))

        def mix(x: Any, y: Any, pattern: tuple[int, ...]) -> Any:
            return shuffle(builder, x, y, [at + p for at in range(0, lanes, 4) for p in pattern])

        # A 4 x 4 transpose inside each group of four lanes, which needs only cheap shuffles.
        a, b, c, d = (concatenate(builder, [row(r) for r in range(i, lanes, 4)]) for i in range(4))
        columns = []
        for half in (0, 2):
            pairs = (half, lanes + half, half + 1, lanes + half + 1)
            upper, lower = mix(a, b, pairs), mix(c, d, pairs)
            columns += [mix(upper, lower, (i, i + 1, lanes + i, lanes + i + 1)) for i in (0, 2)]
        return context.make_tuple(builder, result, columns)

    return result(pointer, types.intp, types.intp), emit
