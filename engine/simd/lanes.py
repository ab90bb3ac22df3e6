"""Numba types backed by LLVM vectors, so that kernels read like scalar code.

A `Lanes` value holds one float64 for each of `LANES` prompts, and `Words` one uint64. Operators
work lane by lane and broadcast scalars. An *octet* is the same with eight lanes, for work that
has only a few things to put side by side. LLVM lowers them to AVX-512, AVX2, NEON or plain code.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from engine.simd.jit import LANES, MAX_LANES

OCTET = 8

Lanes: TypeAlias = Any
Words: TypeAlias = Any
LaneArray: TypeAlias = Any  # A pointer to `Lanes`, indexed from 0 without bounds checks.


_ELEMENTS = {
    types.float64: ir.DoubleType(),
    types.uint64: ir.IntType(64),
    types.boolean: ir.IntType(1),
}
_FLOAT, _WORD, _TRUTH = _ELEMENTS


class _Vector(types.Type):
    def __init__(self, scalar: Any, count: int) -> None:
        super().__init__(name=f"{count} x {scalar}")
        self.scalar, self.count = scalar, count
        self.llvm = ir.VectorType(_ELEMENTS[scalar], count)


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _Vector) -> None:
        super().__init__(manager, vector, vector.llvm)


_LANES, _OCTET = _Vector(_FLOAT, LANES), _Vector(_FLOAT, OCTET)
_INDEX = ir.IntType(32)
_FUSE = ("contract",)


def _shuffle(builder: Any, value: Any, order: Any) -> Any:
    picks = ir.Constant(ir.VectorType(_INDEX, len(order)), list(order))
    return builder.shuffle_vector(value, value, picks)


def _broadcast(context: Any, builder: Any, value: Any, source: Any, vector: _Vector) -> Any:
    if isinstance(source, _Vector):
        return value
    scalar = context.cast(builder, value, source, vector.scalar)
    first = builder.insert_element(ir.Constant(vector.llvm, None), scalar, _INDEX(0))
    return _shuffle(builder, first, [0] * vector.count)


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


# Each operator maps to its LLVM instruction for every kind of element that has it.
_OPERATORS: dict[Any, dict[Any, Callable[..., Any]]] = {
    operator.add: {_FLOAT: lambda b, x, y: b.fadd(x, y, flags=_FUSE), _WORD: ir.IRBuilder.add},
    operator.sub: {_FLOAT: lambda b, x, y: b.fsub(x, y, flags=_FUSE), _WORD: ir.IRBuilder.sub},
    operator.mul: {_FLOAT: lambda b, x, y: b.fmul(x, y, flags=_FUSE), _WORD: ir.IRBuilder.mul},
    operator.truediv: {_FLOAT: ir.IRBuilder.fdiv},
    operator.lt: {_FLOAT: lambda b, x, y: b.fcmp_ordered("<", x, y)},
    operator.gt: {_FLOAT: lambda b, x, y: b.fcmp_ordered(">", x, y)},
    operator.and_: {_WORD: ir.IRBuilder.and_, _TRUTH: ir.IRBuilder.and_},
    operator.or_: {_WORD: ir.IRBuilder.or_},
    operator.xor: {_WORD: ir.IRBuilder.xor},
    operator.lshift: {_WORD: ir.IRBuilder.shl},
    operator.rshift: {_WORD: ir.IRBuilder.lshr},
    max: {_FLOAT: _larger},
}
_OPERATORS[operator.iadd] = _OPERATORS[operator.add]
_OPERATORS[operator.isub] = _OPERATORS[operator.sub]
_OPERATORS[operator.imul] = _OPERATORS[operator.mul]
_OPERATORS[operator.ixor] = _OPERATORS[operator.xor]


def _register(function: Any, instructions: dict[Any, Callable[..., Any]]) -> None:
    def typer(left: Any, right: Any) -> Any:
        vector, other = (left, right) if isinstance(left, _Vector) else (right, left)
        matches = other == vector or isinstance(other, types.Number)
        if isinstance(vector, _Vector) and vector.scalar in instructions and matches:
            return (
                _Vector(_TRUTH, vector.count) if function in (operator.lt, operator.gt) else vector
            )
        return None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = next(kind for kind in signature.args if isinstance(kind, _Vector))
        pairs = zip(values, signature.args, strict=True)
        operands = [_broadcast(context, builder, value, kind, vector) for value, kind in pairs]
        return instructions[vector.scalar](builder, *operands)

    type_callable(function)(lambda _: typer)
    for operands in ((_Vector, _Vector), (_Vector, types.Number), (types.Number, _Vector)):
        lower_builtin(function, *operands)(lower)


for _function, _instructions in _OPERATORS.items():
    _register(_function, _instructions)


@intrinsic
def splat(_: Any, value: Any) -> Any:
    """The same float in every lane."""
    return _LANES(value), lambda c, b, s, v: _broadcast(c, b, v[0], value, _LANES)


@intrinsic
def octet(_: Any, value: Any) -> Any:
    """The same float in eight lanes."""
    return _OCTET(value), lambda c, b, s, v: _broadcast(c, b, v[0], value, _OCTET)


@intrinsic
def lane_numbers(_: Any) -> Any:
    """0.0, 1.0, 2.0 and so on."""
    return _LANES(), lambda *_: ir.Constant(_LANES.llvm, [float(i) for i in range(LANES)])


def _bitcast(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.bitcast(values[0], signature.return_type.llvm)


@intrinsic
def float_bits(_: Any, value: Any) -> Any:
    """The bits of each float."""
    return _Vector(_WORD, value.count)(value), _bitcast


@intrinsic
def bits_to_floats(_: Any, value: Any) -> Any:
    """The floats with these bits."""
    return _Vector(_FLOAT, value.count)(value), _bitcast


@intrinsic
def where(_: Any, mask: Any, chosen: Any, other: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if_true = _broadcast(context, builder, values[1], chosen, _LANES)
        return builder.select(
            values[0], if_true, _broadcast(context, builder, values[2], other, _LANES)
        )

    return _LANES(mask, chosen, other), generate


def _llvm_function(name: str) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.FunctionType(_LANES.llvm, [_LANES.llvm])
        function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f64")
        return builder.call(function, values)

    return _LANES(_LANES), generate


@intrinsic
def sqrt(_: Any, value: Any) -> Any:
    return _llvm_function("sqrt")


@intrinsic
def ceil(_: Any, value: Any) -> Any:
    return _llvm_function("ceil")


@intrinsic
def polynomial(_: Any, x: Any, coefficients: Any) -> Any:
    """Evaluate a polynomial, unrolled. `coefficients` is a tuple, constant term first.

    Horner's rule runs on the even and the odd terms side by side, which halves its latency.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def horner(x: Any, terms: list[Any]) -> Any:
            *lower, result = terms
            for term in reversed(lower):
                result = builder.fadd(builder.fmul(result, x, flags=_FUSE), term, flags=_FUSE)
            return result

        scalars = cgutils.unpack_tuple(builder, values[1])
        terms = [_broadcast(context, builder, term, _FLOAT, _LANES) for term in scalars]
        square = builder.fmul(values[0], values[0])
        return horner(values[0], [horner(square, terms[::2]), horner(square, terms[1::2])])

    return _LANES(_LANES, coefficients), generate


def _reduction(vector: _Vector, combine: Callable[..., Any]) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        value = values[0]
        while half := value.type.count // 2:
            low, high = range(half), range(half, 2 * half)
            value = combine(builder, _shuffle(builder, value, low), _shuffle(builder, value, high))
        return builder.extract_element(value, _INDEX(0))

    return types.float64(vector), generate


@intrinsic
def lane_sum(_: Any, value: Any) -> Any:
    return _reduction(value, ir.IRBuilder.fadd)


@intrinsic
def lane_max(_: Any, value: Any) -> Any:
    return _reduction(value, _larger)


@intrinsic
def first_lane(_: Any, value: Any) -> Any:
    return types.float64(_LANES), lambda c, b, s, v: b.extract_element(v[0], _INDEX(0))


def _view(array: Any, vector: _Vector) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(array)(context, builder, values[0]).data
        return builder.bitcast(data, vector.llvm.as_pointer())

    return types.CPointer(vector)(array), generate


@intrinsic
def lane_array(_: Any, rows: Any) -> Any:
    """View an array from `lane_rows` as `Lanes`, one for each row."""
    return _view(rows, _LANES)


@intrinsic
def octet_array(_: Any, array: Any) -> Any:
    """View an array from `aligned_zeros` as octets, in the order of its memory."""
    return _view(array, _OCTET)


@intrinsic
def align_stack(_: Any) -> Any:
    """Call this in a kernel, so that vectors spilled to its stack do not straddle cache lines."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        slot = cgutils.alloca_once(builder, _INDEX)
        slot.align = 64
        builder.asm(ir.FunctionType(ir.VoidType(), [slot.type]), "", "r", [slot], side_effect=True)
        return context.get_dummy_value()

    return types.none(), generate


@intrinsic
def is_set(_: Any, flag: Any) -> Any:
    """Read a one-byte array that another thread may write, afresh at every call."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(flag)(context, builder, values[0]).data
        return cgutils.is_not_null(builder, builder.load_atomic(data, "monotonic", 1))

    return types.boolean(flag), generate


def aligned_zeros(*shape: int) -> np.ndarray:
    """Floats whose start is aligned for the widest vector loads."""
    size = math.prod(shape)
    memory = np.zeros(size + MAX_LANES)
    start = -memory.ctypes.data % (8 * MAX_LANES) // 8
    return memory[start : start + size].reshape(shape)


def lane_rows(*counts: int) -> tuple[np.ndarray, ...]:
    """Zeroed (count, LANES) arrays, aligned for vector loads and adjacent for cache locality."""
    rows = aligned_zeros(sum(counts), LANES)
    arrays = []
    for count in counts:
        arrays.append(rows[:count])
        rows = rows[count:]
    return tuple(arrays)
