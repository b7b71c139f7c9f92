"""Supplements that drop the small singular values: rank, pseudoinverse and least squares."""

import math
from typing import Any

from dispatch.overloads.branching import provided_that
from dispatch.overloads.linear_algebra import jacobi, stacks
from dispatch.overloads.linear_algebra.spectra import NOT_FINITE
from dispatch.overloads.linear_algebra.stacks import Batch, Matrix
from dispatch.overloads.linear_algebra.systems import is_vector
from dispatch.overloads.registering import register
from dispatch.overloads.types import Real
from dispatch.overloads.vocabulary import Value, op


def _is_significant(matrices: Value, values: Value, atol: Any, rtol: Any) -> Value:
    """Say which of a stack's values count, by PyTorch's rule. A tolerance may be None."""
    absolute = op.CastLike(0.0 if atol is None else atol, values)
    if rtol is None:
        longer = op.CastLike(op.Squeeze(op.Max(*stacks.sizes_of(matrices))), values)
        rtol = op.Where(absolute > 0, 0, longer * float(stacks.precision_of(values).eps))
    magnitudes = op.Abs(values)
    relative = op.Unsqueeze(op.CastLike(rtol, values), [-1]) * op.ReduceMax(magnitudes, [1])
    return magnitudes > op.Max(op.Unsqueeze(absolute, [-1]), relative)


def _divided(vectors: Value, values: Value, is_significant: Value) -> Value:
    """Divide each column by its value, or make it 0 if that does not count. NaN stays."""
    return vectors / op.Unsqueeze(op.Where(is_significant, values, float("inf")), [1])


def _as_tensors(like: Value, *numbers: float | None) -> list[Value]:
    return [None if number is None else op.CastLike(number, like) for number in numbers]


@register("aten::linalg_pinv.atol_rtol_tensor", note=NOT_FINITE)
def pseudoinverse(
    self: Matrix, atol: Real = None, rtol: Real = None, hermitian: bool = False
) -> Value:
    """Invert the singular values that count."""
    batch = Batch(self)
    rows, columns = stacks.sizes_of(self)
    if hermitian:
        values, left = jacobi.eigen(batch.stack(self), with_vectors=True)
        right = stacks.transposed(left)
    else:
        left, values, right = jacobi.singular(batch.stack(self), with_vectors=True)
    atol, rtol = (None if item is None else batch.spread(item) for item in (atol, rtol))
    left = _divided(left, values, _is_significant(self, values, atol, rtol))
    return batch.unstack(stacks.transposed(left @ right), columns, rows)


@register("aten::linalg_pinv.atol_rtol_float", note=NOT_FINITE)
def pseudoinverse_with_numbers(
    self: Matrix, atol: float | None = None, rtol: float | None = None, hermitian: bool = False
) -> Value:
    """torch's decomposition goes through float64 tensors, which not every target has."""
    absolute, relative = _as_tensors(self, atol, rtol)
    return pseudoinverse(self, absolute, relative, hermitian)


@register("aten::linalg_matrix_rank.atol_rtol_tensor")
def rank(input: Matrix, atol: Real = None, rtol: Real = None, hermitian: bool = False) -> Value:
    """torch's decomposition fixes the default tolerance at the example's size."""
    batch = Batch(input)
    stack = batch.stack(input)
    if hermitian:
        values, _ = jacobi.eigen(stack, with_vectors=False)
    else:
        _, values, _ = jacobi.singular(stack, with_vectors=False)
    atol, rtol = (None if item is None else batch.spread(item) for item in (atol, rtol))
    found = batch.unstack(stacks.count_of(_is_significant(input, values, atol, rtol)))
    return provided_that(op.Abs(input) < math.inf, "a finite matrix for matrix_rank", found)


@register("aten::linalg_matrix_rank.atol_rtol_float")
def rank_with_numbers(
    self: Matrix, atol: float | None = None, rtol: float | None = None, hermitian: bool = False
) -> Value:
    """torch's decomposition fixes the default tolerance at the example's size."""
    absolute, relative = _as_tensors(self, atol, rtol)
    return rank(self, absolute, relative, hermitian)


@register("aten::linalg_lstsq", note=NOT_FINITE)
def least_squares(
    self: Matrix, b: Matrix, rcond: float | None = None, driver: str | None = None
) -> tuple[Value, Value, Value, Value]:
    """Return the shortest best solution. What the driver leaves empty is dropped afterwards."""
    has_vectors = is_vector(self, b)
    sides = op.Unsqueeze(b, [-1]) if has_vectors else b
    own = Batch(self)
    left, values, right = jacobi.singular(own.stack(self), with_vectors=True)
    assumes_full_rank = (driver or "").lower() == "gels"
    if assumes_full_rank:
        rcond = 0.0
    elif rcond is not None and rcond < 0:
        rcond = float(stacks.precision_of(self).eps) / 2  # LAPACK's "machine precision"
    counts = _is_significant(self, values, None, rcond)
    rows, columns = stacks.sizes_of(self)
    size, (_, width) = op.Min(rows, columns), stacks.sizes_of(sides)
    found = stacks.count_of(counts)
    is_full = op.Equal(found, size)
    left = _divided(left, values, counts)
    if assumes_full_rank:
        left = stacks.stop_unless(is_full, "full rank for the driver gels", left, self)

    # Each matrix is factorised once, however many sides it is broadcast to.
    batch = Batch(self, sides)
    left = batch.stack(own.unstack(left, rows, size))
    right = batch.stack(own.unstack(right, size, columns))
    wanted = batch.stack(sides)
    solution = stacks.transposed((stacks.transposed(wanted) @ left) @ right)
    error = batch.stack(self) @ solution - wanted
    residuals = op.ReduceSum(error * error, [1], keepdims=0)
    if not assumes_full_rank:
        # Eager's residuals then have another shape.
        residuals = stacks.stop_unless(is_full, "full rank for the residuals", residuals, self)
    solution = batch.unstack(solution, columns, width)
    return (
        op.Squeeze(solution, [-1]) if has_vectors else solution,
        batch.unstack(residuals, width),
        own.unstack(found),
        own.unstack(values, size),
    )
