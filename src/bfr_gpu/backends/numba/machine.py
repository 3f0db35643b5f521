"""Processor operations that Numba does not expose, apart from vectors."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types

from bfr_gpu.backends.numba.compiling import HAS_BYTE_DOT, REGISTER_BYTES, intrinsic
from bfr_gpu.backends.numba.simd import Vec, call, concatenate, shuffle

_I32 = ir.IntType(32)


@intrinsic
def address(_: Any, array: Any) -> Any:
    """A pointer to a contiguous array's values. Indexing it skips the negative-index test."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.make_array(array)(context, builder, args[0]).data

    return types.CPointer(array.dtype)(array), emit


@intrinsic
def advance(_: Any, pointer: Any, count: Any) -> Any:
    return pointer(pointer, types.intp), lambda _, builder, __, args: builder.gep(args[0], args[1:])


@intrinsic
def view_like(_: Any, pointer: Any, like: Any) -> Any:
    """The same address, with the element type of another pointer."""
    return like(pointer, like), lambda _, builder, __, args: builder.bitcast(args[0], args[1].type)


@intrinsic
def take_ticket(_: Any, counter: Any) -> Any:
    """Add one to a counter that threads share, and return what it held."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.atomic_rmw("add", args[0], ir.IntType(64)(1), "monotonic")

    return types.int64(counter), emit


def fetch_line(builder: Any, pointer: Any) -> None:
    at = builder.bitcast(pointer, ir.IntType(8).as_pointer())
    call(builder, "llvm.prefetch.p0", ir.VoidType(), at, _I32(0), _I32(3), _I32(1))


@intrinsic
def prefetch(_: Any, pointer: Any, index: Any) -> Any:
    """Start bringing a cache line into the cache. Any address is safe."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        fetch_line(builder, builder.gep(args[0], [args[1]]))

    return types.none(pointer, types.intp), emit


@intrinsic
def keep_rolled(_: Any) -> Any:
    """Stop LLVM unrolling the loop that calls this: a loop of few rounds only loses by it."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)

    return types.none(), emit


@intrinsic
def call_copier(_: Any, function: Any, source: Any, target: Any, count: Any) -> Any:
    """Call the C function at an address."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [arg.type for arg in args[1:]])
        builder.call(builder.inttoptr(args[0], kind.as_pointer()), args[1:])

    return types.none(types.intp, source, target, types.intp), emit


@intrinsic
def first_bit(_: Any, mask: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], ir.IntType(1)(1))

    return types.int64(types.int64), emit


@intrinsic
def count_bits(_: Any, mask: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, args: builder.ctpop(args[0])


def _byte_dot(builder: Any, sums: Any, first: Any, second: Any) -> Any:
    return call(builder, "llvm.x86.avx512.vpdpbusd.512", sums.type, sums, first, second)


def _byte_dot_in_halves(builder: Any, sums: Any, first: Any, second: Any) -> Any:
    halves = ir.VectorType(ir.IntType(16), 2 * sums.type.count)
    factors = [
        builder.bitcast(x, ir.VectorType(ir.IntType(8), REGISTER_BYTES)) for x in (first, second)
    ]
    name = "avx512.pmaddubs.w.512" if REGISTER_BYTES == 64 else "avx2.pmadd.ub.sw"
    products = call(builder, f"llvm.x86.{name}", halves, *factors)
    return builder.bitcast(builder.add(builder.bitcast(sums, halves), products), sums.type)


def _pair_dot(builder: Any, sums: Any, first: Any, second: Any) -> Any:
    if HAS_BYTE_DOT:
        return call(builder, "llvm.x86.avx512.vpdpwssd.512", sums.type, sums, first, second)
    # LLVM turns this pattern into one widening multiply-add.
    count = 2 * sums.type.count
    halves, wide = ir.VectorType(ir.IntType(16), count), ir.VectorType(_I32, count)
    x, y = (builder.sext(builder.bitcast(words, halves), wide) for words in (first, second))
    products = builder.mul(x, y)
    even, odd = (shuffle(builder, products, products, range(i, count, 2)) for i in (0, 1))
    return builder.add(sums, builder.add(even, odd))


def _scaled_pairs(builder: Any, pairs: Any, gains: Any, offsets: Any) -> Any:
    halves = ir.VectorType(ir.IntType(16), 2 * pairs.type.count)
    x, gain, offset = (builder.bitcast(words, halves) for words in (pairs, gains, offsets))
    if REGISTER_BYTES > 16:
        name = "avx512.pmul.hr.sw.512" if REGISTER_BYTES == 64 else "avx2.pmul.hr.sw"
        scaled = call(builder, f"llvm.x86.{name}", halves, x, gain)
    else:
        wide = ir.VectorType(_I32, halves.count)
        product = builder.mul(builder.sext(x, wide), builder.sext(gain, wide))
        scaled = builder.trunc(builder.ashr(builder.add(product, wide(1 << 14)), wide(15)), halves)
    return builder.bitcast(builder.sub(scaled, offset), pairs.type)


def _by_register(operation: Callable[..., Any]) -> Any:
    step = REGISTER_BYTES // 4

    @intrinsic
    def apply(_: Any, first: Vec, second: Vec, third: Vec) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            parts = [
                operation(builder, *(shuffle(builder, x, x, range(at, at + step)) for x in args))
                for at in range(0, first.lanes, step)
            ]
            return concatenate(builder, parts)

        return first(first, second, third), emit

    return apply


# Each adds to every int32 lane the dot product of the small integers packed in two other lanes:
# pairs of int16, or four unsigned and four signed bytes.
pair_dot = _by_register(_pair_dot)
byte_dot = _by_register(_byte_dot if HAS_BYTE_DOT else _byte_dot_in_halves)
# For pairs of int16: the first times the second over 2**15, rounded, less the third.
scaled_pairs = _by_register(_scaled_pairs)
