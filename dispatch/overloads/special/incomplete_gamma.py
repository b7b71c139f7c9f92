"""The regularised incomplete gamma functions P(a, x) and Q(a, x) = 1 - P(a, x), in float64.

Each method gives whichever of the two is small, so that neither loses digits to the other.
"""

import functools
import math
from fractions import Fraction

from dispatch.overloads.elementary import expm1, log1p
from dispatch.overloads.precision import register_with_float32_fallback, widest
from dispatch.overloads.special.error_function import erfcx
from dispatch.overloads.special.gamma import lgamma, lgamma_of_successor, stirling_remainder
from dispatch.overloads.special.series import polynomial
from dispatch.overloads.types import Float
from dispatch.overloads.vocabulary import DOUBLE, Value, op

# From here up, and near x = a, the sums are slow and the uniform expansion takes over.
_LARGE = 20


@functools.cache
def _taylor_coefficients(count: int) -> list[float]:
    """Expand eta / mu in eta, where eta * eta / 2 = mu - log(1 + mu)."""
    # Differentiating gives mu mu' = eta (1 + mu), and so each coefficient of mu from the earlier.
    mu = [Fraction(0), Fraction(1)]
    for n in range(2, count + 1):
        mu.append((mu[-1] - sum(k * mu[k] * mu[n + 1 - k] for k in range(2, n))) / (n + 1))
    inverse = [Fraction(1)]
    for n in range(1, count):
        inverse.append(-sum((mu[k + 1] * inverse[n - k] for k in range(1, n + 1)), Fraction(0)))
    return list(map(float, inverse))


def _distance(a: Value, x: Value) -> Value:
    """Return mu - log(1 + mu) for mu = x / a - 1, without cancellation near 0."""
    mu = (x - a) / a
    ratio = mu / (mu + 2)
    square = ratio * ratio
    near = ratio * (mu - square * polynomial(square, [2 / (2 * k + 3) for k in range(10)]))
    return op.Where(op.Abs(mu) < 0.25, near, mu - op.Log(x / a))


def _uniform_expansion(a: Value, eta: Value, count: int) -> Value:
    """Return the sum in Temme's expansion, whose coefficients follow from the highest down."""
    taylor, inverse = _taylor_coefficients(count + 1), op.Reciprocal(a)
    total, following, after = 0.0, 0.0, 0.0
    for m in range(count, 0, -1):
        following, after = inverse * ((m + 1) * after) + taylor[m], following
        total = eta * total + following
    return total


def _sums(a: Value, x: Value, count: int) -> tuple[Value, Value, Value]:
    """Evaluate two series for P and Legendre's continued fraction for Q, each from its end."""

    def step(done: Value, going: Value, *totals: Value) -> list[Value]:
        series, alternating, fraction = totals
        k = count - op.Cast(done, to=widest())
        inverse = op.Reciprocal(a + k)
        return [
            going,
            (series + 1) * x * inverse,
            (alternating + inverse) * x / -k,
            (a - k) / (gap + (k * 2 + 1) + fraction) * k,
        ]

    gap = x - a
    zeros = op.Expand(op.Cast(0, to=widest()), op.Shape(gap))
    series, alternating, fraction = op.Loop(count, True, zeros, zeros, zeros, body=step)
    return series + 1, alternating, a / (gap + 1 + fraction)


def _both(self: Value, other: Value) -> tuple[Value, Value]:
    """Return P and Q in float64, with as many terms as the arguments' dtype needs."""
    steps, terms = (100, 30) if self.dtype is DOUBLE else (36, 14)
    a, x = op.Cast(self, to=widest()), op.Cast(other, to=widest())
    is_large, distance, log_power = a >= _LARGE, _distance(a, x), a * op.Log(x)
    # x ** a exp(-x) / gamma(a + 1), whose three factors cancel when a is large.
    bell = op.Exp(-a * distance)
    stirling = bell * op.Exp(-stirling_remainder(a)) / (op.Sqrt(a) * math.sqrt(math.tau))
    weight = op.Where(is_large, stirling, op.Exp(log_power - x - lgamma(a + 1)))

    series, alternating, fraction = _sums(a, x, steps)
    is_lower = x < op.Where(is_large, a, a + 1)
    small = op.Where(weight > 0, weight * op.Where(is_lower, series, fraction), 0)

    side = op.Where(is_lower, op.Cast(-1, to=widest()), 1)
    correction = stirling * _uniform_expansion(a, side * op.Sqrt(distance * 2), terms)
    central = bell * erfcx(op.Sqrt(a * distance)) / 2 + side * correction
    small = op.Where(is_large & (distance < 0.5), central, small)

    lower, upper = op.Where(is_lower, small, 1 - small), op.Where(is_lower, 1 - small, small)
    # As a tends to 0, so does Q at every x.
    vanishing = -expm1(log_power - lgamma_of_successor(a) + log1p(a * alternating))
    upper = op.Where(is_lower & (a < 1), vanishing, upper)

    is_all, is_none = op.Equal(a, 0) | op.Equal(x, math.inf), op.Equal(x, 0) | op.Equal(a, math.inf)
    is_defined = (a >= 0) & (x >= 0) & op.Not(is_all & is_none)
    lower = op.Where(is_all, 1, op.Where(is_none, 0, lower))
    upper = op.Where(is_all, 0, op.Where(is_none, 1, upper))
    return op.Where(is_defined, lower, math.nan), op.Where(is_defined, upper, math.nan)


@register_with_float32_fallback("aten::igamma")
def igamma(self: Float, other: Float) -> Float:
    """It has no built-in function."""
    return op.CastLike(_both(self, other)[0], self)


@register_with_float32_fallback("aten::igammac")
def igammac(self: Float, other: Float) -> Float:
    """It has no built-in function."""
    return op.CastLike(_both(self, other)[1], self)
