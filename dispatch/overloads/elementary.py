"""Elementary functions: float64 where runtimes have only float32, and those that lose digits."""

import math
from typing import Any

import torch

from dispatch import dtypes
from dispatch.graph.assumptions import is_finite
from dispatch.matching.overload import Decomposition
from dispatch.overloads.registering import register
from dispatch.overloads.types import (
    Double,
    Float,
    FloatTensor,
)
from dispatch.overloads.vocabulary import (
    FLOAT,
    Tensor,
    Value,
    has_sign_bit,
    in_full_precision,
    is_infinite,
    op,
    with_sign_of,
)

_LOG_2 = math.log(2)
# Beyond this, 1 is lost beside the square of a float64.
_LARGE = 1e8


@register("aten::log1p")
@in_full_precision
def log1p(self: Float) -> Value:
    """torchlib's Log(1 + x) loses a small x. This adds back what the sum rounded away."""
    # From 1 on the rounding does not matter, and at infinity it would be NaN.
    small = op.Min(self, 1)
    # Subtracting the negated logarithm keeps the sign of -0.0, which adding it would lose.
    return (small - ((small + 1) - 1)) - (0 - op.Log(self + 1))


@register(["aten::expm1", "aten::special_expm1"])
@in_full_precision
def expm1(self: Float) -> Value:
    """torchlib's Exp(x) - 1 cancels for a small x. This product equals it, and does not."""
    return op.Tanh(self * 0.5) * (op.Exp(self) + 1)


@register(["aten::tan", "prims::tan"], fallback=True)
def tan(self: Double) -> Value:
    """For targets whose Tan takes no float64."""
    return op.Sin(self) / op.Cos(self)


@register(["aten::atan", "prims::atan"], fallback=True)
def atan(self: Double) -> Value:
    """For targets whose Atan takes no float64.

    It adds to float32's angle the tangent of its error, which equals that error to 1e-21.
    """
    x = op.Where(is_infinite(self), op.Sign(self) * 1e300, self)
    angle = op.CastLike(op.Atan(op.Cast(x, to=FLOAT)), x)
    sine, cosine = op.Sin(angle), op.Cos(angle)
    # float32's pi / 2 is past the pole, where the formula still holds.
    return angle - (sine - x * cosine) / (cosine + x * sine)


@register(["aten::asin", "prims::asin"], fallback=True)
def asin(self: Double) -> Value:
    """For targets whose Asin takes no float64."""
    return atan(self / op.Sqrt((1 - self) * (self + 1)))


@register(["aten::acos", "prims::acos"], fallback=True)
def acos(self: Double) -> Value:
    """For targets whose Acos takes no float64."""
    return atan(op.Sqrt((1 - self) / (self + 1))) * 2


@register(["aten::sinh", "prims::sinh"], fallback=True)
def sinh(self: Double) -> Value:
    """For targets whose Sinh takes no float64."""
    near = (expm1(self) - expm1(-self)) / 2
    return op.Where(op.Abs(self) < 1, near, op.Exp(self - _LOG_2) - op.Exp(-self - _LOG_2))


@register(["aten::cosh", "prims::cosh"], fallback=True)
def cosh(self: Double) -> Value:
    """For targets whose Cosh takes no float64."""
    return op.Exp(self - _LOG_2) + op.Exp(-self - _LOG_2)


@register(["aten::asinh", "prims::asinh"], fallback=True)
def asinh(self: Double) -> Value:
    """For targets whose Asinh takes no float64."""
    x = op.Abs(self)
    near = log1p(x + x * x / (op.Sqrt(x * x + 1) + 1))
    return with_sign_of(op.Where(x > _LARGE, op.Log(x) + _LOG_2, near), self)


@register(["aten::acosh", "prims::acosh"], fallback=True)
def acosh(self: Double) -> Value:
    """For targets whose Acosh takes no float64."""
    excess = self - 1
    near = log1p(excess + op.Sqrt(excess) * op.Sqrt(self + 1))
    return op.Where(self > _LARGE, op.Log(self) + _LOG_2, near)


@register(["aten::atanh", "prims::atanh"], fallback=True)
def atanh(self: Double) -> Value:
    """For targets whose Atanh takes no float64."""
    return (log1p(self) - log1p(-self)) / 2


@register(["aten::atan2", "prims::atan2"])
@in_full_precision
def atan2(self: Float, other: Float) -> Value:
    """torchlib's quotient has the wrong angle at zeros and infinities."""
    rise, run = op.Abs(self), op.Abs(other)
    # 0 / 0 and inf / inf have angles, too.
    slope = op.Where(op.Equal(rise, run), op.Sign(rise), rise / run)
    angle = op.Atan(slope) if slope.dtype is FLOAT else atan(slope)
    return with_sign_of(op.Where(has_sign_bit(other), math.pi - angle, angle), self)


@register("aten::angle")
def angle(self: Float) -> Value:
    """torchlib gives a NaN the angle 0."""
    result = op.CastLike(self < 0, self) * math.pi
    # These bounds leave 0 of any number, and NaN of a NaN.
    return result if is_finite() else result + op.Max(op.Min(self, 0), 0)


@register(["aten::hypot", "prims::hypot"])
@in_full_precision
def hypot(self: Float, other: Float) -> Value:
    """torch's decomposition squares the sides, which overflows. This scales by the longer."""
    first, second = op.Abs(self), op.Abs(other)
    longer = op.Max(first, second)
    ratio = op.Min(first, second) / (longer + op.CastLike(op.Equal(longer, 0), longer))
    length = longer * op.Sqrt(ratio * ratio + 1)
    if is_finite():
        return length
    return op.Where(op.Or(op.Equal(first, math.inf), op.Equal(second, math.inf)), math.inf, length)


def _log1p_of_fraction(x: Value) -> Value:
    """Do what `log1p` does for x from 0 to 1, in fewer steps."""
    rounded = x + 1
    return op.Log(rounded) + (x - (rounded - 1))


@in_full_precision
def log_of_sum(first: Value, second: Value, log_base: float = 1.0) -> Value:
    """Return log(base ** first + base ** second) without overflow."""
    high, limit = op.Max(first, second), float(first.dtype.max)
    # The bounds keep two equal infinities from making a NaN.
    gap = op.Min(op.Min(first, second) - op.Clip(high, -limit, limit), 0)
    if log_base == 1:
        return high + _log1p_of_fraction(op.Exp(gap))
    return high + _log1p_of_fraction(op.Exp(gap * log_base)) / log_base


@register("aten::logaddexp")
def logaddexp(self: Float, other: Float) -> Value:
    """torchlib exponentiates the operands, which overflows."""
    return log_of_sum(self, other)


@register("aten::logaddexp2")
def logaddexp2(self: Float, other: Float) -> Value:
    """torchlib raises 2 to the operands, which overflows."""
    return log_of_sum(self, other, _LOG_2)


@register("aten::log_sigmoid")
@in_full_precision
def log_sigmoid(self: Float) -> Value:
    """torchlib's Log(Sigmoid(x)) is minus infinity for a very negative x."""
    return op.Min(self, 0) - _log1p_of_fraction(op.Exp(-op.Abs(self)))


@register("aten::logit")
@in_full_precision
def logit(self: Float, eps: float | None = None) -> Value:
    """torchlib's clamping to `eps` turns a NaN into a number."""
    if eps is not None and 0 <= eps <= 0.5:
        self = op.Clip(self, eps, 1 - eps) if is_finite() else op.Min(op.Max(self, eps), 1 - eps)
    elif eps is not None and eps > 0:
        self = op.Where(self < eps, eps, op.Where(self > 1 - eps, 1 - eps, self))
    return op.Log(self / (1 - self))


@register("aten::signbit")
def signbit(self: Float) -> Value:
    """torchlib compares with zero, which misses -0.0."""
    return has_sign_bit(self)


@register(["aten::copysign.Tensor", "aten::copysign.Scalar"])
def copysign(self: Float, other: Float) -> Value:
    """torch's decomposition misses the sign of -0.0."""
    return with_sign_of(op.Abs(self), other)


@register(
    "aten::pow.Tensor_Scalar",
    dtypes=[torch.float32, torch.float64, torch.bfloat16],
    when=lambda exponent: type(exponent) is float and abs(exponent) == 0.5,
)
@Decomposition
def root(self: FloatTensor, exponent: float) -> Tensor:
    """Eager takes the square root, which is faster than Pow, and is NaN at minus infinity."""
    return self.sqrt() if exponent > 0 else self.rsqrt()


def _are_alike(self: Tensor, tensor1: Tensor, tensor2: Tensor) -> bool:
    return self.dtype is tensor1.dtype is tensor2.dtype


@register(["aten::addcmul", "aten::addcdiv"], dtypes=dtypes.HALVES, when=_are_alike)
@Decomposition
def fused_sum_of_halves(
    self: FloatTensor, tensor1: FloatTensor, tensor2: FloatTensor, *, value: Any, aten_operator: Any
) -> Any:
    """Eager rounds only the sum. torchlib rounds the product too, which shows where they cancel."""
    return aten_operator(self.float(), tensor1.float(), tensor2.float(), value=value).to(self.dtype)
