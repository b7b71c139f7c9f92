"""Patterns for comparisons, and for the operators on booleans and on bits."""

import math
from typing import Any

import numpy as np

from dispatch.graph.typed_nodes import TypedNode
from dispatch.graph.values import op
from dispatch.legalising.pattern import pattern
from dispatch.legalising.patterns.vocabulary import BOOL, INT32, INT64, is_float, known


@pattern("GreaterOrEqual")
def greater_or_equal(left: Any, right: Any) -> Any:
    """Opset 12 brought the operator. `not less` would be true of NaN."""
    return (left > right) | op.Equal(left, right) if is_float(left) else op.Not(left < right)


@pattern("LessOrEqual")
def less_or_equal(left: Any, right: Any) -> Any:
    """Opset 12 brought the operator. `not greater` would be true of NaN."""
    return (left < right) | op.Equal(left, right) if is_float(left) else op.Not(left > right)


@pattern(["Greater", "Less"])
def mirrored_comparison(left: Any, right: Any, *, node: TypedNode) -> Any:
    """Each is the other with its operands exchanged."""
    return (op.Less if node.op_type == "Greater" else op.Greater)(right, left)


@pattern("Equal")
def equality_by_order(left: Any, right: Any) -> Any:
    """Both comparisons are false of NaN."""
    if left.dtype is BOOL:
        return op.Not(op.Xor(left, right))
    return (left <= right) & (left >= right)


@pattern("IsNaN")
def nan_by_inequality(x: Any) -> Any:
    """Only NaN differs from itself."""
    return op.Not(op.Equal(x, x))


@pattern("IsInf")
def infinity_by_equality(x: Any, *, detect_negative: int, detect_positive: int) -> Any:
    """Opset 20 brought half floats."""
    if detect_negative and detect_positive:
        return op.Equal(op.Abs(x), math.inf)
    wanted = math.inf if detect_positive else -math.inf if detect_negative else math.nan
    return op.Equal(x, wanted)


@pattern("Not")
def negation_by_equality(x: Any) -> Any:
    """Runtimes that lack logic seldom compare booleans either."""
    return op.Equal(op.Cast(x, to=INT32), 0)


@pattern(["And", "Or", "Xor"])
def logic_by_counting(left: Any, right: Any, *, node: TypedNode) -> Any:
    """Each of them depends only on how many operands are true."""
    count = op.Cast(left, to=INT32) + op.Cast(right, to=INT32)
    return count > 0 if node.op_type == "Or" else op.Equal(count, 1 + (node.op_type == "And"))


@pattern("Where")
def choice_by_product(condition: Any, chosen: Any, other: Any) -> Any:
    """For floats, a product would let through a NaN that is not chosen."""
    if chosen.dtype is BOOL:
        return (condition & chosen) | (op.Not(condition) & other)
    if not chosen.dtype.is_integer():
        raise NotImplementedError("it is exact only for integers")
    weight = op.CastLike(condition, chosen)
    return chosen * weight + other * (1 - weight)


@pattern("Where")
def choice_by_index(condition: Any, chosen: Any, other: Any) -> Any:
    """Moving elements keeps every NaN and every zero's sign."""
    shape = op.Shape(op.Expand(op.Expand(condition, op.Shape(chosen)), op.Shape(other)))
    index, *both = (
        op.Unsqueeze(op.Expand(item, shape), [0])
        for item in (op.Cast(condition, to=INT64), other, chosen)
    )
    return op.Squeeze(op.GatherElements(op.Concat(*both, axis=0), index, axis=0), [0])


@pattern("BitwiseNot")
def complement_by_difference(x: Any) -> Any:
    """Opset 18 brought the operator. -1 has every bit set, in an unsigned type too."""
    return -1 - x


@pattern("BitwiseAnd")
def low_bits_by_remainder(left: Any, right: Any) -> Any:
    """A mask of the lowest bits is the common case, and needs no bit of its own."""
    mask = known(right)
    if mask is None or mask.ndim or not 0 <= mask < np.iinfo(mask.dtype).max or mask & (mask + 1):
        raise NotImplementedError("the mask is not that of the lowest bits")
    return op.Mod(left, mask.item() + 1)


@pattern(["BitwiseAnd", "BitwiseOr", "BitwiseXor"])
def logic_bit_by_bit(left: Any, right: Any, *, node: TypedNode) -> Any:
    """Opset 18 brought the operators. All follow from the bits that both operands have."""
    dtype = left.dtype
    left, right = op.Cast(left, to=INT64), op.Cast(right, to=INT64)
    # The sign is taken off first, since a division rounds a negative number the other way.
    lowest = -(2 ** (min(dtype.bitwidth + (not dtype.is_signed()), 64) - 1))
    signs = [op.Cast(item < 0, to=INT64) for item in (left, right)]
    weights = 2 ** np.arange(lowest.bit_length() - 1, dtype=np.int64)
    bits = [
        op.Mod(op.Unsqueeze(item - sign * lowest, [-1]) / weights, 2)
        for item, sign in zip((left, right), signs, strict=True)
    ]
    # ReduceSum may add in float64, where CumSum keeps to integers.
    sums = op.CumSum(bits[0] * bits[1] * weights, -1)
    result = common = op.Gather(sums, len(weights) - 1, axis=-1) + signs[0] * signs[1] * lowest
    if node.op_type != "BitwiseAnd":
        result = (left - common) + (right if node.op_type == "BitwiseOr" else right - common)
    return op.Cast(result, to=dtype)
