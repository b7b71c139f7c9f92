"""What can be told about an attention mask from the nodes that make it."""

import numpy as np
import onnx_ir as ir

from dispatch.fusions.neighbours import number
from dispatch.graph.reading import constant, made_by, operand


def _behind_views(value: ir.Value) -> ir.Value:
    """Return the tensor that all of a value's elements are taken from."""
    while view := made_by(value, "Expand", "Reshape", "Slice", "Squeeze", "Unsqueeze"):
        value = operand(view, 0)
    return value


def is_finite(bias: ir.Value) -> bool:
    """Say whether each element is taken from a finite constant."""
    bias = _behind_views(bias)
    if choice := made_by(bias, "Where"):
        return is_finite(operand(choice, 1)) and is_finite(operand(choice, 2))
    return (array := constant(bias)) is not None and bool(np.isfinite(array).all())


def allows_all(mask: ir.Value) -> bool:
    """Say whether a mask is true everywhere, as the one that transformers builds for an image."""
    mask = _behind_views(mask)
    if mask.dtype is not ir.DataType.BOOL:
        return False
    if joined := made_by(mask, "And", "Or"):
        parts = (allows_all(operand(joined, side)) for side in (0, 1))
        return all(parts) if joined.op_type == "And" else any(parts)
    if test := made_by(mask, "GreaterOrEqual"):
        count = made_by(_behind_views(operand(test, 0)), "Range")
        bounds = () if count is None else (count.inputs[0], count.inputs[2], test.inputs[1])
        return [*map(number, bounds)] == [0, 1, 0]
    return (array := constant(mask)) is not None and bool(array.all())


def is_zero(bias: ir.Value) -> bool:
    """Say whether a bias comes from a mask that hides nothing."""
    choice = made_by(_behind_views(bias), "Where")
    return choice is not None and number(choice.inputs[1]) == 0 and allows_all(operand(choice, 0))


def has_keys_everywhere(factor: ir.Value) -> bool:
    """Say whether a layer's `has_keys` comes from a mask that hides nothing."""
    for op_type in ("Cast", "Greater", "ReduceSum", "Cast"):
        node = made_by(factor, op_type)
        if node is None or (op_type == "Greater" and number(node.inputs[1]) != 0):
            return False
        factor = operand(node, 0)
    return allows_all(factor)
