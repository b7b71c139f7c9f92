"""Finds the nodes around a value."""

import math

import onnx_ir as ir

from dispatch.graph.reading import attribute, constant, is_used_once, made_by, operand, sizes_of


def only_reader(value: ir.Value, *op_types: str) -> ir.Node | None:
    """Return the one node that reads a value, if it is one of these operators."""
    if not is_used_once(value):
        return None
    (reader,) = value.consumers()
    is_beside = reader.graph is value.graph
    return made_by(reader.outputs[0], *op_types) if is_beside else None


def other_operand(node: ir.Node, value: ir.Value) -> ir.Value:
    """Return the operand of a binary node that is not this one."""
    return operand(node, 1 if node.inputs[0] is value else 0)


def number(value: ir.Value | None) -> float | None:
    """Return a constant that is one finite number, and adds no axis to what it is combined with."""
    array = constant(value)
    if array is None or array.size != 1 or array.ndim > 1:
        return None
    found = float(array.item())
    return found if math.isfinite(found) else None


def unscaled(value: ir.Value) -> tuple[ir.Value, float]:
    """Look through products with numbers. Return what is scaled, and by how much."""
    node = made_by(value, "Mul", "Div")
    if node is not None:
        for position in (1, 0) if node.op_type == "Mul" else (1,):
            if given := number(node.inputs[position]):
                source, factor = unscaled(operand(node, 1 - position))
                return source, factor * given if node.op_type == "Mul" else factor / given
    return value, 1.0


def is_last_axis(node: ir.Node, axis: int) -> bool:
    """Say whether an axis is the last one of a node's first operand."""
    shape = sizes_of(node.inputs[0])
    return bool(shape) and axis in (-1, len(shape or ()) - 1)


def permutation(value: ir.Value) -> list[int] | None:
    """Return the order of the axes, if a Transpose makes the value."""
    node = made_by(value, "Transpose")
    return None if node is None else list(attribute(node, "perm", ()))
