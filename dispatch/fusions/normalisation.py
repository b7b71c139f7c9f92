"""Normalisation over the last axis: by the root mean square, or by the mean and the variance."""

from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from dispatch.fusions.neighbours import is_last_axis, number, only_reader, other_operand
from dispatch.fusions.replacement import Replacement, Site, shape_of
from dispatch.graph.reading import are_same, attribute, integers, made_by, operand, sizes_of


class Scaling(NamedTuple):
    """source / sqrt(mean(source ** 2) + epsilon) * weight, which ends in the node `last`."""

    source: ir.Value
    epsilon: float
    weight: ir.Value | None
    last: ir.Node

    def weight_or_ones(self, new: Replacement) -> ir.Value:
        """Return the weight, which every kernel requires."""
        return self.weight or new.constant(np.ones(shape_of(self.source)[-1]))


def fuse_spelled_out(site: Site, root: ir.Node) -> bool:
    """Start from the Sqrt."""
    layer = read(root)
    if layer is None:
        return False
    whole = with_its_casts(site, layer)
    return (
        _as_layer_normalisation(site, layer)
        or _as_rms_normalisation(site, whole)
        or _as_quotient(site, layer._replace(weight=whole.weight), root)
    )


def with_its_casts(site: Site, layer: Scaling) -> Scaling:
    """Take in the casts from and to float16, if the target's kernels make those themselves."""
    half, widening = ir.DataType.FLOAT16, made_by(layer.source, "Cast")
    rounding = only_reader(layer.last.outputs[0], "Cast")
    if half not in site.dtypes or widening is None or rounding is None:
        return layer
    source = operand(widening, 0)
    if source.dtype is not half or rounding.outputs[0].dtype is not half:
        return layer
    if layer.weight is None:
        return Scaling(source, layer.epsilon, *_per_channel(rounding, "Mul"))
    weight = cast.inputs[0] if (cast := made_by(layer.weight, "Cast")) else None
    is_half = weight is not None and weight.dtype is half
    return Scaling(source, layer.epsilon, weight, rounding) if is_half else layer


def read(node: ir.Node) -> Scaling | None:
    """Return the layer around a Sqrt, or the one that an RMSNormalization computes."""
    if node.op_type == "Sqrt":
        return _read_spelled_out(node)
    source, weight = operand(node, 0), operand(node, 1)
    if not is_last_axis(node, attribute(node, "axis", -1)) or source.dtype is not weight.dtype:
        return None
    layer = Scaling(source, attribute(node, "epsilon", 1e-5), weight, node)
    return layer if are_same(sizes_of(weight), shape_of(source)[-1:]) else None


def _read_spelled_out(root: ir.Node) -> Scaling | None:
    total = made_by(root.inputs[0], "Add")
    if total is None:
        return None
    side = 1 if number(total.inputs[1]) is not None else 0
    epsilon, source = number(total.inputs[side]), _squared(averaged(total.inputs[1 - side]))
    if epsilon is None or epsilon < 0 or source is None:
        return None
    width = shape_of(source)[-1:]
    if not width or not isinstance(width[0], int) or not width[0]:
        return None
    divisor = root.outputs[0]
    if inverse := only_reader(divisor, "Reciprocal"):
        last = only_reader(inverse.outputs[0], "Mul")
    else:
        last = only_reader(divisor, "Div")
    if last is None or source not in last.inputs[: 1 if last.op_type == "Div" else 2]:
        return None
    weight, last = _per_channel(last, "Mul")
    return Scaling(source, epsilon, weight, last)


def averaged(value: ir.Value | None) -> ir.Value | None:
    """Return what a value is the mean of, along the last axis."""
    node = made_by(value, "ReduceMean")
    if node is None or not attribute(node, "keepdims", 1):
        return None
    axes = integers(node, "axes", 1) or ()
    return node.inputs[0] if len(axes) == 1 and is_last_axis(node, axes[0]) else None


def _squared(value: ir.Value | None) -> ir.Value | None:
    """Return what a value is the square of."""
    if (node := made_by(value, "Pow", "Mul")) is None:
        return None
    base, other = node.inputs
    return base if (number(other) == 2 if node.op_type == "Pow" else other is base) else None


def _per_channel(node: ir.Node, op_type: str) -> tuple[ir.Value | None, ir.Node]:
    """Return the weight or the bias that follows a node, and the layer's new last node."""
    result = node.outputs[0]
    if reader := only_reader(result, op_type):
        vector = other_operand(reader, result)
        if are_same(sizes_of(vector), shape_of(result)[-1:]):
            return vector, reader
    return None, node


def _as_layer_normalisation(site: Site, layer: Scaling) -> bool:
    """The variance is the mean square of what is left when the mean is taken away."""
    centring = made_by(layer.source, "Sub")
    if site.judge.opset < 17 or centring is None:
        return False
    x = operand(centring, 0)
    if averaged(centring.inputs[1]) is not x:
        return False
    bias, last = _per_channel(layer.last, "Add")
    new = Replacement(site, last)
    inputs = [x, layer.weight_or_ones(new), bias]
    (result,) = new.kernel("LayerNormalization", inputs, [shape_of(x)], epsilon=layer.epsilon)
    return new.commit(result)


def _as_rms_normalisation(site: Site, layer: Scaling) -> bool:
    if site.judge.opset < 23:
        return False
    new, shape = Replacement(site, layer.last), shape_of(layer.source)
    inputs = [layer.source, layer.weight_or_ones(new)]
    return new.commit(*new.kernel("RMSNormalization", inputs, [shape], epsilon=layer.epsilon))


def _as_quotient(site: Site, layer: Scaling, root: ir.Node) -> bool:
    """Divide rather than invert and multiply: the form that runtimes fuse as they load."""
    inverse = only_reader(root.outputs[0], "Reciprocal")
    if inverse is None or layer.weight is None:
        return False
    (product,) = inverse.outputs[0].consumers()
    return site.editor.substitute(product, "Div", [layer.source, root.outputs[0]])
