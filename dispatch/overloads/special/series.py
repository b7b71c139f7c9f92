"""Evaluates power series and Chebyshev series, with as many terms as the dtype can show."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev as numpy_chebyshev

from dispatch.overloads.vocabulary import Value, op

# How much larger than the series its terms may be in the power basis, before they cost digits.
_MAX_GROWTH = 4


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Apply Horner's rule. The constant term comes first."""
    *lower, total = map(float, coefficients)
    for coefficient in reversed(lower):
        total = x * total + coefficient
    return total


def _significant(terms: Sequence[float], x: Value, reach: float = 1.0) -> Sequence[float]:
    """Drop the last terms, which are lost in rounding while the variable is within `reach`."""
    sizes = np.abs(terms) * reach ** np.arange(len(terms))
    (kept,) = np.nonzero(sizes > sizes.max() * float(x.dtype.eps) / 4)
    return terms[: kept[-1] + 1]


def power_series(x: Value, coefficients: Sequence[float], reach: float) -> Value:
    """Sum a series for |x| up to `reach`."""
    return polynomial(x, _significant(coefficients, x, reach))


def chebyshev(t: Value, coefficients: Sequence[float]) -> Value:
    """Sum a series for |t| up to 1. Horner's rule is a third shorter than Clenshaw's."""
    terms = _significant(coefficients, t)
    powers = numpy_chebyshev.cheb2poly(terms)
    if np.abs(powers).sum() <= _MAX_GROWTH * np.abs(terms).sum():
        return polynomial(t, list(powers))
    twice, current, previous = t + t, terms[-1], 0.0
    for term in reversed(terms[1:-1]):
        current, previous = twice * current + (term - previous), current
    return t * current + (terms[0] - previous)


class HalfLineFit(NamedTuple):
    """A function from `start` to infinity: a series in (u - scale) / (u + scale), u = x - start."""

    start: float
    scale: float
    coefficients: Sequence[float]

    def __call__(self, x: Value) -> Value:
        """Evaluate it."""
        t = 1 - op.Div(2 * self.scale, x + (self.scale - self.start))
        return chebyshev(t, self.coefficients)
