"""Integer operators that a float, or a runtime's detour through one, would get wrong."""

from collections.abc import Sequence

import onnx_ir as ir
import torch

from dispatch import dtypes
from dispatch.overloads.registering import emits
from dispatch.overloads.vocabulary import INT64, Tensor, Value, moved_last, op, size_of

_UNSIGNED = ir.DataType.UINT64


@emits("floor ceil round trunc", dtypes=dtypes.INTEGERS)
def already_whole(self: Value) -> Value:
    return self


def _shifted(bits: Value, count: Value, direction: str) -> Value:
    bits, count = (op.Cast(item, to=_UNSIGNED) for item in (bits, op.Clip(count, 0, 63)))
    return op.Cast(op.BitShift(bits, count, direction=direction), to=INT64)


def _shift_names(direction: str) -> str:
    overloads = ("Tensor", "Tensor_Scalar", "Scalar_Tensor")
    short = f"__{direction[0]}shift__"
    names = " ".join(f"bitwise_{direction}_shift.{overload}" for overload in overloads)
    return f"{names} {short}.Tensor {short}.Scalar _operator::{direction[0]}shift"


@emits(_shift_names("left"))
def shift_left(self: Value, other: Value) -> Value:
    bits, count = op.Cast(self, to=INT64), op.Cast(other, to=INT64)
    result = op.Where(op.Or(count < 0, count > 63), 0, _shifted(bits, count, "LEFT"))
    return op.CastLike(result, self)


@emits(_shift_names("right"))
def shift_right(self: Value, other: Value) -> Value:
    """BitShift fills with zeros, so a negative number is inverted before and after."""
    bits, count = op.Cast(self, to=INT64), op.Cast(other, to=INT64)
    sign = -op.Cast(bits < 0, to=INT64) if self.dtype.is_signed() else 0
    result = _shifted(op.BitwiseXor(bits, sign), op.Where(count < 0, 63, count), "RIGHT")
    return op.CastLike(op.BitwiseXor(result, sign), self)


@emits("pow.Tensor_Tensor pow.Tensor_Scalar pow.Scalar", dtypes=dtypes.INTEGERS)
def power(self: Value, exponent: Value) -> Value:
    """Square and multiply, which wraps as eager does where Pow would round or saturate."""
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


def _can_overflow(self: Tensor, dtype: torch.dtype | None) -> bool:
    return self.dtype is torch.int64 or dtype not in (None, torch.int64)


@emits("sum sum.dim_IntList", dtypes=dtypes.INTEGERS, when=_can_overflow)
def exact_sum(
    self: Value,
    dim: Sequence[int] | None = None,
    keepdim: bool = False,
    *,
    dtype: int | None = None,
) -> Value:
    """Multiply by ones: ONNX Runtime's ReduceSum adds integers as float64."""
    rank, total = len(self.shape), op.Cast(self, to=INT64)
    axes = sorted({axis % rank for axis in dim or range(rank)}) if rank else []
    for axis in reversed(axes):
        total = moved_last(total, axis)
        total = op.MatMul(total, op.Expand(1, size_of(total, -1)))
    return op.CastLike(op.Unsqueeze(total, axes) if keepdim and axes else total, self)
