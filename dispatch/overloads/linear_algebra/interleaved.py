"""Solves many small systems, with the matrices along the last axis.

The arithmetic is that of `elimination` and `substitution`. There, each operator's innermost loop
runs along a row, and for a row of a few elements a runtime spends its time starting such loops.
"""

import math

from dispatch.overloads.linear_algebra import stacks
from dispatch.overloads.vocabulary import Value, is_static, op

_MANY_MATRICES = 32
_SHORT_ROW = 8


def suits(matrices: Value) -> bool:
    """Say whether the batch is long or, if its length is not known, the rows are short."""
    *batch, _, size = matrices.shape
    if is_static(*batch):
        return bool(math.prod(batch) >= _MANY_MATRICES)
    return is_static(size) and bool(size <= _SHORT_ROW)


def solve(stack: Value, sides: Value) -> tuple[Value, Value]:
    """Return the stack of solutions, and LAPACK's `info`."""
    size, _ = stacks.sizes_of(stack)
    systems = op.Transpose(op.Concat(stack, sides, axis=2), perm=[1, 2, 0])
    _, upper, pivots = stacks.repeat(size, _eliminate_column, systems)
    upper = op.Squeeze(upper, [1])

    def substitute(step: Value, remaining: Value) -> list[Value]:
        following = size - step
        index = following - 1
        column = op.Slice(upper, index, following, [1])
        unknown = op.Slice(remaining, index, following) / op.Slice(column, index, following)
        return [op.Slice(remaining, [0], index) - op.Slice(column, [0], index) * unknown, unknown]

    _, unknowns = stacks.repeat(size, substitute, op.Slice(upper, size, [stacks.END], [1]))
    unknowns = op.Gather(op.Squeeze(unknowns, [1]), (size - 1) - stacks.indices(size))
    is_zero = op.Transpose(op.Equal(op.Squeeze(pivots, [1, 2]), 0), perm=[1, 0])
    return op.Transpose(unknowns, perm=[2, 0, 1]), stacks.first_failure(is_zero)


def _eliminate_column(index: Value, block: Value) -> list[Value]:
    """Return the block that remains, the finished row and its pivot."""
    swap = op.ArgMax(op.Abs(op.Slice(block, [0], [1], [1])), axis=0)
    positions = op.Unsqueeze(stacks.indices(op.Shape(block, end=1)), [1, 2])
    # The first row and the pivot's change places.
    others = op.Slice(positions, [1], [stacks.END])
    order = op.Concat(swap, op.Where(op.Equal(others, swap), 0, others), axis=0)
    swapped = op.GatherElements(block, op.Expand(order, op.Shape(block)), axis=0)
    pivot_row, below = stacks.first_and_rest(swapped, axis=0)
    pivot, right = stacks.first_and_rest(pivot_row, axis=1)
    column, rest = stacks.first_and_rest(below, axis=1)
    row = op.Pad(pivot_row, op.Concat([0], index, [0, 0, 0, 0], axis=0))
    return [rest - column / stacks.one_for_zero(pivot) * right, row, pivot]
