"""Elementary functions: float64 where runtimes have only float32, and those that lose digits."""

import math

from dispatch import dtypes
from dispatch.overloads.registering import emits
from dispatch.overloads.vocabulary import (
    FLOAT,
    FLOAT64,
    Value,
    has_sign_bit,
    in_full_precision,
    is_infinite,
    op,
    with_sign_of,
)

_EXACT = {"dtypes": FLOAT64, "fallback": True}
_LOG_2 = math.log(2)
# Beyond this, 1 is lost beside the square of a float64.
_LARGE = 1e8


@emits("log1p")
@in_full_precision
def log1p(self: Value) -> Value:
    """Scaling by x / ((1 + x) - 1) cancels the rounding of 1 + x."""
    rounded = self + 1
    is_plain = op.Or(op.Abs(self) > 0.5, op.Equal(rounded, 1))
    plain = op.Where(op.Equal(rounded, 1), self, op.Log(rounded))
    return op.Where(is_plain, plain, op.Log(rounded) * (self / (rounded - 1)))


@emits("expm1 special_expm1")
@in_full_precision
def expm1(self: Value) -> Value:
    power = op.Exp(self)
    corrected = op.Where(op.Equal(power, 1), self, (power - 1) * (self / op.Log(power)))
    return op.Where(op.Abs(self) > 0.5, power - 1, corrected)


@emits("tan prims::tan", **_EXACT)
def tan(self: Value) -> Value:
    return op.Sin(self) / op.Cos(self)


@emits("atan prims::atan", **_EXACT)
def atan(self: Value) -> Value:
    """Add to float32's angle the tangent of its error, which equals that error to 1e-21."""
    x = op.Where(is_infinite(self), op.Sign(self) * 1e300, self)
    angle = op.CastLike(op.Atan(op.Cast(x, to=FLOAT)), x)
    sine, cosine = op.Sin(angle), op.Cos(angle)
    # float32's pi / 2 is past the pole, where the formula still holds.
    return angle + (x * cosine - sine) / (cosine + x * sine)


@emits("asin prims::asin", **_EXACT)
def asin(self: Value) -> Value:
    return atan(self / op.Sqrt((1 - self) * (self + 1)))


@emits("acos prims::acos", **_EXACT)
def acos(self: Value) -> Value:
    return atan(op.Sqrt((1 - self) / (self + 1))) * 2


@emits("sinh prims::sinh", **_EXACT)
def sinh(self: Value) -> Value:
    near = (expm1(self) - expm1(-self)) / 2
    return op.Where(op.Abs(self) < 1, near, op.Exp(self - _LOG_2) - op.Exp(-self - _LOG_2))


@emits("cosh prims::cosh", **_EXACT)
def cosh(self: Value) -> Value:
    return op.Exp(self - _LOG_2) + op.Exp(-self - _LOG_2)


@emits("asinh prims::asinh", **_EXACT)
def asinh(self: Value) -> Value:
    x = op.Abs(self)
    near = log1p(x + x * x / (op.Sqrt(x * x + 1) + 1))
    return with_sign_of(op.Where(x > _LARGE, op.Log(x) + _LOG_2, near), self)


@emits("acosh prims::acosh", **_EXACT)
def acosh(self: Value) -> Value:
    excess = self - 1
    near = log1p(excess + op.Sqrt(excess) * op.Sqrt(self + 1))
    return op.Where(self > _LARGE, op.Log(self) + _LOG_2, near)


@emits("atanh prims::atanh", **_EXACT)
def atanh(self: Value) -> Value:
    return (log1p(self) - log1p(-self)) / 2


@emits("atan2 prims::atan2")
@in_full_precision
def atan2(self: Value, other: Value) -> Value:
    rise, run = op.Abs(self), op.Abs(other)
    # 0 / 0 and inf / inf have angles, too.
    slope = op.Where(op.Equal(rise, run), op.Sign(rise), rise / run)
    angle = op.Atan(slope) if slope.dtype is FLOAT else atan(slope)
    return with_sign_of(op.Where(has_sign_bit(other), math.pi - angle, angle), self)


@emits("angle")
def angle(self: Value) -> Value:
    return op.Where(op.IsNaN(self), self, op.CastLike(self < 0, self) * math.pi)


@emits("hypot prims::hypot")
@in_full_precision
def hypot(self: Value, other: Value) -> Value:
    """Scale by the longer side, so that no square overflows."""
    first, second = op.Abs(self), op.Abs(other)
    longer = op.Max(first, second)
    ratio = op.Where(op.Equal(longer, 0), 0, op.Min(first, second) / longer)
    is_unbounded = op.Or(is_infinite(self), is_infinite(other))
    return op.Where(is_unbounded, math.inf, longer * op.Sqrt(ratio * ratio + 1))


@in_full_precision
def log_of_sum(first: Value, second: Value, log_base: float = 1.0) -> Value:
    """Return log(base ** first + base ** second) without overflow."""
    gap = op.Where(op.Equal(first, second), 0, op.Abs(first - second))
    return op.Max(first, second) + log1p(op.Exp(gap * -log_base)) / log_base


@emits("logaddexp")
def logaddexp(self: Value, other: Value) -> Value:
    return log_of_sum(self, other)


@emits("logaddexp2")
def logaddexp2(self: Value, other: Value) -> Value:
    return log_of_sum(self, other, _LOG_2)


@emits("log_sigmoid")
@in_full_precision
def log_sigmoid(self: Value) -> Value:
    return op.Min(self, 0) - log1p(op.Exp(-op.Abs(self)))


@emits("logit")
@in_full_precision
def logit(self: Value, eps: float | None = None) -> Value:
    if eps is not None and eps >= 0:
        self = op.Where(self < eps, eps, op.Where(self > 1 - eps, 1 - eps, self))
    return op.Log(self / (1 - self))


@emits("signbit", dtypes=dtypes.FLOATS)
def signbit(self: Value) -> Value:
    return has_sign_bit(self)


@emits("copysign.Tensor copysign.Scalar")
def copysign(self: Value, other: Value) -> Value:
    return with_sign_of(op.Abs(self), other)
