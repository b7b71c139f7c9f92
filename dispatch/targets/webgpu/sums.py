"""Workarounds for WebGPU's sums, which add term by term and in the operands' own dtype."""

import math

import numpy as np
import onnx_ir as ir

from dispatch.graph.reading import attribute, constant, operand, sizes_of
from dispatch.targets.onnxruntime import long_sums
from dispatch.targets.onnxruntime.accuracy_quirks import Steps, typed

_WIDE, _INT64 = ir.DataType.FLOAT, ir.DataType.INT64
# A sum of this many float16 terms is within two roundings.
_FEW_TERMS = 4
_MOST_BLOCKS = 1024


def in_float32(steps: Steps) -> list[ir.Value] | None:
    """Add float16 up in float32, as eager does. In float16, adding 1 to 2048 changes nothing."""
    node, x = steps.node, operand(steps.node, 0)
    # A square, or the sum behind a mean, can leave float16's range although the result does not.
    if node.op_type in ("ReduceSum", "ReduceL1") and _is_harmless(node):
        return None
    inputs = [
        item and (steps.cast(item, _WIDE) if item.dtype is x.dtype else item)
        for item in node.inputs
    ]
    (total,) = steps.repeat(inputs, [typed(_WIDE, node.outputs[0].shape)])
    return [steps.cast(total, x.dtype)]


def _is_harmless(node: ir.Node) -> bool:
    shape, axes = sizes_of(node.inputs[0]), long_sums.summed_axes(node)
    sizes = [shape[axis] for axis in axes] if shape and axes else [None]
    known = [size for size in sizes if isinstance(size, int)]
    return (known == sizes and math.prod(known) <= _FEW_TERMS) or long_sums.is_only_tested(node)


def dot_by_reduction(steps: Steps) -> list[ir.Value]:
    """One thread computes all of a MatMul of two vectors, while ReduceSum shares the terms out."""
    result = steps.node.outputs[0]
    terms = steps("Mul", *(steps.cast(operand(steps.node, side), _WIDE) for side in (0, 1)))
    total = steps("ReduceSum", terms, like=typed(_WIDE, result.shape), keepdims=0)
    return [steps.cast(total, result.dtype)]


def running_sum_by_blocks(steps: Steps) -> list[ir.Value] | None:
    """Sum within blocks, and add to each the total of the blocks before it."""
    node, vector = steps.node, steps.editor.integers
    given, rank = constant(node.inputs[1]), len(sizes_of(node.inputs[0]) or ())
    if given is None or not rank:
        return None
    axis, x = given.item() % rank, steps.cast(operand(node, 0), _WIDE)
    sizes, floats = typed(_INT64, None), typed(_WIDE, None)

    def sizes_between(start: int, end: int) -> ir.Value:
        shape = steps("Shape", x, like=sizes)
        return steps("Slice", shape, vector([start]), vector([end]))

    def running_sum(terms: ir.Value, along: int, **changes: int) -> ir.Value:
        return steps.repeat([terms, steps.editor.constant(np.array(along))], [floats], **changes)[0]

    length = sizes_between(axis, axis + 1)
    width = steps("Add", steps("Div", length, _MOST_BLOCKS), 1)
    count = steps("Add", steps("Div", length, width), 1)
    at_end = vector([int(place == rank + axis) for place in range(2 * rank)])
    amounts = steps("Mul", steps("Sub", steps("Mul", count, width), length), at_end)
    padded = steps("Pad", x, amounts, like=floats)
    around = sizes_between(0, axis), sizes_between(axis + 1, rank)
    shape = steps("Concat", around[0], count, width, around[1], axis=0)
    blocks = steps("Reshape", padded, shape, **_zero_is_a_size(steps))
    within = running_sum(blocks, axis + 1)
    inclusive = (
        running_sum(blocks, axis + 1, exclusive=0) if attribute(node, "exclusive") else within
    )
    bounds = (vector([0]), vector([1])) if attribute(node, "reverse") else (vector([-1]), width)
    totals = steps("Slice", inclusive, *bounds, vector([axis + 1]))
    whole = steps("Add", within, running_sum(totals, axis, exclusive=1))
    flat = steps("Reshape", whole, steps("Shape", padded, like=sizes), **_zero_is_a_size(steps))
    result = steps("Slice", flat, vector([0]), length, vector([axis]), like=x)
    return [steps.cast(result, node.outputs[0].dtype)]


def _zero_is_a_size(steps: Steps) -> dict[str, int]:
    return {"allowzero": 1} if steps.editor.opset >= 14 else {}
