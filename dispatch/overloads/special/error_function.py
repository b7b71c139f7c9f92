"""The error function, its complement and their inverses."""

import math

from dispatch.overloads.elementary import log1p
from dispatch.overloads.registering import register
from dispatch.overloads.special import coefficients
from dispatch.overloads.special.series import power_series
from dispatch.overloads.types import Double, Float
from dispatch.overloads.vocabulary import FLOAT, Value, in_full_precision, op, with_sign_of

_ROOT_PI = math.sqrt(math.pi)
_MACLAURIN = [2 / _ROOT_PI * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(16)]
# The constant of Winitzki's estimate of the inverse, which is good to 0.2%.
_WINITZKI = 0.147


def _scaled_tail(x: Value) -> Value:
    """Return exp(x * x) * erfc(x) for x >= 0."""
    return coefficients.ERFCX(x) / (x + 1)


def _erf_near_zero(x: Value) -> Value:
    """Return erf(x) for |x| <= 0.5."""
    return x * power_series(x * x, _MACLAURIN, 0.25)


@register(["aten::erfc", "aten::special_erfc", "prims::erfc"])
@in_full_precision
def erfc(self: Float) -> Float:
    """The built-in function is 1 - erf(x), which has no digits left in the tail."""
    tail = _scaled_tail(op.Abs(self)) * op.Exp(-(self * self))
    return op.Where(self < 0, 2 - tail, tail)


@register("aten::special_erfcx")
@in_full_precision
def erfcx(self: Float) -> Float:
    """The built-in function multiplies an overflow by an underflow."""
    tail = _scaled_tail(op.Abs(self))
    return op.Where(self < 0, op.Exp(self * self) * 2 - tail, tail)


@register(["aten::erf", "aten::special_erf", "prims::erf"], fallback=True)
def erf(self: Double) -> Double:
    """For runtimes whose Erf has no float64."""
    return op.Where(op.Abs(self) < 0.5, _erf_near_zero(self), 1 - erfc(self))


def _inverse(goal: Value, rest: Value) -> Value:
    """Solve erf(x) = goal >= 0 by Newton's method. `rest` is 1 - goal, with digits of its own."""
    log_rest = op.Log(rest)
    logarithm = log_rest + log1p(goal)
    middle = logarithm / 2 + 2 / (math.pi * _WINITZKI)
    x = op.Sqrt(op.Sqrt(middle * middle - logarithm / _WINITZKI) - middle)
    x = op.Where(goal < 0.1, goal * (_ROOT_PI / 2), x)
    for _ in range(2 if x.dtype is FLOAT else 3):
        square, tail = x * x, _scaled_tail(x)
        near = (goal - _erf_near_zero(x)) * op.Exp(square)
        # The tail's logarithm is nearly straight, and does not underflow.
        far = (op.Log(tail) - square - log_rest) * tail
        x += op.Where(goal < 0.5, near, far) * (_ROOT_PI / 2)
    return op.Where(op.Equal(rest, 0), math.inf, x)


@register(["aten::erfinv", "prims::erf_inv"])
@in_full_precision
def erfinv(self: Float) -> Float:
    """It has no built-in function."""
    goal = op.Abs(self)
    return with_sign_of(_inverse(goal, 1 - goal), self)


@register("aten::special_ndtri")
@in_full_precision
def ndtri(self: Float) -> Float:
    """It has no built-in function, and erfinv(2 p - 1) would lose a small p."""
    centred = self * 2 - 1
    rest = op.Where(centred < 0, self, 1 - self) * 2
    return with_sign_of(_inverse(op.Abs(centred), rest) * math.sqrt(2), centred)


@register("aten::special_log_ndtr")
@in_full_precision
def log_ndtr(self: Float) -> Float:
    """Both tails come from one series, where torch's decomposition sums it twice."""
    tail, exponent = _scaled_tail(op.Abs(self) * math.sqrt(0.5)) / 2, self * (self * -0.5)
    return op.Where(self < 0, op.Log(tail) + exponent, log1p(-tail * op.Exp(exponent)))
