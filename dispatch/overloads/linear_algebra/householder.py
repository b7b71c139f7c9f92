"""QR factorisation by Householder reflections, with LAPACK's choice of signs."""

from typing import NamedTuple

from dispatch.overloads.linear_algebra import stacks
from dispatch.overloads.vocabulary import Value, op


class Reflections(NamedTuple):
    """An orthogonal matrix Q, as the product of the reflections `I - weight * vector.T @ vector`.

    Attributes:
        vectors: A stack with one row for each reflection.
        weights: LAPACK's `tau`: [matrices, reflections].
    """

    vectors: Value
    weights: Value

    def times(self, stack: Value, transpose: bool = False) -> Value:
        """Multiply a stack by Q, or by its transpose, from the left."""
        count = op.Shape(self.weights, start=1)
        weighted = self.vectors * op.Unsqueeze(self.weights, [2])

        def step(index: Value, product: Value) -> list[Value]:
            if not transpose:
                index = (count - 1) - index
            shadow = op.Gather(self.vectors, index, axis=1) @ product
            return [product - stacks.transposed(op.Gather(weighted, index, axis=1)) * shadow]

        return stacks.repeat(count, step, stack)[0]

    def first_columns(self, count: Value) -> Value:
        """Return so many columns of Q."""
        _, rows = stacks.sizes_of(self.vectors)
        return self.times(stacks.identity(self.vectors, rows, count))


def factor(stack: Value) -> tuple[Reflections, Value]:
    """Return Q, and the min(rows, columns) rows of R that are not zero."""

    def step(index: Value, block: Value) -> list[Value]:
        column, rest = stacks.first_and_rest(block, axis=2)
        vector, weight, corner = _reflection(stacks.transposed(column))
        # A last column of zeros keeps the product from being empty in the last step.
        rest = op.Pad(rest, [0, 0, 0, 0, 0, 1])
        rest = rest - stacks.transposed(vector * weight) * (vector @ rest)
        top, remaining = stacks.first_and_rest(op.Slice(rest, [0], [-1], [2]), axis=1)
        row = op.Concat(corner, top, axis=2)
        return [remaining, stacks.indented(vector, index), weight, stacks.indented(row, index)]

    _, *collected = stacks.repeat(op.Min(*stacks.sizes_of(stack)), step, stack)
    vectors, weights, upper = map(stacks.collected_rows, collected)
    return Reflections(vectors, op.Squeeze(weights, [2])), upper


def _reflection(row: Value) -> tuple[Value, Value, Value]:
    """Return the vector and weight that reflect a row onto the first axis, and where it lands."""
    # Scaling keeps the squares in range, and the reflection orthogonal among subnormal numbers.
    scale = stacks.one_for_zero(op.ReduceMax(op.Abs(row), [2]))
    scaled = row / scale
    head, tail = stacks.first_and_rest(scaled, axis=2)
    length = op.Sqrt(op.ReduceSum(scaled * scaled, [2]))
    # The side opposite the head avoids cancellation. The reciprocal shows the sign of a zero.
    landing = op.Where(op.Reciprocal(head) < 0, length, -length)
    gap = stacks.one_for_zero(head - landing)
    # LAPACK does not reflect a row that lies on the axis already.
    spread = op.ReduceSum(op.Abs(op.Pad(tail, [0, 0, 1, 0, 0, 0])), [2])
    is_on_axis = op.Equal(spread, 0)
    vector = op.Pad(tail / gap, [0, 0, 1, 0, 0, 0], 1)
    weight = op.Where(is_on_axis, 0, -gap / landing)
    return vector, weight, op.Where(is_on_axis, head, landing) * scale


def packed(reflections: Reflections, upper: Value) -> Value:
    """Store the vectors below R's diagonal, as LAPACK does."""
    _, rows = stacks.sizes_of(reflections.vectors)
    _, columns = stacks.sizes_of(upper)
    lower = op.Trilu(stacks.transposed(reflections.vectors), -1, upper=0)
    return stacks.enlarged(lower, rows, columns) + stacks.enlarged(upper, rows, columns)


def unpacked(stack: Value, weights: Value) -> Reflections:
    """Read the reflections that `packed` stored. `weights` is a stack of single rows."""
    rows, _ = stacks.sizes_of(stack)
    _, count = stacks.sizes_of(weights)
    vectors = op.Trilu(stacks.transposed(op.Slice(stack, [0], count, [2])), 1)
    return Reflections(vectors + stacks.identity(stack, count, rows), op.Squeeze(weights, [1]))
