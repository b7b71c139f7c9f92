"""The LDL factorisation of symmetric matrices, with Bunch and Kaufman's pivots of one or two rows.

The format is LAPACK's: D's blocks lie on the diagonal and L below them, a pivot names from 1 the
row that was swapped in, and both pivots of a block of two rows are negative. Every step yields one
column of every matrix, so a matrix that took a block of two rests during the next step.
"""

import math

from dispatch.overloads.linear_algebra import elimination, stacks
from dispatch.overloads.vocabulary import INT64, Value, op

# The threshold at which the elements grow least.
_THRESHOLD = (1 + math.sqrt(17)) / 8


def _element(row: Value, position: int) -> Value:
    return op.Gather(row, [position], axis=1)


def _choose_pivot(block: Value, positions: Value, is_resting: Value) -> tuple[Value, Value]:
    """Return the row to swap in and whether it makes a block of two, each as [matrices, 1]."""
    first = op.Abs(op.Gather(block, 0, axis=1))
    couplings = op.Where(positions > 0, first, 0)
    rival = op.ArgMax(couplings, axis=1)
    coupling = op.GatherElements(couplings, rival, axis=1)
    row = op.Abs(op.Squeeze(stacks.rows_at(block, rival), [1]))
    largest = op.ReduceMax(op.Where(op.Equal(positions, rival), 0, row), [1])
    is_small = _element(first, 0) < _THRESHOLD * coupling * (coupling / largest)
    swaps = is_small & op.Not(is_resting)
    is_double = swaps & (op.GatherElements(row, rival, axis=1) < _THRESHOLD * largest)
    return op.Where(swaps, rival, 0), is_double


def _multipliers(first: Value, second: Value, is_double: Value) -> tuple[Value, Value]:
    """Divide the first two rows by the pivot. For a pivot of one row, the second result is 0."""
    coupling = _element(first, 1)
    top, bottom = _element(first, 0) / coupling, _element(second, 1) / coupling
    scale = 1 / (top * bottom - 1) / coupling
    single = first / stacks.one_for_zero(_element(first, 0))
    return (
        op.Where(is_double, scale * (bottom * first - second), single),
        op.Where(is_double, scale * (top * second - first), 0),
    )


def factor(stack: Value) -> tuple[Value, Value]:
    """Return the packed factors and the pivots. The lower triangle is read."""
    size, _ = stacks.sizes_of(stack)

    def step(index: Value, lower: Value, owed_pivot: Value) -> list[Value]:
        block = op.Trilu(lower, upper=0) + stacks.transposed(op.Trilu(lower, -1, upper=0))
        positions = stacks.indices(stacks.sizes_of(block)[0])
        is_resting = owed_pivot < 0
        rival, is_double = _choose_pivot(block, positions, is_resting)
        last = op.Cast(is_double, to=INT64)
        order = elimination.exchanged(positions, last, rival)
        block = stacks.columns_at(stacks.rows_at(block, order), order)

        rows = [op.Gather(block, position, axis=1) for position in (0, 1)]
        is_kept = is_resting | (positions <= last)
        columns = []
        for row, multipliers in zip(rows, _multipliers(rows[0], rows[1], is_double), strict=True):
            columns.append(op.Where(is_kept, row, multipliers))
            multipliers = op.Where(is_kept, 0, multipliers)
            block = block - op.Unsqueeze(row, [2]) * op.Unsqueeze(multipliers, [1])
        holds_second = op.Unsqueeze(is_double & op.Equal(positions, 1), [1])
        block = op.Where(holds_second, op.Unsqueeze(columns[1], [2]), block)

        pivot = op.Where(is_resting, owed_pivot, (index + rival + 1) * (1 - 2 * last))
        column = stacks.indented(op.Unsqueeze(columns[0], [1]), index)
        remaining = op.Slice(block, [1, 1], [stacks.END] * 2, [1, 2])
        return [remaining, pivot * last, column, pivot]

    # With a further row and column of zeros, the last step has a second row too.
    padded = stacks.enlarged(stack, size + 1, size + 1)
    no_pivot = stacks.for_each(stack, op.Constant(value_ints=[0]), rank=1)
    _, _, columns, pivots = stacks.repeat(size, step, padded, no_pivot)
    packed = stacks.transposed(op.Slice(stacks.collected_rows(columns), [0], size, [2]))
    return packed, op.Transpose(op.Squeeze(pivots, [2]), perm=[1, 0])


def solve(packed: Value, pivots: Value, sides: Value) -> Value:
    """Undo L with its swaps, then D, and then the transpose of L."""
    size, _ = stacks.sizes_of(packed)
    positions = stacks.indices(size)
    is_paired = op.Cast(pivots < 0, to=INT64)
    opens = is_paired * (op.CumSum(is_paired, 1) % 2)
    closes = is_paired - opens
    lasts = positions + opens
    rivals = op.Where(closes > 0, lasts, op.Abs(pivots) - 1)
    columns = stacks.transposed(packed)
    multipliers = op.Where(positions > op.Unsqueeze(lasts, [2]), columns, 0)

    def swapped(index: Value, sides: Value) -> Value:
        last, rival = (op.Gather(item, index, axis=1) for item in (lasts, rivals))
        return stacks.rows_at(sides, elimination.exchanged(positions, last, rival))

    def forwards(index: Value, sides: Value) -> list[Value]:
        sides = swapped(index, sides)
        column = stacks.transposed(op.Gather(multipliers, index, axis=1))
        return [sides - column * op.Gather(sides, index, axis=1)]

    def backwards(index: Value, sides: Value) -> list[Value]:
        index = (size - 1) - index
        known = op.Gather(multipliers, index, axis=1) @ sides
        is_current = op.Unsqueeze(op.Equal(positions, index), [1])
        return [swapped(index, op.Where(is_current, sides - known, sides))]

    (sides,) = stacks.repeat(size, forwards, sides)
    sides = _divide_by_blocks(packed, lasts - closes, sides)
    return stacks.repeat(size, backwards, sides)[0]


def _divide_by_blocks(packed: Value, partners: Value, sides: Value) -> Value:
    """Solve with D. `partners` gives the other row of each block of two, or else the row itself."""
    size, _ = stacks.sizes_of(packed)
    positions = stacks.indices(size)
    places = op.Max(positions, partners) * size + op.Min(positions, partners)
    coupling = op.Unsqueeze(op.GatherElements(op.Flatten(packed), places, axis=1), [2])
    own, scaled = op.Unsqueeze(stacks.diagonal(packed), [2]) / coupling, sides / coupling
    other = stacks.rows_at(own, partners)
    paired = (other * scaled - stacks.rows_at(scaled, partners)) / (own * other - 1)
    return op.Where(op.Unsqueeze(op.Equal(positions, partners), [2]), scaled, paired)
