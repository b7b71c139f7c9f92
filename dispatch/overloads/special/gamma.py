"""The logarithm of the gamma function, its derivatives, and Hurwitz's zeta function."""

import math

from numpy.polynomial import Polynomial

from dispatch.overloads.precision import register_with_float32_fallback, widest
from dispatch.overloads.registering import register
from dispatch.overloads.special import coefficients
from dispatch.overloads.special.series import chebyshev, polynomial, power_series
from dispatch.overloads.types import Float
from dispatch.overloads.vocabulary import DOUBLE, Value, in_full_precision, is_infinite, op

# The even Bernoulli numbers B(k), by k.
_BERNOULLI = {
    2: 1 / 6,
    4: -1 / 30,
    6: 1 / 42,
    8: -1 / 30,
    10: 5 / 66,
    12: -691 / 2730,
    14: 7 / 6,
    16: -3617 / 510,
}
# The asymptotic series hold to float64's precision from here up; recurrences lead there.
_SHIFT = 10
# Beyond this order, the derivatives of cot have too many terms and the powers overflow float32.
_MAX_REFLECTED_ORDER = 8


def _steps(x: Value, order: int) -> int:
    """Return how far to shift for a derivative's series. float32 is content with less."""
    return _SHIFT if x.dtype is DOUBLE else 4 + order // 2


def _inverse_power(x: Value, exponent: int) -> Value:
    """Square and multiply, which is many times quicker than Pow."""
    if exponent == 1:
        return op.Reciprocal(x)
    half = _inverse_power(x, exponent // 2)
    return half * half / x if exponent % 2 else half * half


def _sine_of_turn(x: Value) -> Value:
    """Return sin(pi x) up to its sign, without the multiple of pi that would cost it its digits."""
    return op.Sin((x - op.Round(x)) * math.pi)


def _cotangent_of_turn(x: Value) -> Value:
    """Return cot(pi x), which is exactly 0 half-way between integers."""
    return op.Sin((0.5 - op.Abs(x - op.Round(x))) * math.pi) / _sine_of_turn(x)


def _is_pole(x: Value) -> Value:
    return (x <= 0) & op.Equal(x, op.Floor(x))


def _without_roots(x: Value) -> Value:
    """Return lgamma(x) / (x - 1) / (x - 2) for x from 1 / 2 to 10."""
    return chebyshev((op.Log(x) * 2 - math.log(5)) / math.log(20), coefficients.LGAMMA)


def lgamma_of_successor(x: Value) -> Value:
    """Return lgamma(1 + x) for x from 0 to 9, to full precision however small x is."""
    return x * (x - 1) * _without_roots(x + 1)


def stirling_remainder(x: Value) -> Value:
    """Return what Stirling's formula lacks of lgamma(x), for x >= 10."""
    terms = [number / (k * (k - 1)) for k, number in _BERNOULLI.items()]
    return power_series(op.Reciprocal(x * x), terms, _SHIFT**-2) / x


@register(["aten::lgamma", "prims::lgamma"])
@in_full_precision
def lgamma(self: Float) -> Float:
    """It has no built-in function. A fit, then Stirling's series; reflected below zero."""
    x = op.Abs(self)
    logarithm, is_small = op.Log(x), x < 0.5
    near = _without_roots(op.Where(is_small, x + 1, x)) * (x - 1)
    near = op.Where(is_small, near * x - logarithm, near * (x - 2))
    far = (x - 0.5) * (logarithm - 1) + (math.log(math.tau) - 1) / 2 + stirling_remainder(x)
    result = op.Where(x < _SHIFT, near, far)
    reflected = math.log(math.pi) - op.Log(op.Abs(_sine_of_turn(x))) - logarithm - result
    is_unbounded = is_infinite(self) | _is_pole(self)
    return op.Where(is_unbounded, math.inf, op.Where(self < 0, reflected, result))


@register(["aten::digamma", "prims::digamma"])
@in_full_precision
def digamma(self: Float) -> Float:
    """It has no built-in function. The asymptotic series, after a shift; reflected below zero."""
    x = op.Where(self < 0, 1 - self, self)
    steps = _steps(x, 0)
    z = x + steps
    terms = [0, *(number / k for k, number in _BERNOULLI.items())]
    result = op.Log(z) - op.Div(0.5, z) - polynomial(op.Reciprocal(z * z), terms)
    for step in range(steps):
        result -= op.Reciprocal(x + step)
    reflected = op.Where(_is_pole(self), math.nan, result - _cotangent_of_turn(self) * math.pi)
    return op.Where(op.Equal(self, 0), -op.Reciprocal(self), op.Where(self < 0, reflected, result))


def _sum_of_powers(power: Value, start: Value, unit: float) -> Value:
    """Sum ((start + k) / unit) ** -power over k >= 0, for start > 0, after Euler and Maclaurin."""

    def term(step: int) -> Value:
        return ((start + step) / unit if unit != 1 else start + step) ** -power

    end = start + _SHIFT
    inverse_square, correction = op.Reciprocal(end * end), 0.0
    for k, number in reversed(_BERNOULLI.items()):
        growth = inverse_square * ((power + (k - 1)) * (power + k))
        correction = growth * correction + number / math.factorial(k)
    # The integral has a power of its own, since it is still large where the terms underflow.
    integral = (end / unit) ** (1 - power) * unit / (power - 1)
    last = term(_SHIFT)
    total = integral + op.Where(op.Equal(last, 0), 0, last * (correction / end * power + 0.5))
    for step in reversed(range(_SHIFT)):
        total += term(step)
    return total


def _hurwitz(power: Value, start: Value, unit: float = 1.0) -> Value:
    """As `_sum_of_powers`, for a whole power and a negative start too."""

    def with_negative_terms() -> list[Value]:
        sign = 1 - power % 2 * 2
        above = _sum_of_powers(power, start - op.Floor(start), unit)
        below = _sum_of_powers(power, op.Ceil(start) - start, unit)
        # The negative terms are all those below 0, less those below `start`.
        return [op.Where(start < 0, above + sign * below - sign * mirrored, mirrored)]

    mirrored = _sum_of_powers(power, op.Where(start < 0, 1 - start, start), unit)
    is_needed = op.Size(op.NonZero(op.Reshape(start < 0, [-1]))) > 0
    (total,) = op.If(is_needed, then_branch=with_negative_terms, else_branch=lambda: [mirrored])
    return op.Where(_is_pole(start), math.inf, total)


@register_with_float32_fallback(
    ["aten::special_zeta", "aten::special_zeta.other_scalar", "aten::special_zeta.self_scalar"]
)
def zeta(self: Float, other: Float) -> Float:
    """It has no built-in function. In float64, as eager computes it."""
    power, start = op.Cast(self, to=widest()), op.Cast(other, to=widest())
    is_complex = (start < 0) & op.Not(_is_pole(start)) & (power != op.Floor(power))
    total = op.Where((power < 1) | is_complex, math.nan, _hurwitz(power, start))
    return op.CastLike(op.Where(op.Equal(power, 1), math.inf, total), self)


@register("aten::polygamma")
@in_full_precision
def polygamma(n: int, self: Float) -> Float:
    """It has no built-in function. It is n! times Hurwitz's zeta of n + 1, up to its sign."""
    if n == 0:
        return digamma(self)
    sign = (-1) ** (n + 1)
    if n > _MAX_REFLECTED_ORDER:
        # n! goes into the powers, as alone it may overflow where the result does not.
        x, unit = op.Cast(self, to=DOUBLE), math.exp(math.lgamma(n + 1) / (n + 1))
        return _hurwitz(op.Cast(n + 1, to=DOUBLE), x, unit) * sign
    x = op.Where(self < 0, 1 - self, self)
    steps = _steps(x, n)
    z = x + steps
    terms = [math.perm(n + k - 1, k - 1) / math.factorial(k) * b for k, b in _BERNOULLI.items()]
    total = polynomial(op.Reciprocal(z * z), [1 / n, *terms]) + op.Div(0.5, z)
    total *= _inverse_power(z, n)
    for step in range(steps):
        total += _inverse_power(x + step, n + 1)
    result = total * (sign * math.factorial(n))
    result = op.Where(self < 0, result * -sign - _derivative_of_cotangent(n, self), result)
    return result if n == 1 else op.Where(_is_pole(self), sign * math.inf, result)


def _derivative_of_cotangent(n: int, x: Value) -> Value:
    """Return the nth derivative of pi cot(pi x), which is a polynomial in the cotangent."""
    derivative = Polynomial([0, 1])
    for _ in range(n):
        derivative = derivative.deriv() * Polynomial([-1, 0, -1])
    cotangent = _cotangent_of_turn(x)
    if n == 1:
        # Eager takes the sine of the rounded pi x, and so is finite at the poles.
        cotangent = op.Where(_is_pole(x), op.Reciprocal(op.Sin(x * math.pi)), cotangent)
    return polynomial(cotangent, list(derivative.coef)) * math.pi ** (n + 1)
