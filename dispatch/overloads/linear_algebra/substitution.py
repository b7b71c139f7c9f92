"""Solves triangular systems by substitution, one unknown a step."""

from dispatch.overloads.linear_algebra import stacks
from dispatch.overloads.vocabulary import Value, op


def solve(triangle: Value, sides: Value, *, upper: bool, unit: bool = False) -> Value:
    """Solve `triangle @ x = sides`. Nothing outside the triangle is read, nor a `unit` diagonal."""
    size, _ = stacks.sizes_of(triangle)
    # Each step reads one column, so those are made contiguous: [columns, matrices, rows, 1].
    columns = op.Unsqueeze(op.Transpose(triangle, perm=[2, 0, 1]), [3])

    def step(index: Value, remaining: Value) -> list[Value]:
        if upper:
            index = (size - 1) - index
        column = op.Gather(columns, op.Squeeze(index))
        following = index + 1
        if upper:
            unknown = op.Slice(remaining, index, following, [1])
            remaining = op.Slice(remaining, [0], index, [1])
            coefficients = op.Slice(column, [0], index, [1])
        else:
            unknown, remaining = stacks.first_and_rest(remaining, axis=1)
            coefficients = op.Slice(column, following, [stacks.END], [1])
        if not unit:
            unknown = unknown / op.Slice(column, index, following, [1])
        return [remaining - coefficients * unknown, unknown]

    _, unknowns = stacks.repeat(size, step, sides)
    if upper:
        unknowns = op.Gather(unknowns, (size - 1) - stacks.indices(size))
    return stacks.collected_rows(unknowns)
