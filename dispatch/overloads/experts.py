"""Grouped matrix products, with which a mixture of experts gives each expert its own tokens."""

from collections.abc import Callable
from typing import Any

import torch

from dispatch import dtypes
from dispatch.overloads.registering import register
from dispatch.overloads.types import Float, Integer
from dispatch.overloads.vocabulary import INT64, Value, op, size_of

# Up to this many groups, each gets a MatMul of its own. A runtime can then prepare each expert's
# weights once, where a Loop has to copy them at every step.
_MOST_UNROLLED = 512


def _has_offsets(offs: Any) -> bool:
    return offs is not None


@register("aten::_grouped_mm", when=_has_offsets)
def grouped_product(
    self: Float,
    mat2: Float,
    offs: Integer | None = None,
    bias: Float | None = None,
    out_dtype: torch.dtype | None = None,
) -> Float:
    """torchlib takes no offsets. Each group multiplies only the rows or columns that it owns."""
    if bias is not None:
        raise NotImplementedError("eager takes no bias")
    product = _grouped(self, mat2, offs)
    return product if out_dtype is None else op.Cast(product, to=dtypes.TO_ONNX[out_dtype])


@register(["transformers::grouped_mm_fallback", "dispatch::grouped_mm"])
def grouped_product_of_any_float(input: Float, weight: Float, offs: Integer) -> Float:
    """These stand for `_grouped_mm` during capture, which takes it only in bfloat16."""
    return _grouped(input, weight, offs)


def _grouped(left: Value, right: Value, offsets: Value) -> Value:
    """The offsets cut each 2-D operand into groups; a 3-D one has a matrix for each group."""
    left_axis, right_axis, result_axis = {
        (2, 3): (0, None, 0),
        (3, 2): (None, 1, 1),
        (2, 2): (1, 0, None),
    }[len(left.shape), len(right.shape)]
    total = size_of(right, 1) if left_axis is None else size_of(left, left_axis)
    bounds = op.Concat([0], op.Min(op.Cast(offsets, to=INT64), total), axis=0)

    def multiply(first: Value, second: Value) -> Value:
        product = op.MatMul(first, second)
        return op.Unsqueeze(product, [0]) if result_axis is None else product

    count = offsets.shape[0]
    if isinstance(count, int) and 0 < count <= _MOST_UNROLLED:
        # The last piece is what no group owns.
        sizes = op.Concat(op.Slice(bounds, [1], [count + 1]), total, axis=0) - bounds
        sizes = op.Reshape(sizes, [count + 1])
        lefts, rights = _pieces(left, left_axis, sizes), _pieces(right, right_axis, sizes)
        result = op.Concat(*map(multiply, lefts, rights), axis=result_axis or 0)
    else:

        def product_of(group: Value) -> Value:
            first = _piece(left, left_axis, bounds, group)
            return multiply(first, _piece(right, right_axis, bounds, group))

        result = _joined(product_of, op.Size(offsets), left.dtype, result_axis or 0)
    if result_axis is None:
        return result
    # Eager leaves what lies beyond the last offset uninitialised, or zero.
    pads = op.Concat([0], total - op.Gather(bounds, [-1]), axis=0)
    return op.Pad(result, pads, None, [result_axis])


def _pieces(operand: Value, axis: int | None, sizes: Value) -> list[Value]:
    if axis is None:
        return [op.Gather(operand, group) for group in range(sizes.shape[0] - 1)]
    return list(op.Split(operand, sizes, axis=axis))[:-1]


def _piece(operand: Value, axis: int | None, bounds: Value, group: Value) -> Value:
    if axis is None:
        return op.Gather(operand, group)
    position = op.Unsqueeze(group, [0])
    return op.Slice(operand, op.Gather(bounds, position), op.Gather(bounds, position + 1), [axis])


def _joined(make: Callable[[Value], Value], count: Value, dtype: Any, axis: int) -> Value:
    """Concatenate pieces of different sizes, whose number is known only at run time."""

    def step(position: Value, go_on: Value, pieces: Value) -> list[Value]:
        return [go_on, op.SequenceInsert(pieces, make(position))]

    (pieces,) = op.Loop(count, True, op.SequenceEmpty(dtype=dtype), body=step)
    return op.ConcatFromSequence(pieces, axis=axis)
