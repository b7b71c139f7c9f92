"""Distances between rows, in blocks: all the differences at once can take gigabytes."""

import math
from collections.abc import Callable

import onnx_ir as ir

from dispatch.graph.assumptions import is_finite
from dispatch.overloads.registering import register
from dispatch.overloads.types import Float
from dispatch.overloads.vocabulary import (
    DOUBLE,
    INT64,
    Value,
    count_of,
    in_full_precision,
    op,
    size_of,
)

# A block has about this many differences, so that it stays in the processor's cache.
_BLOCK = 2**16
# Finding a pair's two rows takes about as much room as this many differences.
_COST_OF_A_PAIR = 8


def _norm(differences: Value, p: float) -> Value:
    def total(terms: Value) -> Value:
        return op.ReduceSum(terms, [-1], keepdims=0)

    if p == 2:
        return op.Sqrt(total(differences * differences))
    lengths = op.Abs(differences)
    if p == 0:
        return total(op.Min(op.Ceil(lengths), 1))
    if p == 1:
        return total(lengths)
    if p < math.inf:
        return total(lengths**p) ** (1 / p)
    longest = op.Max(op.ReduceMax(lengths, [-1], keepdims=0), 0)
    return longest if is_finite() else op.Where(op.IsNaN(total(lengths)), math.nan, longest)


def _in_blocks(count: Value, cost: Value, rank: int, compute: Callable[[Value], Value]) -> Value:
    """Apply `compute` to the numbers below `count`, and join its results along the first axis.

    Args:
        cost: How many differences one number stands for.
        rank: That of the results.
    """
    count = op.Squeeze(count)
    most = op.Max(op.Div(_BLOCK, op.Max(op.Squeeze(cost), 1)), 1)
    blocks = op.Max(op.Div(count + most - 1, most), 1)
    length = op.Div(count + blocks - 1, blocks)
    offsets = op.Range(0, length, 1)

    def body(block: Value, condition: Value) -> list[Value]:
        # All blocks must have one shape, so the last repeats its last number.
        return [condition, compute(op.Min(offsets + block * length, count - 1))]

    (stacked,) = op.Loop(blocks, True, body=body)
    stacked.shape = ir.Shape([None] * (rank + 1))
    shape = op.Concat(op.Unsqueeze(blocks * length, [0]), op.Shape(stacked, start=2), axis=0)
    return op.Slice(op.Reshape(stacked, shape, allowzero=True), [0], op.Unsqueeze(count, [0]))


def _is_one_block(*tensors: Value) -> bool:
    sizes = [size for tensor in tensors for size in tensor.shape]
    return all(type(size) is int for size in sizes) and (
        math.prod(sizes) <= _BLOCK * tensors[0].shape[-1]
    )


@register("aten::_cdist_forward")
@in_full_precision
def distances(x1: Float, x2: Float, p: float, compute_mode: int | None) -> Value:
    """torchlib has no function, and torch no decomposition."""
    if _is_one_block(x1, x2):
        return _norm(op.Unsqueeze(x1, [-2]) - op.Unsqueeze(x2, [-3]), p)
    rank = max(len(x1.shape), len(x2.shape))
    if len(x1.shape) < rank:
        x1 = op.Unsqueeze(x1, list(range(rank - len(x1.shape))))
    batch = list(range(rank - 2))
    rows = op.Unsqueeze(op.Transpose(x1, perm=[rank - 2, *batch, rank - 1]), [-2])
    batch_size = op.Max(count_of(x1, batch), count_of(x2, range(len(x2.shape) - 2)))
    result = _in_blocks(
        size_of(x1, -2),
        batch_size * count_of(x2, [-2, -1]),
        rank,
        lambda numbers: _norm(op.Gather(rows, numbers) - x2, p),
    )
    return op.Transpose(result, perm=[*range(1, rank - 1), 0, rank - 1])


@register("aten::_pdist_forward")
@in_full_precision
def pair_distances(self: Float, p: float) -> Value:
    """torchlib has no function, and torch no decomposition."""
    size = op.Squeeze(size_of(self, 0))
    count = op.Div(size * (size - 1), 2)

    def compute(numbers: Value) -> Value:
        # Counted from the end, the rows have 1, 2, 3... pairs, and start at triangular numbers.
        left = count - 1 - numbers
        row = op.Cast((op.Sqrt(op.Cast(left, to=DOUBLE) * 8 + 1) - 1) * 0.5, to=INT64)
        column = left - op.Div(row * (row + 1), 2)
        return _norm(op.Gather(self, size - 2 - row) - op.Gather(self, size - 1 - column), p)

    return _in_blocks(count, size_of(self, 1) + _COST_OF_A_PAIR, 1, compute)
