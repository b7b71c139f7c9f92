"""Gelu, from any arrangement of x / 2 * (1 + erf(x / sqrt(2))) or of its form with tanh."""

import math

import numpy as np
import onnx_ir as ir
from numpy.polynomial import Polynomial

from dispatch.fusions.neighbours import number, only_reader, other_operand, unscaled
from dispatch.fusions.replacement import Replacement, Site, shape_of
from dispatch.graph.reading import made_by, operand

_SLOPE = math.sqrt(2 / math.pi)
# The coefficients of the function's argument, from the constant one up.
_ARGUMENTS = {"Erf": [0, math.sqrt(0.5)], "Tanh": [0, _SLOPE, 0, _SLOPE * 0.044715]}
# A few roundings of float32. A model with coarser constants computes another function.
_TOLERANCE = 3e-7
_MAX_DEPTH = 6


def fuse_gelu(site: Site, curve: ir.Node) -> bool:
    """Fuse the Gelu around an Erf or a Tanh node, if there is one."""
    if site.judge.opset < 20 or (found := read_gelu(curve)) is None:
        return False
    last, x = found
    new, approximate = Replacement(site, last), "none" if curve.op_type == "Erf" else "tanh"
    return new.commit(*new.kernel("Gelu", [x], [shape_of(x)], approximate=approximate))


def read_gelu(curve: ir.Node) -> tuple[ir.Node, ir.Value] | None:
    """Return the last node and the operand of the Gelu around an Erf or a Tanh."""
    if (found := _halved_product(curve.outputs[0])) is None:
        return None
    x, wanted = found[1], _ARGUMENTS[curve.op_type]
    argument = _polynomial(operand(curve, 0), x, _MAX_DEPTH)
    if argument is None or len(argument.coef) != len(wanted) or not shape_of(x):
        return None
    return found if np.allclose(argument.coef, wanted, rtol=_TOLERANCE, atol=0) else None


def _halved_product(curve: ir.Value) -> tuple[ir.Node, ir.Value] | None:
    """Find x / 2 * (1 + curve) in any order, and return its last node and x."""
    node = only_reader(curve, "Add")
    if node is None or number(other_operand(node, curve)) != 1:
        return None
    x, factor = None, 1.0
    while node := only_reader(value := node.outputs[0], "Mul", "Div"):
        other = other_operand(node, value)
        if node.op_type == "Div":
            if not (divisor := number(node.inputs[1])):
                return None
            factor /= divisor
        elif (given := number(other)) is not None:
            factor *= given
        elif x is None:
            x, given = _without_half(other)
            factor *= given
        else:
            return None
        if x is not None and factor == 0.5:
            return node, x
    return None


def _without_half(value: ir.Value) -> tuple[ir.Value, float]:
    source, factor = unscaled(value)
    return (source, factor) if factor == 0.5 else (value, 1.0)


def _polynomial(value: ir.Value, x: ir.Value, depth: int) -> Polynomial | None:
    """Return a value as a polynomial in x, if it is one."""
    if value is x:
        return Polynomial([0, 1])
    if (given := number(value)) is not None:
        return Polynomial([given])
    node = made_by(value, "Add", "Mul", "Div", "Pow")
    if node is None or not depth:
        return None
    first, second = (_polynomial(operand(node, side), x, depth - 1) for side in (0, 1))
    if first is None or second is None:
        return None
    if node.op_type in ("Add", "Mul"):
        return first + second if node.op_type == "Add" else first * second
    given = number(node.inputs[1])
    if node.op_type == "Div":
        return first / given if given else None
    return first ** int(given) if given and given in (2, 3) else None
