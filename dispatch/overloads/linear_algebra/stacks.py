"""Stacks of matrices, the one form that the methods work on, and what they are written with.

A stack has the shape [matrices, rows, columns], and no empty axis. A size is an int64 tensor of
one element, so that the same graph serves every size.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import numpy as np
import torch

from dispatch.overloads.branching import provided_that
from dispatch.overloads.vocabulary import INT32, INT64, Value, is_static, op

# Half floats reach these overloads as float32.
Matrix = Annotated[Any, frozenset({torch.float32, torch.float64})]
Pivots = Annotated[Any, frozenset({torch.int32, torch.int64})]

END = 2**63 - 1


class Batch:
    """The broadcast batch dimensions of some operands: it makes stacks, and undoes that.

    An axis that may be empty is padded to one element, and the results are cut back. So no method
    meets a loop without steps or a maximum of nothing, on which runtimes disagree.
    """

    def __init__(self, *operands: Value) -> None:
        leading = {tuple(item.shape[:-2]) for item in operands}
        self.broadcasts = len(leading) > 1 or not all(is_same(dims, dims) for dims in leading)
        self.rank = max(map(len, leading))
        self.may_be_empty = any(not is_static(*item.shape) or 0 in item.shape for item in operands)
        shapes = [op.Shape(item, end=-2) for item in operands]
        self.shape = functools.reduce(_broadcast, shapes) if self.broadcasts else shapes[0]

    def stack(self, matrices: Value, fill: int = 0) -> Value:
        """Return an operand as a stack. `fill` stands in for the contents of an empty one."""
        sizes = sizes_of(matrices)
        if self.broadcasts:
            matrices = op.Expand(matrices, self._shape_with(sizes))
        shape = op.Concat(self._count(), *sizes, axis=0)
        stack = op.Reshape(matrices, shape, allowzero=1)
        if not self.may_be_empty:
            return stack
        return op.Pad(stack, op.Concat([0, 0, 0], op.Max(1 - shape, 0), axis=0), fill)

    def unstack(self, stack: Value, *sizes: Value) -> Value:
        """Return a result, whose own dimensions have these sizes, with the batch's dimensions."""
        if self.may_be_empty:
            stack = op.Slice(
                stack, [0] * (1 + len(sizes)), op.Concat(self._count(), *sizes, axis=0)
            )
        return op.Reshape(stack, self._shape_with(sizes), allowzero=1)

    def spread(self, numbers: Value) -> Value:
        """Return one number for each matrix of a stack, from a tensor that broadcasts to them."""
        if numbers.shape == ():
            return numbers
        flat = op.Reshape(op.Expand(numbers, self.shape), [-1])
        return op.Pad(flat, op.Concat([0], op.Max(1 - op.Shape(flat), 0), axis=0))

    def _count(self) -> Value:
        sizes = [op.Gather(self.shape, [axis]) for axis in range(self.rank)]
        return functools.reduce(op.Mul, sizes) if sizes else op.Constant(value_ints=[1])

    def _shape_with(self, sizes: Sequence[Value]) -> Value:
        return op.Concat(self.shape, *sizes, axis=0)


def _broadcast(first: Value, second: Value) -> Value:
    return op.Shape(op.Expand(op.ConstantOfShape(first), second))


def is_same(first: Sequence[Any], second: Sequence[Any]) -> bool:
    """Say whether two traced shapes are known to be equal."""
    names = [[getattr(dim, "value", dim) for dim in shape] for shape in (first, second)]
    return names[0] == names[1] and None not in names[0]


def sizes_of(matrices: Value) -> tuple[Value, Value]:
    """Return the numbers of rows and of columns."""
    return op.Shape(matrices, start=-2, end=-1), op.Shape(matrices, start=-1)


def indices(size: Value) -> Value:
    """Count from 0 to just below a size."""
    return op.Range(0, op.Squeeze(size), 1)


def repeat(count: Value, step: Callable[..., Sequence[Value]], *state: Value) -> Sequence[Value]:
    """Run `step(index, *state)` in a Loop, whose index is a tensor of one element.

    The step returns the next state, and then any values to collect along a new first axis. The
    result is the last state, and then the collected values.
    """

    def body(index: Value, going: Value, *state: Value) -> list[Value]:
        return [going, *step(op.Unsqueeze(index, [0]), *state)]

    results: Sequence[Value] = op.Loop(op.Squeeze(count), True, *state, body=body)
    return results


def collected_rows(collected: Value) -> Value:
    """Make a stack of what a loop collected, one row of shape [matrices, 1, columns] a step."""
    return op.Transpose(op.Squeeze(collected, [2]), perm=[1, 0, 2])


def first_and_rest(stack: Value, axis: int) -> tuple[Value, Value]:
    """Split off the first row (axis 1) or column (axis 2)."""
    return op.Slice(stack, [0], [1], [axis]), op.Slice(stack, [1], [END], [axis])


def indented(row: Value, count: Value) -> Value:
    """Put zeros before a row of shape [matrices, 1, columns]."""
    return op.Pad(row, op.Concat([0, 0], count, [0, 0, 0], axis=0))


def transposed(stack: Value) -> Value:
    """Transpose each matrix."""
    return op.Transpose(stack, perm=[0, 2, 1])


def rows_at(stack: Value, order: Value) -> Value:
    """Pick each matrix's own rows. `order` has the shape [matrices, rows]."""
    return op.GatherND(stack, op.Unsqueeze(order, [2]), batch_dims=1)


def columns_at(stack: Value, order: Value) -> Value:
    """Pick each matrix's own columns."""
    return transposed(rows_at(transposed(stack), order))


def on_diagonal(rows: Value, columns: Value) -> Value:
    """Return a mask of one matrix's diagonal."""
    return op.Equal(op.Unsqueeze(indices(rows), [1]), indices(columns))


def for_each(stack: Value, value: Value, rank: int) -> Value:
    """Repeat a value of this rank for each matrix of a stack."""
    return op.Expand(value, op.Concat(op.Shape(stack, end=1), [1] * rank, axis=0))


def identity(like: Value, rows: Value, columns: Value) -> Value:
    """Return an identity matrix for each matrix of a stack."""
    return for_each(like, op.CastLike(on_diagonal(rows, columns), like), rank=2)


def diagonal(stack: Value) -> Value:
    """Return the diagonals, in the shape [matrices, size]."""
    rows, columns = sizes_of(stack)
    return op.Gather(op.Flatten(stack), indices(op.Min(rows, columns)) * (columns + 1), axis=1)


def one_for_zero(divisor: Value) -> Value:
    """Make a divisor safe where its dividend is zero too."""
    return divisor + op.CastLike(op.Equal(divisor, 0), divisor)


def row_norms(stack: Value) -> Value:
    """Return Euclidean norms of shape [matrices, rows, 1], with no overflow in the squares."""
    largest = one_for_zero(op.ReduceMax(op.Abs(stack), [2]))
    scaled = stack / largest
    return largest * op.Sqrt(op.ReduceSum(scaled * scaled, [2]))


def precision_of(value: Value) -> "np.finfo[Any]":
    """Return the limits of a value's dtype."""
    return np.finfo(value.dtype.numpy())


def first_failure(failed: Value) -> Value:
    """Return LAPACK's `info` for a mask [matrices, steps]: the first step from 1, or else 0."""
    flags = op.Pad(op.Cast(failed, to=INT32), [0, 1, 0, 0])
    return op.Cast(op.ArgMax(flags, axis=1, keepdims=0), to=INT32)


def count_of(mask: Value) -> Value:
    """Count along the second axis of a mask [matrices, size]."""
    return op.Cast(op.ReduceSum(op.Cast(mask, to=INT32), [1], keepdims=0), to=INT64)


def nan_unless(is_valid: Value, result: Value, rank: int = 3) -> Value:
    """Fill the result of each matrix that is not finite with NaN."""
    factor = op.Where(is_valid, op.CastLike(1, result), math.nan)
    return result * op.Reshape(factor, [-1] + [1] * (rank - 1))


def stop_unless(is_valid: Value, condition: str, result: Value, *operands: Value) -> Value:
    """Stop the run where eager raises. The matrix that pads an empty operand does not count."""
    for operand in operands:
        is_valid = op.Or(is_valid, op.Equal(op.Size(operand), 0))
    return provided_that(is_valid, condition, result)


def enlarged(stack: Value, rows: Value, columns: Value) -> Value:
    """Add zeros below and to the right, up to these sizes if they are larger."""
    missing = op.Max(op.Concat(rows, columns, axis=0) - op.Shape(stack, start=1), 0)
    return op.Pad(stack, op.Concat([0, 0, 0, 0], missing, axis=0))


def nothing(like: Value) -> Value:
    """Return the empty tensor that stands for a result that was not asked for."""
    return op.CastLike(op.Constant(value_floats=[]), like)
