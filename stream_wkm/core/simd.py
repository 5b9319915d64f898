"""Vector registers for kernels, which LLVM maps onto whatever the processor has.

A `Vector` takes +, -, * and abs, with another vector or a number. Offsets count the elements of a
C-ordered array from its start, and nothing checks them.
"""

import math
import operator
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from stream_wkm import jit

#: Float32 values per vector. Only the screen uses them, so labels do not depend on this.
LANES = 16 if "avx512f" in jit.FEATURES else 8
#: Whether one instruction multiplies pairs of 16-bit integers and adds each pair up.
PAIRS = "avx2" in jit.FEATURES
#: Float64 values per vector. It sets the order of exact sums, so it is the same on every processor.
EXACT_LANES = 8


def aligned(dtype: type, *shapes: tuple[int, ...]) -> list[np.ndarray]:
    """Arrays of zeros that start on cache lines. A vector that lies across two takes twice as long."""
    sizes = [-(-math.prod(shape) * np.dtype(dtype).itemsize // 64) * 64 for shape in shapes]
    memory = np.zeros(sum(sizes) + 64, np.uint8)
    starts = accumulate(sizes, initial=-memory.ctypes.data % 64)
    return [np.ndarray(shape, dtype, memory, start) for shape, start in zip(shapes, starts, strict=False)]


class Vector(types.Type):
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(name=f"Vector({dtype}, {count})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.count))


ROUGH = Vector(types.float32, LANES)
_EXACT = Vector(types.float64, EXACT_LANES)


def lanes(indices: Sequence[int]) -> ir.Constant:
    return ir.Constant(ir.VectorType(ir.IntType(32), len(indices)), list(indices))


def integers(bits: int, count: int) -> ir.VectorType:
    return ir.VectorType(ir.IntType(bits), count)


def spread(context: Any, builder: Any, value: Any, kind: Any, vector: Vector) -> Any:
    """The value as a vector: itself, or a number in every lane."""
    if isinstance(kind, Vector):
        return value
    blank = ir.Constant(context.get_value_type(vector), ir.Undefined)
    first = builder.insert_element(blank, context.cast(builder, value, kind, vector.dtype), ir.IntType(32)(0))
    return builder.shuffle_vector(first, blank, lanes([0] * vector.count))


def call(builder: Any, name: str, *values: Any) -> Any:
    kind = values[0].type
    suffix = f"v{kind.count}{kind.element.intrinsic_name}"
    signature = ir.FunctionType(kind, [kind] * len(values))
    return builder.call(builder.module.declare_intrinsic(f"{name}.{suffix}", fnty=signature), values)


def _lanewise(function: Any, arity: int, emit: Callable[..., Any]) -> Any:
    """Let kernels call `function` on a vector, followed by vectors or numbers."""

    def result(*kinds: Any) -> Vector | None:
        return kinds[0] if isinstance(kinds[0], Vector) else None

    typers = {
        1: lambda a: result(a),
        2: lambda a, b: result(a, b),
        3: lambda a, b, c: result(a, b, c),
        4: lambda a, b, c, d: result(a, b, c, d),
    }
    type_callable(function)(lambda context: typers[arity])

    @lower_builtin(function, Vector, *[types.Any] * (arity - 1))
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(spread(context, builder, *pair, signature.return_type) for pair in pairs))

    return function


def multiply_add(a: Any, b: Any, c: Any) -> Any:
    """a·b + c, fused where the processor can. Its rounding varies, so it is for the screen alone."""


def if_less(a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """In each lane, `then` where a < b and `otherwise` elsewhere."""


def known(a: Any) -> Any:
    """The vector with 0 in place of NaN."""


_lanewise(operator.add, 2, lambda builder, a, b: builder.fadd(a, b))
_lanewise(operator.sub, 2, lambda builder, a, b: builder.fsub(a, b))
_lanewise(operator.mul, 2, lambda builder, a, b: builder.fmul(a, b))
_lanewise(abs, 1, lambda builder, a: call(builder, "llvm.fabs", a))
_lanewise(multiply_add, 3, lambda builder, a, b, c: call(builder, "llvm.fmuladd", a, b, c))
_lanewise(if_less, 4, lambda builder, a, b, c, d: builder.select(builder.fcmp_ordered("<", a, b), c, d))
_lanewise(known, 1, lambda builder, a: builder.select(builder.fcmp_ordered("==", a, a), a, a.type(None)))


def element(context: Any, builder: Any, array: Any, value: Any, offset: Any) -> Any:
    """A pointer to an element of an array, given its type and its value."""
    return builder.gep(context.make_array(array)(context, builder, value).data, [offset])


def address(context: Any, builder: Any, array: Any, value: Any, offset: Any, count: int) -> Any:
    """A pointer to a vector of so many elements."""
    pointer = ir.VectorType(context.get_value_type(array.dtype), count).as_pointer()
    return builder.bitcast(element(context, builder, array, value, offset), pointer)


def _loader(vector: Vector) -> Any:
    @intrinsic
    def load(_: Any, array: Any, offset: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            loaded = builder.load(
                address(context, builder, array, values[0], values[1], vector.count), align=4
            )
            wanted = context.get_value_type(vector)
            convert = builder.fpext if vector == _EXACT else builder.fptrunc
            return loaded if array.dtype == vector.dtype else convert(loaded, wanted)

        return vector(array, types.intp), emit

    return load


def _filler(vector: Vector) -> Any:
    @intrinsic
    def fill(_: Any, number: Any) -> Any:
        return vector(number), lambda context, builder, _, values: spread(
            context, builder, values[0], number, vector
        )

    return fill


load_rough, load_exact = _loader(ROUGH), _loader(_EXACT)
fill_rough, fill_exact = _filler(ROUGH), _filler(_EXACT)


@intrinsic
def store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        target = address(context, builder, array, values[0], values[1], vector.count)
        value = values[2] if array.dtype == vector.dtype else builder.fptrunc(values[2], target.type.pointee)
        builder.store(value, target, align=4)

    return types.none(array, types.intp, vector), emit


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of the lanes, always by halves."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        value, count = values[0], vector.count
        while count > 1:
            count //= 2
            halves = [lanes(range(start, start + count)) for start in (0, count)]
            value = builder.fadd(*(builder.shuffle_vector(value, value, half) for half in halves))
        return builder.extract_element(value, ir.IntType(32)(0))

    return vector.dtype(vector), emit


@intrinsic
def any_less(_: Any, a: Any, b: Any) -> Any:
    """Whether a < b in any lane."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered("<", *values), ir.IntType(a.count))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return types.boolean(a, b), emit


@intrinsic
def store_rounded(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    """Store a rough vector as the nearest 16-bit integers, two to each element of a float32 array."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        # Adding 1.5·2²³ leaves the integer in the low bits and, unlike a conversion, is harmless on NaN.
        shifted = builder.fadd(values[2], values[2].type([1.5 * 2**23] * LANES))
        short = builder.trunc(builder.bitcast(shifted, integers(32, LANES)), integers(16, LANES))
        target = address(context, builder, array, values[0], values[1], LANES // 2)
        builder.store(builder.bitcast(short, target.type.pointee), target, align=4)

    return types.none(array, types.intp, vector), emit


@intrinsic
def tagged(_: Any, vector: Any, mask: Any, tag: Any) -> Any:
    """A rough vector with a whole number in place of the low bits of each lane that `mask` covers."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        whole = Vector(types.int32, LANES)
        low, number = (spread(context, builder, values[n], types.intp, whole) for n in (1, 2))
        high = builder.and_(builder.bitcast(values[0], low.type), builder.not_(low))
        return builder.bitcast(builder.or_(high, number), values[0].type)

    return vector(vector, types.intp, types.intp), emit
