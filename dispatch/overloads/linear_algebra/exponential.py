"""The matrix exponential, by scaling and squaring a Taylor polynomial. torchlib has none."""

import math

from dispatch import dtypes
from dispatch.matching.overload import NoRightTranslationError
from dispatch.overloads.linear_algebra import stacks
from dispatch.overloads.linear_algebra.stacks import Batch, Matrix
from dispatch.overloads.registering import register
from dispatch.overloads.types import Float
from dispatch.overloads.vocabulary import DOUBLE, FLOAT, INT64, Value, op

# The largest norm that the polynomial is given, and its number of terms. The first term left out,
# norm ** terms / terms!, is below the dtype's rounding error.
_NORM_AND_TERMS = {FLOAT: (2, 16), DOUBLE: (1, 20)}
_GROUP = 4


@register("aten::linalg_matrix_exp")
def matrix_exponential(self: Matrix) -> Value:
    """Halve each matrix until it is small, and square its polynomial as many times."""
    batch = Batch(self)
    stack = batch.stack(self)
    largest_norm, terms = _NORM_AND_TERMS[self.dtype]
    column_sums = op.ReduceSum(op.Abs(stack), [1])
    is_finite = op.ReduceSum(column_sums * 0, [2]) < 1
    norm = op.Where(is_finite, op.ReduceMax(column_sums, [2]), 0)
    halvings = op.Max(op.Ceil(op.Log(norm / largest_norm) / math.log(2)), 0)
    small = stack * op.Pow(op.CastLike(0.5, stack), halvings)

    def square(index: Value, power: Value) -> list[Value]:
        return [op.Where(op.CastLike(index, stack) < halvings, power @ power, power)]

    most = op.Cast(op.ReduceMax(halvings), to=INT64)
    (result,) = stacks.repeat(most, square, _taylor(small, terms))
    # Eager takes the plain exponential of a single element, which also suits infinities.
    is_single = op.Equal(stacks.sizes_of(stack)[0], 1)
    result = op.Where(is_single, op.Exp(stack), stacks.nan_unless(is_finite, result))
    return batch.unstack(result, *stacks.sizes_of(self))


@register("aten::linalg_matrix_exp", dtypes=dtypes.HALVES)
def exponential_of_halves(self: Float) -> Value:
    """Widening would give a plausible answer where eager has none."""
    raise NoRightTranslationError("eager's own result is meaningless in a half float; use float32")


def _taylor(stack: Value, terms: int) -> Value:
    """Apply Horner's rule to groups of terms, as Paterson and Stockmeyer do, to save products."""
    powers = [stacks.identity(stack, *stacks.sizes_of(stack)), stack]
    while len(powers) <= _GROUP:
        powers.append(powers[-1] @ stack)
    total = None
    for degree in reversed(range(terms)):
        term = powers[degree % _GROUP] * (1 / math.factorial(degree))
        total = term if total is None else total + term
        if degree and degree % _GROUP == 0:
            total = total @ powers[_GROUP]
    return total
