"""Tells a normalisation that ONNX Runtime may fuse on loading from one that only looks like it.

The runtime matches the operators of `x / sqrt(mean(x ** 2) + epsilon) * weight + bias`, and hardly
looks at their operands, axes and shapes. So anything but the exact layer is kept from it.
"""

import onnx_ir as ir

from dispatch.fusions import normalisation
from dispatch.fusions.neighbours import only_reader, other_operand
from dispatch.graph.reading import made_by, sizes_of
from dispatch.targets.onnxruntime.bad_fusions import producers


def is_near_miss(root: ir.Node, may_centre: bool) -> bool:
    """Say whether a Sqrt is part of something that would be fused wrongly.

    Args:
        may_centre: Whether the runtime's kernel is accurate enough to take the mean away too.
    """
    totals = producers(root.inputs[0], "Add")
    means = [
        mean for total in totals for term in total.inputs for mean in producers(term, "ReduceMean")
    ]
    if not any(producers(mean.inputs[0], "Pow") for mean in means):
        return False
    layer = normalisation.read(root)
    if layer is None or (width := (sizes_of(layer.source) or ())[-1:]) == (1,):
        return True
    # In 1.26 epsilon is read only from the second operand.
    if not any(producers(total.inputs[0], "ReduceMean") for total in totals):
        return True
    for centring in producers(layer.source, "Sub"):
        if any(producers(value, "ReduceMean") for value in centring.inputs):
            x, mean = centring.inputs
            is_exact = made_by(layer.source) is centring and normalisation.averaged(mean) is x
            if not is_exact or not may_centre:
                return True
    # In 1.20 the kernel is wrong in float64.
    is_usual = len(sizes_of(layer.source) or ()) > 1 and root.outputs[0].dtype != ir.DataType.DOUBLE
    return not is_usual or not _ends_plainly(layer.last, width)


def _ends_plainly(last: ir.Node, width: object) -> bool:
    """Say whether a cast that follows is to a float, and each weight or bias is one vector."""
    value = last.outputs[0]
    while node := only_reader(value, "Cast", "Mul", "Add"):
        if node.op_type == "Cast":
            if not (dtype := node.outputs[0].dtype) or not dtype.is_floating_point():
                return False
        elif sizes_of(other := other_operand(node, value)) != width:
            # A residual sum is no bias.
            return node.op_type == "Add" and sizes_of(other) == sizes_of(value)
        value = node.outputs[0]
    return True
