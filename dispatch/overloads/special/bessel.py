"""Bessel and Airy functions: power series up to 2, and fitted amplitudes and phases beyond.

None has a built-in function.
"""

import math

import numpy as np

from dispatch.overloads.precision import register_with_float32_fallback, widest
from dispatch.overloads.registering import register
from dispatch.overloads.special import coefficients
from dispatch.overloads.special.series import power_series
from dispatch.overloads.types import Float
from dispatch.overloads.vocabulary import FLOAT64, Value, in_full_precision, is_infinite, op

_SERIES_END = 2
_TERMS = 16
# Beyond this, x / (x + 1) is 1.
_HUGE = 1e30
_MORE_DIGITS = "PyTorch promises this function only to 1e-5, and the model has more digits"


def _terms(order: float) -> list[float]:
    """Return the series of J and I in -+(x / 2) ** 2, without their factor (x / 2) ** order."""
    return [1 / (math.factorial(k) * math.gamma(k + order + 1)) for k in range(_TERMS)]


def _digamma(n: int) -> float:
    return math.fsum(1 / k for k in range(1, n)) - np.euler_gamma


def _first_kind(order: int, x: Value, sign: int) -> Value:
    """Return J for a sign of -1, and I for 1, near 0."""
    total = power_series(x * x * (sign / 4), _terms(order), 1)
    return total * (x / 2) if order else total


def _logarithmic(order: int, x: Value, sign: int) -> Value:
    """Return what Y (for a sign of -1) and K (for 1) have besides a pole and a factor, near 0."""
    terms = [
        term * (_digamma(k + 1) + _digamma(k + order + 1)) / 2
        for k, term in enumerate(_terms(order))
    ]
    total = power_series(x * x * (sign / 4), terms, 1)
    logarithm = op.Log(x) - math.log(2)
    return logarithm * _first_kind(order, x, sign) - (total * (x / 2) if order else total)


def _wave(order: float, x: Value, eighths: int) -> Value:
    """Return P cos(w) - Q sin(w), where w lags x by an odd number of eighths of a turn."""
    p, q = coefficients.HANKEL_P[order](x), coefficients.HANKEL_Q[order](x) / x
    # Subtracting the lag from a large x would round it away.
    cosine, sine = (turn(eighths * math.pi / 4) for turn in (math.cos, math.sin))
    return (p * cosine + q * sine) * op.Cos(x) + (p * sine - q * cosine) * op.Sin(x)


def _bessel_j(order: int, x: Value) -> Value:
    size = op.Abs(x)
    far = _wave(order, size, 2 * order + 1) / op.Sqrt(size) * math.sqrt(2 / math.pi)
    far = far * op.Sign(x) if order else far
    return op.Where(size <= _SERIES_END, _first_kind(order, x, -1), far)


def _bessel_y(order: int, x: Value) -> Value:
    near = _logarithmic(order, x, -1) * (2 / math.pi)
    near = near - op.Div(2 / math.pi, x) if order else near
    far = _wave(order, x, 2 * order + 3) / op.Sqrt(x) * math.sqrt(2 / math.pi)
    return op.Where(op.Equal(x, 0), -math.inf, op.Where(x <= _SERIES_END, near, far))


def _bessel_k(order: int, x: Value, is_scaled: bool) -> Value:
    near = _logarithmic(order, x, 1)
    near = near + op.Reciprocal(x) if order else -near
    far = coefficients.DECAY[order](x) / op.Sqrt(x) * math.sqrt(math.pi / 2)
    near, far = (near * op.Exp(x), far) if is_scaled else (near, far * op.Exp(-x))
    return op.Where(op.Equal(x, 0), math.inf, op.Where(x <= _SERIES_END, near, far))


@register("aten::special_bessel_j0", dtypes=FLOAT64, note=_MORE_DIGITS)
@register("aten::special_bessel_j0")
@in_full_precision
def bessel_j0(self: Float) -> Float:
    """The first kind, of order 0."""
    return _bessel_j(0, self)


@register("aten::special_bessel_j1", dtypes=FLOAT64, note=_MORE_DIGITS)
@register("aten::special_bessel_j1")
@in_full_precision
def bessel_j1(self: Float) -> Float:
    """The first kind, of order 1."""
    return _bessel_j(1, self)


@register("aten::special_bessel_y0", dtypes=FLOAT64, note=_MORE_DIGITS)
@register("aten::special_bessel_y0")
@in_full_precision
def bessel_y0(self: Float) -> Float:
    """The second kind, of order 0."""
    return _bessel_y(0, self)


@register("aten::special_bessel_y1", dtypes=FLOAT64, note=_MORE_DIGITS)
@register("aten::special_bessel_y1")
@in_full_precision
def bessel_y1(self: Float) -> Float:
    """The second kind, of order 1."""
    return _bessel_y(1, self)


@register("aten::special_i0e")
@in_full_precision
def i0e(self: Float) -> Float:
    """One fit covers every x."""
    x = op.Abs(self)
    return coefficients.I0(x) / op.Sqrt(x + 1)


@register("aten::special_i1e")
@in_full_precision
def i1e(self: Float) -> Float:
    """One fit covers every x."""
    x = op.Abs(self)
    odd_factor = op.Where(x > _HUGE, op.Sign(self), self / (x + 1))
    return coefficients.I1(x) / op.Sqrt(x + 1) * odd_factor


@register(["aten::i0", "aten::special_modified_bessel_i0"])
@in_full_precision
def i0(self: Float) -> Float:
    """As in eager, it overflows where exp(x) does."""
    return i0e(self) * op.Exp(op.Abs(self))


@register(["aten::special_i1", "aten::special_modified_bessel_i1"])
@in_full_precision
def i1(self: Float) -> Float:
    """As in eager, it overflows where exp(x) does."""
    return i1e(self) * op.Exp(op.Abs(self))


@register("aten::special_modified_bessel_k0")
@in_full_precision
def modified_bessel_k0(self: Float) -> Float:
    """The modified function of the second kind, of order 0."""
    return _bessel_k(0, self, is_scaled=False)


@register("aten::special_modified_bessel_k1")
@in_full_precision
def modified_bessel_k1(self: Float) -> Float:
    """The modified function of the second kind, of order 1."""
    return _bessel_k(1, self, is_scaled=False)


@register("aten::special_scaled_modified_bessel_k0")
@in_full_precision
def scaled_modified_bessel_k0(x: Float) -> Float:
    """K0(x) exp(x), which must not be computed from an underflowed K0."""
    return _bessel_k(0, x, is_scaled=True)


@register("aten::special_scaled_modified_bessel_k1")
@in_full_precision
def scaled_modified_bessel_k1(x: Float) -> Float:
    """K1(x) exp(x), which must not be computed from an underflowed K1."""
    return _bessel_k(1, x, is_scaled=True)


@register("aten::special_spherical_bessel_j0")
@in_full_precision
def spherical_bessel_j0(x: Float) -> Float:
    """sin(x) / x, with its limits."""
    return op.Where(op.Equal(x, 0), 1, op.Where(is_infinite(x), 0, op.Sin(x) / x))


@register("aten::special_airy_ai", dtypes=FLOAT64, note=_MORE_DIGITS)
@register_with_float32_fallback("aten::special_airy_ai")
def airy_ai(x: Float) -> Float:
    """Bessel functions of order 1 / 3. In float64, since their phase grows faster than x."""
    wide = op.Cast(x, to=widest())
    root = op.Sqrt(op.Abs(wide))
    phase, cube = op.Abs(wide) * root * (2 / 3), wide * wide * wide / 9
    near = power_series(cube, _terms(-1 / 3), 1) / 3 ** (2 / 3)
    near -= wide * power_series(cube, _terms(1 / 3), 1) / 3 ** (4 / 3)
    falling = coefficients.DECAY[1 / 3](phase) * op.Exp(-phase) / 2
    far = op.Where(wide < 0, _wave(1 / 3, phase, 1), falling) / op.Sqrt(root * math.pi)
    result = op.Where(phase <= _SERIES_END, near, far)
    return op.CastLike(op.Where(is_infinite(wide), math.nan, result), x)
