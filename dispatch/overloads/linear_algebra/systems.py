"""Supplements that solve linear systems and invert matrices. torchlib has none of them."""

import functools
from collections.abc import Callable
from typing import Any

from dispatch.overloads.linear_algebra import (
    bunch_kaufman,
    elimination,
    interleaved,
    stacks,
    substitution,
)
from dispatch.overloads.linear_algebra.factors import lu_factor_with_info
from dispatch.overloads.linear_algebra.stacks import Batch, Matrix, Pivots
from dispatch.overloads.registering import register
from dispatch.overloads.vocabulary import INT64, Value, moved_last, op

_REGULAR = "a matrix that is not singular"


def is_vector(matrices: Value, sides: Value) -> bool:
    """Apply PyTorch's rule for whether right-hand sides are vectors rather than matrices."""
    return len(sides.shape) == 1 or stacks.is_same(sides.shape, matrices.shape[:-1])


def solved(
    method: Callable[..., Value], matrices: Value, sides: Value, *more: Value, left: bool = True
) -> Value:
    """Run `method(matrices, sides, *more)` on stacks, for a result in the shape of the sides.

    Unless `left`, the sides go in transposed and the result comes out transposed. `more` belongs
    to the matrices, and has their batch dimensions.
    """
    if not left:
        return _swapped(solved(method, matrices, _swapped(sides), *more))
    rank = len(sides.shape)
    if len(matrices.shape) == 2 < rank:
        # One matrix serves the whole batch, whose sides become the columns of one system.
        rows_first = op.Transpose(sides, perm=[rank - 2, *range(rank - 2), rank - 1])
        result = solved(method, matrices, op.Flatten(rows_first), *more)
        return moved_last(_reshaped_like(result, rows_first), 0, -1)
    batch = Batch(matrices, sides, *more)
    operands = [batch.stack(item, fill=1) for item in (matrices, sides, *more)]
    return batch.unstack(method(*operands), *stacks.sizes_of(sides))


def _reshaped_like(value: Value, other: Value) -> Value:
    result = op.Reshape(value, op.Shape(other), allowzero=1)
    result.shape = other.shape.copy()
    return result


def _swapped(matrices: Value) -> Value:
    return moved_last(matrices, -1, -2)


def _eliminate_and_substitute(stack: Value, sides: Value) -> tuple[Value, Value]:
    """Return the solution and `info`."""
    size, _ = stacks.sizes_of(stack)
    reduced = elimination.echelon(op.Concat(stack, sides, axis=2)).upper
    upper = op.Slice(reduced, [0], size, [2])
    solution = substitution.solve(upper, op.Slice(reduced, size, [stacks.END], [2]), upper=True)
    return solution, elimination.first_zero_pivot(upper)


def _solver_for(matrices: Value) -> Callable[[Value, Value], tuple[Value, Value]]:
    return interleaved.solve if interleaved.suits(matrices) else _eliminate_and_substitute


@register("aten::linalg_inv_ex")
def inverse_with_info(A: Matrix, check_errors: bool = False) -> tuple[Value, Value]:
    """Solve for the identity, as eager does."""
    batch = Batch(A)
    stack = batch.stack(A, fill=1)
    result, info = _solver_for(A)(stack, stacks.identity(stack, *stacks.sizes_of(stack)))
    if check_errors:
        result = stacks.stop_unless(op.Equal(info, 0), _REGULAR, result, A)
    return batch.unstack(result, *stacks.sizes_of(A)), batch.unstack(info)


@register(["aten::linalg_inv", "aten::inverse"])
def inverse(A: Matrix) -> Value:
    """torch's decomposition checks `info` in a call that no graph keeps."""
    return inverse_with_info(A, check_errors=True)[0]


@register(["aten::linalg_solve_ex", "aten::_linalg_solve_ex"])
def solve_with_info(
    A: Matrix, B: Matrix, left: bool = True, check_errors: bool = False, *, aten_operator: Any
) -> tuple[Value, ...]:
    """The factors and `info` come from a loop of their own, which goes if nothing reads them."""
    packed, pivots, info = lu_factor_with_info(A)
    result = _solve(A, B, left, check_errors)
    has_factors = aten_operator.name() == "aten::_linalg_solve_ex"
    return (result, packed, pivots, info) if has_factors else (result, info)


@register("aten::linalg_solve")
def solve(A: Matrix, B: Matrix, left: bool = True) -> Value:
    """torch's decomposition checks `info` in a call that no graph keeps."""
    return _solve(A, B, left, check_errors=True)


def _solve(matrices: Value, sides: Value, left: bool, check_errors: bool) -> Value:
    def method(stack: Value, columns: Value) -> Value:
        result, info = _solver_for(matrices)(stack if left else stacks.transposed(stack), columns)
        if not check_errors:
            return result
        return stacks.stop_unless(op.Equal(info, 0), _REGULAR, result, matrices, sides)

    if is_vector(matrices, sides):
        return op.Squeeze(solved(method, matrices, op.Unsqueeze(sides, [-1]), left=left), [-1])
    return solved(method, matrices, sides, left=left)


@register("aten::linalg_solve_triangular")
def solve_triangular(
    self: Matrix, B: Matrix, upper: bool, left: bool = True, unitriangular: bool = False
) -> Value:
    """As in eager, a zero on the diagonal gives infinities or NaN."""
    method = functools.partial(substitution.solve, upper=upper == left, unit=unitriangular)
    return solved(method, self if left else _swapped(self), B, left=left)


@register("aten::triangular_solve")
def triangular_solve(
    self: Matrix,
    A: Matrix,
    upper: bool = True,
    transpose: bool = False,
    unitriangular: bool = False,
) -> tuple[Value, Value]:
    """The older form, which also returns the coefficients, broadcast."""
    triangle = _swapped(A) if transpose else A
    result = solve_triangular(triangle, self, upper != transpose, unitriangular=unitriangular)
    return result, op.Expand(A, op.Concat(Batch(A, self).shape, [1, 1], axis=0))


def _solve_with_cholesky(factor: Value, sides: Value, upper: bool) -> Value:
    other = stacks.transposed(factor)
    halfway = substitution.solve(other if upper else factor, sides, upper=False)
    return substitution.solve(factor if upper else other, halfway, upper=True)


@register(["aten::cholesky_solve", "aten::_cholesky_solve_helper"])
def cholesky_solve(self: Matrix, factor: Matrix, upper: bool = False) -> Value:
    """Substitute forwards and then backwards."""
    return solved(functools.partial(_solve_with_cholesky, upper=upper), factor, self)


@register("aten::cholesky_inverse")
def cholesky_inverse(self: Matrix, upper: bool = False) -> Value:
    """Invert the factor and multiply it by its transpose, which keeps the result symmetric."""
    batch = Batch(self)
    stack = batch.stack(self, fill=1)
    lower = stacks.transposed(stack) if upper else stack
    root = substitution.solve(lower, stacks.identity(stack, *stacks.sizes_of(stack)), upper=False)
    is_regular = op.Equal(elimination.first_zero_pivot(lower), 0)
    result = stacks.stop_unless(is_regular, _REGULAR, stacks.transposed(root) @ root, self)
    return batch.unstack(result, *stacks.sizes_of(self))


@register("aten::linalg_lu_solve")
def lu_solve(
    LU: Matrix, pivots: Pivots, B: Matrix, left: bool = True, adjoint: bool = False
) -> Value:
    """Solve with A = P L U, or with its transpose, whose factors come in the opposite order."""

    def method(packed: Value, sides: Value, pivots: Value) -> Value:
        order = elimination.order_of(op.Squeeze(pivots, [1]), stacks.sizes_of(packed)[0])
        if left != adjoint:
            sides = substitution.solve(packed, stacks.rows_at(sides, order), upper=False, unit=True)
            return substitution.solve(packed, sides, upper=True)
        packed = stacks.transposed(packed)
        sides = substitution.solve(packed, sides, upper=False)
        sides = substitution.solve(packed, sides, upper=True, unit=True)
        return stacks.rows_at(sides, elimination.inverse_of(order))

    return solved(method, LU, B, op.Unsqueeze(op.Cast(pivots, to=INT64), [-2]), left=left)


@register("aten::linalg_ldl_solve")
def ldl_solve(LD: Matrix, pivots: Pivots, B: Matrix, hermitian: bool = False) -> Value:
    """A real matrix is Hermitian if it is symmetric, so that flag changes nothing."""

    def method(packed: Value, sides: Value, pivots: Value) -> Value:
        return bunch_kaufman.solve(packed, op.Squeeze(pivots, [1]), sides)

    return solved(method, LD, B, op.Unsqueeze(op.Cast(pivots, to=INT64), [-2]))
