"""Eigenvalues and singular values by Jacobi's rotations.

In step k of a sweep, row i is paired with row (k - i) mod n. The pairs of a step are disjoint, so
all of them rotate at once, and the n steps of a sweep meet every pair. Sweeps repeat until every
matrix of the stack has settled.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from dispatch.overloads.linear_algebra import elimination, householder, stacks
from dispatch.overloads.vocabulary import INT32, Value, op

# Convergence is quadratic, and takes about ten sweeps. A matrix that has not settled gives NaN.
_MAX_SWEEPS = 60
# The largest element is scaled to about 2 ** this: sums of squares then neither overflow nor,
# unless they are negligible, underflow.
_EXPONENT = 32


class _Rotation(NamedTuple):
    """For each row, its partner and the tangent of the angle by which they turn."""

    partners: Value
    tangent: Value

    def turn(self, stack: Value) -> Value:
        tangent = op.Unsqueeze(self.tangent, [2])
        secant = op.Sqrt(1 + tangent * tangent)
        sine = tangent / secant
        # A cosine near 1 would round to 1, and lengthen the rows a little in every step.
        one_minus_cosine = sine * tangent / (1 + secant)
        return stack - (one_minus_cosine * stack + sine * op.Gather(stack, self.partners, axis=1))


def _rotation(partners: Value, diagonal: Value, coupling: Value, tolerance: Value) -> _Rotation:
    """Diagonalise each pair's block [[diagonal, coupling], [coupling, partner's diagonal]]."""
    positions = stacks.indices(op.Shape(partners))
    # Both rows of a pair must see the very same number, however it was rounded.
    coupling = op.Gather(coupling, op.Min(positions, partners), axis=1)
    other = op.Gather(diagonal, partners, axis=1)
    half_gap = (other - diagonal) / 2
    order = op.CastLike(partners - positions, diagonal)
    direction = op.Sign(op.Where(op.Equal(half_gap, 0), order, half_gap))
    scale = op.Abs(half_gap) + op.Abs(coupling)
    run, rise = op.Abs(half_gap) / scale, coupling / scale
    tangent = direction * rise / (run + op.Sqrt(run * run + rise * rise))
    matters = op.Abs(coupling) > _negligible(diagonal, other, tolerance)
    return _Rotation(partners, op.Where(matters, tangent, 0))


def _negligible(first: Value, second: Value, tolerance: Value) -> Value:
    """Return the largest coupling of two diagonal elements that counts as zero."""
    # Without a floor, rounding noise in a null space would be chased until it underflows.
    floor = float(stacks.precision_of(first).eps) ** 2 * 2.0**_EXPONENT
    return op.Sqrt(op.Abs(first)) * op.Sqrt(op.Abs(second)) * tolerance + floor


def _has_settled(diagonal: Value, couplings: Value, tolerance: Value) -> Value:
    """Allow twice what a rotation is skipped for, so that rounding cannot keep the loop going."""
    limit = _negligible(op.Unsqueeze(diagonal, [2]), op.Unsqueeze(diagonal, [1]), tolerance)
    return op.Equal(stacks.count_of(op.Flatten(op.Abs(couplings) > 2 * limit)), 0)


def _sweep(
    step: Callable[..., Sequence[Value]], has_settled: Callable[..., Value], *state: Value
) -> Sequence[Value]:
    """Repeat `step(partners, *state)`. Return which matrices have settled, and the last state."""
    size = op.Shape(state[0], start=1, end=2)
    countdown = size - stacks.indices(size)

    def paired(index: Value, *state: Value) -> Sequence[Value]:
        return step((countdown + index) % size, *state)

    def sweep(_index: Value, _going: Value, *state: Value) -> list[Value]:
        after = stacks.repeat(size, paired, *state)
        settled = op.Cast(has_settled(*after), to=INT32)
        return [op.Equal(op.ReduceMin(settled, keepdims=0), 0), *after]

    last = op.Loop(_MAX_SWEEPS, True, *state, body=sweep)
    return [has_settled(*last), *last]


def _normalised(stack: Value) -> tuple[Value, Value, Value]:
    """Return scaled matrices, the powers of two that undo that, and which matrices are finite."""
    is_finite = op.Abs(stack) < math.inf
    stack = op.Where(is_finite, stack, 0)
    largest = op.ReduceMax(op.Flatten(op.Abs(stack)), [1])
    exponent = op.Floor(op.Log(largest) / math.log(2)) - _EXPONENT
    scale = op.Pow(op.CastLike(2, stack), op.Max(exponent, stacks.precision_of(stack).minexp))
    all_finite = op.Equal(stacks.count_of(op.Flatten(op.Not(is_finite))), 0)
    return stack / op.Unsqueeze(scale, [2]), scale, all_finite


def _sorted(values: Value, descending: bool) -> Sequence[Value]:
    result: Sequence[Value] = op.TopK(
        values, op.Shape(values, start=1), axis=1, largest=int(descending)
    )
    return result


def eigen(stack: Value, with_vectors: bool) -> tuple[Value, Value]:
    """Return ascending eigenvalues, and eigenvectors as columns. The lower triangle is read."""
    size, _ = stacks.sizes_of(stack)
    lower, scale, is_finite = _normalised(op.Trilu(stack, upper=0))
    strictly_lower = op.Trilu(lower, -1, upper=0)
    positions = stacks.indices(size)
    tolerance = float(stacks.precision_of(stack).eps) / 4
    zeros = op.CastLike(op.ConstantOfShape([op.Shape(stack, end=1), size, 2]), stack)

    # The diagonal is kept apart, so that its rounding errors never reach the small couplings.
    def step(partners: Value, couplings: Value, diagonal: Value, *vectors: Value) -> list[Value]:
        coupling = op.Gather(op.Flatten(couplings), positions * size + partners, axis=1)
        rotation = _rotation(partners, diagonal, coupling, tolerance)
        couplings = rotation.turn(stacks.transposed(rotation.turn(couplings)))
        block = op.Concat(op.Unsqueeze(positions, [1]), op.Unsqueeze(partners, [1]), axis=1)
        couplings = op.ScatterElements(couplings, stacks.for_each(stack, block, 2), zeros, axis=2)
        return [couplings, diagonal - rotation.tangent * coupling, *map(rotation.turn, vectors)]

    settled, _, diagonal, *vectors = _sweep(
        step,
        lambda couplings, diagonal, *_: _has_settled(diagonal, couplings, tolerance),
        strictly_lower + stacks.transposed(strictly_lower),
        stacks.diagonal(lower),
        *([stacks.identity(stack, size, size)] if with_vectors else []),
    )
    is_valid = is_finite & settled
    values, order = _sorted(diagonal, descending=False)
    values = stacks.nan_unless(is_valid, values * scale, rank=2)
    if not with_vectors:
        return values, None
    return values, stacks.nan_unless(is_valid, stacks.transposed(stacks.rows_at(vectors[0], order)))


def singular(stack: Value, with_vectors: bool, full: bool = False) -> tuple[Value, Value, Value]:
    """Return U, descending singular values, and the transpose of V.

    The rows of R in A = QR are rotated until they are orthogonal. There are only min(rows, columns)
    of them, and with the longest columns first they are graded, which saves sweeps.
    """
    rows, columns = stacks.sizes_of(stack)
    size = op.Min(rows, columns)
    stack, scale, is_finite = _normalised(stack)
    _, by_length = _sorted(op.ReduceSum(stack * stack, [1], keepdims=0), descending=True)
    reflections, upper = householder.factor(stacks.columns_at(stack, by_length))
    settled, turned, *turns = _orthogonalise_rows(
        upper, *([stacks.identity(stack, size, size)] if with_vectors else [])
    )
    is_valid = is_finite & settled
    values, order = _sorted(op.Squeeze(stacks.row_norms(turned), [2]), descending=True)
    values = stacks.nan_unless(is_valid, values * scale, rank=2)
    if not with_vectors:
        return None, values, None

    width = rows if full else size
    left = stacks.enlarged(stacks.transposed(stacks.rows_at(turns[0], order)), rows, width)
    if full:
        left = left + stacks.identity(stack, rows, rows) * op.CastLike(
            stacks.indices(rows) >= size, stack
        )
    right = _directions(stacks.rows_at(turned, order), columns if full else size)
    right = stacks.transposed(stacks.rows_at(right, elimination.inverse_of(by_length)))
    left = reflections.times(left)
    return stacks.nan_unless(is_valid, left), values, stacks.nan_unless(is_valid, right)


def _orthogonalise_rows(stack: Value, *followers: Value) -> Sequence[Value]:
    """Apply Jacobi's method to `stack @ stack.T`, without the loss of forming that product."""
    size, length = stacks.sizes_of(stack)
    # An inner product cannot be told from zero below its own rounding error.
    noise = 1 + op.Sqrt(op.CastLike(length, stack)) / 4
    tolerance = noise * float(stacks.precision_of(stack).eps)
    off_diagonal = 1 - stacks.identity(stack, size, size)

    def squares(rows: Value) -> Value:
        return op.ReduceSum(rows * rows, [2], keepdims=0)

    def step(partners: Value, rows: Value, *followers: Value) -> list[Value]:
        coupling = op.ReduceSum(rows * op.Gather(rows, partners, axis=1), [2], keepdims=0)
        rotation = _rotation(partners, squares(rows), coupling, tolerance)
        return [rotation.turn(item) for item in (rows, *followers)]

    def has_settled(rows: Value, *_: Value) -> Value:
        couplings = (rows @ stacks.transposed(rows)) * off_diagonal
        return _has_settled(squares(rows), couplings, tolerance)

    return _sweep(step, has_settled, stack, *followers)


def _directions(rows: Value, count: Value) -> Value:
    """Return orthonormal columns along orthogonal rows, the longest first, and further ones.

    Dividing by the lengths would fail for rows that are zero or mere noise. QR does not.
    """
    reflections, upper = householder.factor(stacks.transposed(rows))
    signs = 1 - 2 * op.CastLike(stacks.diagonal(upper) < 0, rows)
    further = count - op.Shape(signs, start=1)
    signs = op.Pad(signs, op.Concat([0, 0, 0], further, axis=0), 1)
    return reflections.first_columns(count) * op.Unsqueeze(signs, [1])
