"""The bits of numbers, by exact arithmetic: ONNX has no BitCast before opset 26.

A NaN's payload cannot be read this way, so every NaN has the bits of the positive quiet one.
"""

import math

import onnx_ir as ir

from dispatch import dtypes
from dispatch.overloads.registering import register
from dispatch.overloads.types import (
    Float,
    Real,
)
from dispatch.overloads.vocabulary import (
    BOOL,
    DOUBLE,
    INT32,
    INT64,
    Value,
    has_sign_bit,
    is_infinite,
    op,
    size_of,
)

_UNSIGNED = ir.DataType.UINT64


def scaled(x: Value, exponent: Value) -> Value:
    """Return x * 2 ** exponent, in two steps so that no power overflows."""
    half = op.Floor(exponent / 2)
    return x * op.Pow(op.CastLike(2, x), half) * op.Pow(op.CastLike(2, x), exponent - half)


def _exponent(magnitude: Value) -> Value:
    """Return floor(log2(magnitude)), mending the logarithm's rounding."""
    estimate = op.Round(op.Log(magnitude) / math.log(2))
    return estimate - op.CastLike(scaled(magnitude, -estimate) < 1, magnitude)


def _layout(dtype: ir.DataType) -> tuple[int, int]:
    """Return the width of a float's fraction, and the bias of its exponent."""
    return dtype.mantissa_bitwidth, 2 ** (dtype.exponent_bitwidth - 1) - 1


def to_bits(x: Value) -> Value:
    if not x.dtype.is_floating_point():
        return op.Cast(x, to=INT64)
    fraction, bias = _layout(x.dtype)
    wide = op.Cast(x, to=DOUBLE)
    exponent = op.Where(op.Abs(wide) < 2.0 ** (1 - bias), 1 - bias, _exponent(op.Abs(wide)))
    # A normal number's leading one carries into the exponent.
    bits = op.Cast(exponent + (bias - 1), to=INT64) * 2**fraction
    bits += op.Cast(scaled(op.Abs(wide), fraction - exponent), to=INT64)
    infinity = (2 * bias + 1) * 2**fraction
    bits = op.Where(is_infinite(wide), infinity, bits)
    bits += op.Where(has_sign_bit(wide), -(2 ** (x.dtype.bitwidth - 1)), 0)
    return op.Where(op.IsNaN(wide), infinity + 2 ** (fraction - 1), bits)


def _from_bits(bits: Value, dtype: ir.DataType) -> Value:
    if dtype is BOOL:
        return op.Cast(op.BitwiseAnd(bits, 255), to=BOOL)
    if not dtype.is_floating_point():
        return op.Cast(bits, to=dtype)
    fraction, bias = _layout(dtype)
    magnitude = op.BitwiseAnd(bits, 2 ** (dtype.bitwidth - 1) - 1)
    field, digits = op.Div(magnitude, 2**fraction), op.Mod(magnitude, 2**fraction)
    whole = op.Cast(digits + op.Min(field, 1) * 2**fraction, to=DOUBLE)
    number = scaled(whole, op.Cast(op.Max(field, 1) - (bias + fraction), to=DOUBLE))
    special = op.Cast(op.Where(op.Equal(digits, 0), math.inf, math.nan), to=DOUBLE)
    number = op.Where(op.Equal(field, 2 * bias + 1), special, number)
    is_positive = op.Equal(op.BitwiseAnd(op.BitwiseXor(bits, magnitude), _mask(dtype)), 0)
    return op.Cast(number * (op.Cast(is_positive, to=DOUBLE) * 2 - 1), to=dtype)


def _mask(dtype: ir.DataType) -> int:
    return -1 if dtype.bitwidth == 64 else 2**dtype.bitwidth - 1


def _is_plain(self: object, dtype: object) -> bool:
    return {getattr(self, "dtype", None), dtype} <= dtypes.NUMBERS | dtypes.EXACT


@register(["aten::view.dtype", "aten::view_copy.dtype"], when=_is_plain)
def reinterpret(self: Real, dtype: ir.DataType) -> Value:
    """torchlib's BitCast needs opset 26 and equal widths.

    Elements of different widths are regrouped in little-endian order.
    """
    if self.dtype is dtype:
        return self
    bits, given, wanted = to_bits(self), self.dtype.bitwidth, dtype.bitwidth
    if given == wanted:
        return _from_bits(bits, dtype)
    leading, last = op.Shape(self, end=-1), size_of(self, -1)
    if given > wanted:
        spread = op.Unsqueeze(op.Cast(bits, to=_UNSIGNED), [-1])
        parts = op.BitShift(spread, list(range(0, given, wanted)), direction="RIGHT")
        shape = op.Concat(leading, last * (given // wanted), axis=0)
        return _from_bits(op.Reshape(op.Cast(parts, to=INT64), shape, allowzero=True), dtype)
    shape = op.Concat(leading, op.Div(last, wanted // given), [wanted // given], axis=0)
    parts = op.Reshape(op.BitwiseAnd(bits, _mask(self.dtype)), shape, allowzero=True)
    return _from_bits(op.MatMul(parts, [2**shift for shift in range(0, wanted, given)]), dtype)


@register("aten::frexp.Tensor")
def frexp(self: Float) -> tuple[Value, Value]:
    """torchlib has no function, and torch's decomposition ends in a primitive without one."""
    wide = op.Cast(self, to=DOUBLE)
    is_ordinary = op.And(op.Abs(wide) > 0, op.Abs(wide) < math.inf)
    exponent = op.Where(is_ordinary, _exponent(op.Abs(wide)) + 1, 0)
    return op.CastLike(scaled(wide, -exponent), self), op.Cast(exponent, to=INT32)


@register("aten::nextafter")
def nextafter(self: Float, other: Float) -> Value:
    """torchlib has no function. Neighbouring floats have neighbouring bits."""
    start, goal = op.Cast(self, to=DOUBLE), op.Cast(other, to=DOUBLE)
    outwards = op.Equal(start < goal, start > 0)
    smallest = op.Where(goal < 0, 1 - 2 ** (self.dtype.bitwidth - 1), 1)
    bits = op.Where(op.Equal(start, 0), smallest, to_bits(self) + op.Where(outwards, 1, -1))
    result = op.Cast(_from_bits(bits, self.dtype), to=DOUBLE)
    result = op.Where(op.Equal(start, goal), goal, result)
    return op.CastLike(op.Where(op.Or(op.IsNaN(start), op.IsNaN(goal)), math.nan, result), self)
