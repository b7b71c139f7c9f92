"""The error function, its complement and their inverses."""

import math

from dispatch.overloads.elementary import log1p
from dispatch.overloads.registering import register
from dispatch.overloads.special import coefficients
from dispatch.overloads.special.series import chebyshev, power_series
from dispatch.overloads.types import Double, Float
from dispatch.overloads.vocabulary import FLOAT, Value, in_full_precision, op, with_sign_of

_ROOT_PI = math.sqrt(math.pi)
_MACLAURIN = [2 / _ROOT_PI * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(16)]
# The constant of Winitzki's estimate of the inverse, which is good to 0.2%.
_WINITZKI = 0.147
# Up to here, 1 - erf(x) keeps more than five digits in float32.
_TAIL_START = 1.5


def _scaled_tail(x: Value) -> Value:
    """Return exp(x * x) * erfc(x) for x >= 0."""
    return coefficients.ERFCX(x) / (x + 1)


def _erf_near_zero(x: Value) -> Value:
    """Return erf(x) for |x| <= 0.5."""
    return x * power_series(x * x, _MACLAURIN, 0.25)


def _tail(x: Value) -> Value:
    """Return erfc(x) for x >= 0."""
    return _scaled_tail(x) * op.Exp(-(x * x))


@register(["aten::erfc", "aten::special_erfc", "prims::erfc"])
@in_full_precision
def erfc(self: Float) -> Float:
    """The built-in function is 1 - erf(x), which has no digits left in the tail."""
    if self.dtype is not FLOAT:
        tail = _tail(op.Abs(self))
        return op.Where(self < 0, 2 - tail, tail)

    # The series costs ten times as much as Erf, so it is summed only for elements that need it.
    def with_tail() -> list[Value]:
        flat = op.Reshape(self, [-1])
        places = op.Reshape(op.NonZero(flat > _TAIL_START), [-1])
        tail = _tail(op.GatherElements(flat, places))
        mended = op.ScatterElements(1 - op.Erf(flat), places, tail)
        return [op.Reshape(mended, op.Shape(self), allowzero=True)]

    has_no_tail = op.ReduceMax(self, keepdims=False) <= _TAIL_START
    (result,) = op.If(has_no_tail, then_branch=lambda: [1 - op.Erf(self)], else_branch=with_tail)
    return result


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
    if self.dtype is FLOAT:
        # float32 ends so far short of 1 that one fit is enough. It is infinite at 1, of some sign.
        low, high = (math.log(end) for end in coefficients.ERFINV_ENDS)
        position = op.Log(coefficients.ERFINV_ENDS[0] - op.Log((1 - self) * (self + 1)))
        t = (position - (low + high) / 2) * (2 / (high - low))
        return self * op.Abs(chebyshev(t, coefficients.ERFINV))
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
