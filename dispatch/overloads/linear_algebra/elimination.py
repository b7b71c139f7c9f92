"""Gaussian elimination with partial pivoting, and Cholesky's form of it, one column a step.

The loops carry only the block that is still to be eliminated, which shrinks. That takes a third of
the work of masking the whole matrix, and no infinity can reach a finished row.
"""

from typing import NamedTuple

from dispatch.overloads.linear_algebra import stacks
from dispatch.overloads.vocabulary import Value, op


class Echelon(NamedTuple):
    """What elimination leaves.

    Attributes:
        upper: The factor U, with one row for each step.
        swaps: For each step, how far below the diagonal it found its pivot: [matrices, steps].
    """

    upper: Value
    swaps: Value


class _Step(NamedTuple):
    pivot_row: Value
    swap: Value
    other_rows: Value
    multipliers: Value
    remaining: Value


def _eliminate_column(block: Value, positions: Value) -> _Step:
    """Take one step. `positions` counts at least as far as the block has rows."""
    swap = op.ArgMax(op.Abs(op.Gather(block, 0, axis=2)), axis=1)
    below = op.Slice(positions, [1], op.Shape(block, start=1, end=2))
    # The first row takes the pivot's place, as in LAPACK, so that later ties fall the same way.
    other_rows = op.Where(op.Equal(below, swap), 0, below)
    pivot_row = stacks.rows_at(block, swap)
    pivot, right = stacks.first_and_rest(pivot_row, axis=2)
    column, rest = stacks.first_and_rest(stacks.rows_at(block, other_rows), axis=2)
    multipliers = column / stacks.one_for_zero(pivot)
    return _Step(pivot_row, swap, other_rows, multipliers, rest - multipliers * right)


def _has_one_row(stack: Value) -> bool:
    """Such a matrix is its own factor U, and needs no loop."""
    return stack.shape is not None and stack.shape[1] == 1


def _first_places(stack: Value) -> Value:
    return op.Expand(0, op.Shape(stack, end=2))


def echelon(stack: Value) -> Echelon:
    """Eliminate without keeping L. Right-hand sides may ride along as further columns."""
    if _has_one_row(stack):
        return Echelon(stack, _first_places(stack))
    rows, columns = stacks.sizes_of(stack)
    positions = stacks.indices(rows)

    def step(index: Value, block: Value) -> list[Value]:
        done = _eliminate_column(block, positions)
        return [done.remaining, stacks.indented(done.pivot_row, index), done.swap]

    _, upper, swaps = stacks.repeat(op.Min(rows, columns), step, stack)
    return Echelon(stacks.collected_rows(upper), op.Transpose(op.Squeeze(swaps, [2]), perm=[1, 0]))


def factor(stack: Value) -> tuple[Value, Echelon, Value]:
    """Return L without its diagonal of ones, U, and the order of rows that equals L @ U."""
    if _has_one_row(stack):
        places = _first_places(stack)
        return op.CastLike(op.Unsqueeze(places, [2]), stack), echelon(stack), places
    rows, columns = stacks.sizes_of(stack)
    positions = stacks.indices(rows)
    zeros = op.CastLike(op.ConstantOfShape(op.Shape(stack, end=2)), stack)

    def step(index: Value, block: Value, origins: Value, order: Value) -> list[Value]:
        done = _eliminate_column(block, positions)
        chosen = op.GatherElements(origins, done.swap, axis=1)
        origins = op.GatherElements(origins, done.other_rows, axis=1)
        order = op.Concat(op.Slice(order, [0], index, [1]), chosen, origins, axis=1)
        # Later steps move these rows again, so the multipliers are filed by where each came from.
        column = op.ScatterElements(zeros, origins, op.Squeeze(done.multipliers, [2]), axis=1)
        row = stacks.indented(done.pivot_row, index)
        return [done.remaining, origins, order, column, row, done.swap]

    start = stacks.for_each(stack, positions, rank=1)
    _, _, order, lower, upper, swaps = stacks.repeat(
        op.Min(rows, columns), step, stack, start, start
    )
    swaps = op.Transpose(op.Squeeze(swaps, [2]), perm=[1, 0])
    lower = stacks.rows_at(op.Transpose(lower, perm=[1, 2, 0]), order)
    return lower, Echelon(stacks.collected_rows(upper), swaps), order


def first_zero_pivot(upper: Value) -> Value:
    """Return LAPACK's `info` for a factor U."""
    return stacks.first_failure(op.Equal(stacks.diagonal(upper), 0))


def exchanged(positions: Value, first: Value, second: Value) -> Value:
    """Return the order in which two positions, of shape [matrices, 1], have changed places."""
    order = op.Where(op.Equal(positions, second), first, positions)
    return op.Where(op.Equal(positions, first), second, order)


def order_of(pivots: Value, rows: Value) -> Value:
    """Play back LAPACK's swaps, which count from 1, into an order of rows: [matrices, rows]."""
    positions = stacks.indices(rows)
    targets = pivots - 1

    def step(index: Value, order: Value) -> list[Value]:
        target = op.Gather(targets, index, axis=1)
        return [op.GatherElements(order, exchanged(positions, index, target), axis=1)]

    start = stacks.for_each(pivots, positions, rank=1)
    return stacks.repeat(op.Shape(pivots, start=1), step, start)[0]


def inverse_of(order: Value) -> Value:
    """Return the order that undoes another."""
    positions = stacks.for_each(order, stacks.indices(op.Shape(order, start=1)), rank=1)
    return op.ScatterElements(order, order, positions, axis=1)


def cholesky(stack: Value) -> Value:
    """Return the upper factor of the symmetric matrices whose upper triangles are given.

    The first pivot that is not positive leaves zero or NaN on the diagonal.
    """

    def step(index: Value, block: Value) -> list[Value]:
        top, below = stacks.first_and_rest(block, axis=1)
        pivot, right = stacks.first_and_rest(top, axis=2)
        root = op.Sqrt(pivot)
        right = right / root
        _, rest = stacks.first_and_rest(below, axis=2)
        row = stacks.indented(op.Concat(root, right, axis=2), index)
        return [rest - stacks.transposed(right) * right, row]

    return stacks.collected_rows(stacks.repeat(stacks.sizes_of(stack)[0], step, stack)[1])
