"""Reductions of int64 through operators that keep every digit, and wrap on overflow."""

import math
from collections.abc import Sequence
from typing import Any

import onnx_ir as ir

from dispatch.graph.typed_nodes import TypedNode
from dispatch.graph.values import array_of, op
from dispatch.legalising.pattern import pattern
from dispatch.legalising.patterns.vocabulary import size_of

_WORTH_A_BRANCH = 2**14


def _reduced_axes(x: Any, given: Any, noop_with_empty_axes: int) -> list[int]:
    """Read the axes, which older opsets give as an attribute and newer ones as an input."""
    if x.dtype is not ir.DataType.INT64 or x.shape is None:
        raise NotImplementedError("it is for int64 of a known rank")
    if isinstance(given, ir.Value):
        if (array := array_of(given)) is None:
            raise NotImplementedError("the axes are not constant")
        given = array.reshape(-1).tolist()
    rank = len(x.shape)
    if not given:
        return [] if noop_with_empty_axes else list(range(rank))
    return sorted({axis % rank for axis in given})


@pattern("ReduceSum")
def sum_by_product(
    x: Any,
    axes_input: Any = None,
    *,
    axes: Sequence[int] = (),
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Any:
    """Multiply by a vector of ones, once for each axis."""
    reduced = _reduced_axes(x, axes if axes_input is None else axes_input, noop_with_empty_axes)
    rank = len(x.shape)
    for axis in reversed(reduced):
        ones = op.Expand(1, size_of(x, axis))
        if axis == rank - 2:
            x = op.MatMul(ones, x)
        elif axis == rank - 1:
            x = op.MatMul(x, ones)
        else:
            x = op.MatMul(op.Transpose(x, perm=[*range(axis), *range(axis + 1, rank), axis]), ones)
        rank -= 1
    return op.Unsqueeze(x, reduced) if keepdims and reduced else x


def _halved(x: Any, axis: int, half: Any, length: Any, is_even: bool) -> Any:
    """Multiply the two halves of an axis. The middle element of an odd length is kept as it is."""
    rest = length - half
    product = op.Slice(x, [0], half, [axis]) * op.Slice(x, rest, length, [axis])
    return product if is_even else op.Concat(product, op.Slice(x, half, rest, [axis]), axis=axis)


def _product_along(x: Any, axis: int) -> Any:
    known, shape = x.shape[axis], [*x.shape[:axis], 1, *x.shape[axis + 1 :]]
    if type(known) is int and known > 0:
        while known > 1:
            half, length = (op.Constant(value_ints=[size]) for size in (known // 2, known))
            x, known = _halved(x, axis, half, length, known % 2 == 0), known - known // 2
    else:

        def step(_: Any, __: Any, factors: Any) -> list[Any]:
            length = op.Gather(op.Shape(factors), [axis])
            halved = _halved(factors, axis, op.Div(length, 2), length, is_even=False)
            return [op.Squeeze(length, [0]) > 2, halved]

        # The product of nothing is 1.
        pads = [0] * (2 * len(shape))
        pads[axis] = 1
        (x,) = op.Loop(None, True, op.Pad(x, pads, 1), body=step)
    x.shape = ir.Shape(shape)
    return x


@pattern("ReduceProd")
def product_in_float64_if_small(
    x: Any, axes_input: Any = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
) -> Any:
    """No factor but 0 shrinks a product, so one that float64 holds was exact all the way."""
    reduced = _reduced_axes(x, axes_input, noop_with_empty_axes)
    if not reduced or not x.shape.is_static() or math.prod(x.shape) < _WORTH_A_BRANCH:
        raise NotImplementedError("it is for tensors that are known to be large")
    estimate = op.ReduceProd(op.Cast(x, to=ir.DataType.DOUBLE), reduced, keepdims=keepdims)
    return op.If(
        op.ReduceSum(op.Abs(estimate), keepdims=0) < 2.0**53,
        then_branch=lambda: [op.CastLike(estimate, x)],
        else_branch=lambda: [product_by_halving(x, axes=reduced, keepdims=keepdims)],
    )


@pattern("ReduceProd")
def product_by_halving(
    x: Any,
    axes_input: Any = None,
    *,
    axes: Sequence[int] = (),
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Any:
    """Halve each axis again and again, which multiplies each element only once."""
    reduced = _reduced_axes(x, axes if axes_input is None else axes_input, noop_with_empty_axes)
    for axis in reduced:
        x = _product_along(x, axis)
    return op.Squeeze(x, reduced) if reduced and not keepdims else x


@pattern(["ReduceMax", "ReduceMin"])
def extreme_by_halves(x: Any, axes: Any = None, *, keepdims: int, node: TypedNode) -> Any:
    """The upper 32 bits decide, and the lower ones among the elements that tie on those."""
    if x.shape is None and axes is None and not keepdims:
        x = op.Reshape(x, [-1])
    reduced = _reduced_axes(x, axes, 0)
    if not reduced:
        return x
    is_max = node.op_type == "ReduceMax"
    reduce, loser = (op.ReduceMax, -(2**31)) if is_max else (op.ReduceMin, 2**31 - 1)
    remainder = op.Mod(x, 2**32)
    upper = op.Cast(op.Div(x - remainder, 2**32), to=ir.DataType.INT32)
    lower = op.Cast(remainder - 2**31, to=ir.DataType.INT32)
    best = reduce(upper, reduced)
    rest = reduce(op.Where(op.Equal(upper, best), lower, loser), reduced)
    result = op.CastLike(best, x) * 2**32 + (op.CastLike(rest, x) + 2**31)
    return result if keepdims else op.Squeeze(result, reduced)
