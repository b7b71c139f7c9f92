"""Orthogonal polynomials, whose degree may differ for each element. None has a built-in function.

As in eager, a degree is rounded towards 0, a negative one gives 0, and the recurrences run in the
dtype of x, so that they overflow where eager's do.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from dispatch.overloads.elementary import acos
from dispatch.overloads.precision import register_with_float32_fallback, widest
from dispatch.overloads.registering import register
from dispatch.overloads.types import Float
from dispatch.overloads.vocabulary import FLOAT, Value, in_full_precision, op

# From the degree k, and the polynomials of degrees k and k - 1, to that of degree k + 1.
_Step = Callable[[Value, Value, Value], Value]
# Up to this degree, a recurrence is written out, and is quicker than trigonometry.
_MAX_SHORT_DEGREE = 8


def _overloads(*families: str) -> list[str]:
    forms = ("", ".n_scalar", ".x_scalar")
    return [f"aten::special_{family}{form}" for family in families for form in forms]


def _degree(n: Value) -> Value:
    """Round towards 0. What int64 cannot hold becomes negative in eager."""
    return op.Where((n > -1) & (n < 2.0**63), op.Floor(op.Abs(n)), -1)


def _short_degree(n: Value) -> int | None:
    """Return the degree, if it is one small constant."""
    array = getattr(n, "array", None)
    if array is None or array.ndim or not 1 <= np.float64(array) <= _MAX_SHORT_DEGREE:
        return None
    return int(array)


def _written_out(first: Value, step: _Step, degree: int) -> Value:
    current, previous = first, op.CastLike(1, first)
    for k in range(1, degree):
        current, previous = step(op.CastLike(k, first), current, previous), current
    return current


def _recur(first: Value, step: _Step, degree: Value) -> Value:
    """Step up from degree 1, until every element has reached its own degree or become NaN."""

    def is_unfinished(k: Value, current: Value) -> Value:
        waiting = (k < degree) & op.Not(op.IsNaN(current))
        return op.Size(op.NonZero(op.Reshape(waiting, [-1]))) > 0

    def advance(done: Value, _going: Value, current: Value, previous: Value) -> list[Value]:
        k = op.CastLike(done + 1, first)
        following = op.Where(k < degree, step(k, current, previous), current)
        return [is_unfinished(k + 1, following), following, current]

    shape, one = op.Shape(first + degree), op.CastLike(1, first)
    start = op.Expand(first, shape), op.Expand(one, shape)
    result, _ = op.Loop(None, is_unfinished(one, first), *start, body=advance)
    return op.Where(degree < 0, 0, op.Where(op.Equal(degree, 0), 1, result))


def _parity(degree: Value) -> Value:
    """Return (-1) ** degree."""
    return 1 - (degree - op.Floor(degree / 2) * 2) * 2


def _chebyshev_by_angle(kind: str, x: Value, degree: Value) -> Value:
    """For |x| <= 1. The angle is taken from the nearer end, where it has all its digits."""
    wide, n = op.Cast(x, to=widest()), op.Cast(degree, to=widest())
    angle, is_negative = acos(op.Abs(wide)), wide < 0

    def ratio_of_sines(offset: float) -> Value:
        ratio = op.Sin((n + offset) * angle) / op.Sin(angle * offset)
        return op.Where(op.Equal(angle, 0), n / offset + 1, ratio)

    if kind in "tu":
        result = op.Cos(n * angle) if kind == "t" else ratio_of_sines(1.0)
    else:
        # The third and fourth kinds are each other's mirror image.
        third, fourth = op.Cos((n + 0.5) * angle) / op.Cos(angle / 2), ratio_of_sines(0.5)
        result = op.Where(is_negative, *((fourth, third) if kind == "v" else (third, fourth)))
    return op.CastLike(op.Where(is_negative, result * _parity(n), result), x)


@register_with_float32_fallback(
    _overloads(
        *(f"{shift}chebyshev_polynomial_{kind}" for shift in ("", "shifted_") for kind in "tuvw")
    )
)
@in_full_precision
def chebyshev_polynomial(x: Float, n: Float, *, aten_operator: Any) -> Float:
    """The four kinds differ only in degree 1. Within [-1, 1], any degree takes the same time."""
    family = aten_operator.overloadpacket.__name__
    kind, x = family[-1], x + x - 1 if "shifted" in family else x
    twice = x + x
    first = {"t": x, "u": twice, "v": twice - 1, "w": twice + 1}[kind]

    def step(_k: Value, current: Value, previous: Value) -> Value:
        return twice * current - previous

    if short := _short_degree(n):
        return _written_out(first, step, short)
    degree = _degree(n)
    is_by_angle = (op.Abs(x) <= 1) & (degree > _MAX_SHORT_DEGREE)
    stepped = _recur(first, step, op.Where(is_by_angle, 0, degree))
    return op.Where(is_by_angle, _chebyshev_by_angle(kind, x, degree), stepped)


@register(_overloads("hermite_polynomial_h", "hermite_polynomial_he"))
@in_full_precision
def hermite_polynomial(x: Float, n: Float, *, aten_operator: Any) -> Float:
    """The physicists' and the probabilists'. Eager gives NaN beyond a degree that overflows."""
    factor = 1 if aten_operator.overloadpacket.__name__.endswith("he") else 2
    first = x * factor

    def step(k: Value, current: Value, previous: Value) -> Value:
        return first * current - k * factor * previous

    if short := _short_degree(n):
        return _written_out(first, step, short)
    degree = _degree(n)
    is_too_high = degree > (128 if x.dtype is FLOAT else 512)
    return op.Where(is_too_high, np.nan, _recur(first, step, op.Where(is_too_high, 0, degree)))


@register(_overloads("laguerre_polynomial_l"))
@in_full_precision
def laguerre_polynomial(x: Float, n: Float) -> Float:
    """At 0 it is 1, whatever the degree."""
    first = 1 - x

    def step(k: Value, current: Value, previous: Value) -> Value:
        return ((k + k + first) * current - k * previous) / (k + 1)

    if short := _short_degree(n):
        return _written_out(first, step, short)
    degree = _degree(n)
    return _recur(first, step, op.Where(op.Equal(x, 0) & (degree > 0), 0, degree))


@register(_overloads("legendre_polynomial_p"))
@in_full_precision
def legendre_polynomial(x: Float, n: Float) -> Float:
    """At 1 and -1, only the degree's parity matters."""

    def step(k: Value, current: Value, previous: Value) -> Value:
        return ((k + k + 1) * x * current - k * previous) / (k + 1)

    if short := _short_degree(n):
        return _written_out(x, step, short)
    degree = _degree(n)
    is_end = op.Equal(op.Abs(x), 1) & (degree > 0)
    return _recur(x, step, op.Where(is_end, (1 - _parity(degree)) / 2, degree))
