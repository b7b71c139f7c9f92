"""Integer operators, which in eager are exact and wrap on overflow."""

from collections.abc import Sequence
from typing import Any

import onnx_ir as ir
import torch

from dispatch import dtypes
from dispatch.matching.overload import Decomposition
from dispatch.overloads.branching import is_large, quick_if_all
from dispatch.overloads.registering import register
from dispatch.overloads.types import Exact, Integer, IntegerTensor
from dispatch.overloads.vocabulary import DOUBLE, INT32, INT64, Tensor, Value, op

_UNSIGNED = ir.DataType.UINT64
# Below this, a float64 power that is off by thousands of ulps still rounds to the right integer.
_SURELY_EXACT = 2.0**40


@register(["aten::floor", "aten::ceil", "aten::round", "aten::trunc"])
def already_whole(self: Integer) -> Value:
    """ONNX rounds only floats, which do not hold every integer."""
    return self


def _shifted(bits: Value, count: Value, direction: str) -> Value:
    bits, count = (op.Cast(item, to=_UNSIGNED) for item in (bits, op.Clip(count, 0, 63)))
    return op.Cast(op.BitShift(bits, count, direction=direction), to=INT64)


@register(
    [
        "aten::bitwise_left_shift.Tensor",
        "aten::bitwise_left_shift.Tensor_Scalar",
        "aten::bitwise_left_shift.Scalar_Tensor",
        "aten::__lshift__.Tensor",
        "aten::__lshift__.Scalar",
        "_operator::lshift",
    ]
)
def shift_left(self: Integer, other: Integer) -> Value:
    """torchlib returns int8 for uint8, and leaves counts beyond the width open."""
    bits, count = op.Cast(self, to=INT64), op.Cast(other, to=INT64)
    result = op.Where(op.Or(count < 0, count > 63), 0, _shifted(bits, count, "LEFT"))
    return op.CastLike(result, self)


@register(
    [
        "aten::bitwise_right_shift.Tensor",
        "aten::bitwise_right_shift.Tensor_Scalar",
        "aten::bitwise_right_shift.Scalar_Tensor",
        "aten::__rshift__.Tensor",
        "aten::__rshift__.Scalar",
        "_operator::rshift",
    ]
)
def shift_right(self: Integer, other: Integer) -> Value:
    """torchlib returns int8 for uint8, and leaves counts beyond the width open.

    BitShift fills with zeros, so a negative number is inverted before and after.
    """
    bits, count = op.Cast(self, to=INT64), op.Cast(other, to=INT64)
    sign = -op.Cast(bits < 0, to=INT64) if self.dtype.is_signed() else 0
    result = _shifted(op.BitwiseXor(bits, sign), op.Where(count < 0, 63, count), "RIGHT")
    return op.CastLike(op.BitwiseXor(result, sign), self)


@register(["aten::pow.Tensor_Tensor", "aten::pow.Tensor_Scalar", "aten::pow.Scalar"])
def power(self: Integer, exponent: Integer) -> Value:
    """Pow leaves overflow and negative exponents open. Squaring and multiplying wraps."""
    base, count = op.Cast(self, to=INT64), op.Cast(exponent, to=INT64)
    known = getattr(count, "array", None)
    if known is not None and not known.ndim and known > 0:
        result = base
        for bit in f"{known.item():b}"[1:]:
            result = result * result * base if bit == "1" else result * result
        return op.CastLike(result, self)

    def step(_: Value, __: Value, result: Value, square: Value, rest: Value) -> tuple[Value, ...]:
        result = op.Where(op.Equal(op.Mod(rest, 2), 1), result * square, result)
        return op.ReduceMax(rest, keepdims=0) > 1, result, square * square, op.Div(rest, 2)

    result, _, _ = op.Loop(None, True, base * count * 0 + 1, base, op.Abs(count), body=step)
    is_fraction = op.And(count < 0, op.Not(op.Equal(op.Abs(base), 1)))
    return op.CastLike(op.Where(is_fraction, 0, result), self)


@register("aten::pow.Tensor_Tensor", when=lambda exponent: exponent.ndim and is_large(exponent))
def power_of_many(self: Integer, exponent: Integer) -> Value:
    """One Pow in float64 is faster than a loop, and exact while the powers are small."""
    powers = op.Pow(op.Cast(self, to=DOUBLE), op.Cast(exponent, to=DOUBLE))
    # In float64 a huge exponent is even, whatever it was.
    is_small = op.And(op.Abs(powers) < _SURELY_EXACT, op.Abs(op.Cast(exponent, to=DOUBLE)) < 64)
    return quick_if_all(
        is_small,
        lambda: op.CastLike(op.Cast(op.Round(powers), to=INT64), self),
        lambda: power(self, exponent),
    )


def _is_narrow(dtype: torch.dtype | None) -> bool:
    return dtype in dtypes.INTEGERS and dtype.itemsize < torch.int64.itemsize


@register(
    ["aten::sum", "aten::sum.dim_IntList", "aten::prod", "aten::prod.dim_int"], when=_is_narrow
)
@Decomposition
def wrapping_reduction(self: IntegerTensor, *args: Any, aten_operator: Any, dtype: Any) -> Any:
    """ONNX leaves a reduction's overflow open. The low bits of the int64 result are eager's."""
    return aten_operator(self.long(), *args).to(dtype)


def _is_a_count(self: Tensor, dtype: torch.dtype | None) -> bool:
    return self.dtype is torch.bool and dtype in (None, torch.int64) and self.ndim > 0


@register(["aten::sum", "aten::sum.dim_IntList"], when=_is_a_count)
def count_true(
    self: Exact, dim: Sequence[int] | None = None, keepdim: bool = False, *, dtype: Any = None
) -> Value:
    """torchlib counts in int64, which takes twice the memory, and which many runtimes lack."""
    return op.Cast(op.ReduceSum(op.Cast(self, to=INT32), dim or None, keepdims=keepdim), to=INT64)
