"""The error and gamma functions, as series that are accurate to the precision of the dtype.

Their measured errors are in docs/overloads.md.
"""

import functools
import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.polynomial import Chebyshev, Polynomial

from dispatch.overloads.elementary import log1p
from dispatch.overloads.registering import emits
from dispatch.overloads.vocabulary import (
    FLOAT,
    FLOAT64,
    Value,
    in_full_precision,
    is_infinite,
    op,
    with_sign_of,
)
from dispatch.torch_internals import real_tensors

# The even Bernoulli numbers, from B2 on.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)
# The asymptotic series hold to float64's precision from here up; recurrences lead there.
_SHIFT = 10
_MAX_ORDER = 8
_ROOT_PI = math.sqrt(math.pi)


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    *lower, total = map(float, coefficients)
    for coefficient in reversed(lower):
        total = x * total + coefficient
    return total


@functools.cache
def _tail_coefficients(degree: int) -> list[float]:
    """Fit erfcx(z) * (z + 4) over all z >= 0, in the variable (z - 4) / (z + 4)."""

    def sample(points: np.ndarray) -> np.ndarray:
        z = 4 * (1 + points) / (1 - points)
        with real_tensors():
            return torch.special.erfcx(torch.from_numpy(z)).numpy() * (z + 4)  # type: ignore[no-any-return]

    return list(Chebyshev.interpolate(sample, degree).convert(kind=Polynomial).coef)


def _scaled_tail(z: Value) -> Value:
    """Return exp(z * z) * erfc(z) for z >= 0."""
    coefficients = _tail_coefficients(10 if z.dtype is FLOAT else 22)
    return _polynomial(1 - op.Div(8, z + 4), coefficients) / (z + 4)


@emits("erfc special_erfc prims::erfc")
@in_full_precision
def erfc(self: Value) -> Value:
    tail = _scaled_tail(op.Abs(self)) * op.Exp(-(self * self))
    return op.Where(self < 0, 2 - tail, tail)


@emits("special_erfcx")
@in_full_precision
def erfcx(self: Value) -> Value:
    tail = _scaled_tail(op.Abs(self))
    return op.Where(self < 0, op.Exp(self * self) * 2 - tail, tail)


@emits("erf special_erf prims::erf", dtypes=FLOAT64, fallback=True)
def erf(self: Value) -> Value:
    series = [2 / _ROOT_PI * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(12)]
    near = self * _polynomial(self * self, series)
    return op.Where(op.Abs(self) < 0.5, near, 1 - erfc(self))


@emits("erfinv prims::erf_inv")
@in_full_precision
def erfinv(self: Value) -> Value:
    """Refine Winitzki's estimate, good to 0.2%, by Halley's method."""
    goal = op.Abs(self)
    logarithm = log1p(-goal) + log1p(goal)
    middle = logarithm / 2 + 2 / (math.pi * 0.147)
    x = op.Sqrt(op.Sqrt(middle * middle - logarithm / 0.147) - middle)
    x = op.Where(goal < 0.05, goal * (_ROOT_PI / 2), x)
    for _ in range(2):
        near = op.Erf(x) if x.dtype is FLOAT else erf(x)
        step = op.Where(goal < 0.5, near - goal, (1 - goal) - erfc(x))
        step = step * op.Exp(x * x) * (_ROOT_PI / 2)
        x = x - step / (x * step + 1)
    return with_sign_of(op.Where(op.Equal(goal, 1), math.inf, x), self)


def _turn(x: Value) -> Value:
    """Return pi * x, less the multiple of pi that would cost it its digits."""
    return (x - op.Round(x)) * math.pi


def _is_pole(x: Value) -> Value:
    return op.And(x <= 0, op.Equal(x, op.Floor(x)))


@emits("lgamma prims::lgamma")
@in_full_precision
def lgamma(self: Value) -> Value:
    """Stirling's series, with the reflection formula below zero."""
    x = op.Where(self < 0, 1 - self, self)
    product = functools.reduce(op.Mul, [x + step for step in range(1, _SHIFT)], x)
    z = op.Where(x < _SHIFT, x + _SHIFT, x)
    terms = [number / ((2 * k + 2) * (2 * k + 1)) for k, number in enumerate(_BERNOULLI)]
    result = (z - 0.5) * (op.Log(z) - 1) + (math.log(2 * math.pi) - 1) / 2
    result += _polynomial(op.Reciprocal(z * z), terms) / z
    result -= op.Where(x < _SHIFT, op.Log(product), 0)
    result = op.Where(op.Or(op.Equal(x, 1), op.Equal(x, 2)), 0, result)
    reflected = math.log(math.pi) - op.Log(op.Abs(op.Sin(_turn(self)))) - result
    is_unbounded = op.Or(is_infinite(self), _is_pole(self))
    return op.Where(is_unbounded, math.inf, op.Where(self < 0, reflected, result))


@emits("digamma prims::digamma")
@in_full_precision
def digamma(self: Value) -> Value:
    x = op.Where(self < 0, 1 - self, self)
    z = x + _SHIFT
    terms = [0, *(number / (2 * k + 2) for k, number in enumerate(_BERNOULLI))]
    result = op.Log(z) - op.Div(0.5, z) - _polynomial(op.Reciprocal(z * z), terms)
    for step in range(_SHIFT):
        result -= op.Reciprocal(x + step)
    reflected = result - op.Cos(_turn(self)) / op.Sin(_turn(self)) * math.pi
    result = op.Where(self < 0, op.Where(_is_pole(self), math.nan, reflected), result)
    return op.Where(op.Equal(self, 0), -op.Reciprocal(self), result)


@emits("polygamma", when=lambda n: n <= _MAX_ORDER)
@in_full_precision
def polygamma(n: int, self: Value) -> Value:
    """The Euler-Maclaurin sum for Hurwitz's zeta, reflected by the derivatives of cot."""
    if n == 0:
        return digamma(self)
    x = op.Where(self < 0, 1 - self, self)
    z = x + _SHIFT
    terms = [1 / n] + [
        number * math.perm(n + 2 * k + 1, 2 * k + 1) / math.factorial(2 * k + 2)
        for k, number in enumerate(_BERNOULLI)
    ]
    zeta = (_polynomial(op.Reciprocal(z * z), terms) + op.Div(0.5, z)) * z ** float(-n)
    for step in range(_SHIFT):
        zeta += (x + step) ** float(-n - 1)
    scale = (-1) ** (n + 1) * math.factorial(n)
    derivative = Polynomial([0, 1])
    for _ in range(n):
        derivative = derivative.deriv() * Polynomial([-1, 0, -1])
    # For n = 1, eager takes the sine of the rounded pi * x, and so is finite at the poles.
    angle = self * math.pi if n == 1 else _turn(self)
    periodic = _polynomial(op.Cos(angle) / op.Sin(angle), list(derivative.coef))
    reflected = zeta * (scale * (-1) ** n) - periodic * math.pi ** (n + 1)
    result = op.Where(self < 0, reflected, zeta * scale)
    return result if n == 1 else op.Where(_is_pole(self), scale * math.inf, result)
