"""Says whether a node that was written for one opset means the same at another.

The schemas tell of operators, inputs and attributes that come and go. The table here holds what
they cannot tell: a meaning that changed under the same form.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import onnx_ir as ir

from dispatch.graph.schemas import Schema, schema_of
from dispatch.graph.typed_nodes import TypedNode

# How each fault of this module starts.
CHANGED = "the opsets differ:"


class Change(NamedTuple):
    """A new meaning that an opset gave an operator. `matters` sees the node as it was written."""

    opset: int
    what: str
    matters: Callable[[TypedNode], bool] = lambda node: True


def _is_not_last_axis(node: TypedNode) -> bool:
    axis, shape = node.attribute("axis"), node.shape()
    return axis != -1 and (shape is None or axis != len(shape) - 1)


def _has_no_lengths(node: TypedNode) -> bool:
    return len(node.inputs) == 1 and node.attribute("split") is None


_ONE_AXIS = Change(13, "works along one axis, and not on all from it on", _is_not_last_axis)
CHANGES: dict[str, list[Change]] = {
    "Softmax": [_ONE_AXIS],
    "LogSoftmax": [_ONE_AXIS],
    "Hardmax": [_ONE_AXIS],
    "DFT": [Change(20, "takes its axis as an input")],
    "GridSample": [
        Change(
            20, "has other names for its modes", lambda node: node.attribute("mode") != "nearest"
        )
    ],
    "GroupNormalization": [Change(21, "scales each channel, and not each group")],
    "HammingWindow": [Change(29, "has other coefficients")],
    "Split": [Change(18, "must be told how many equal parts to make", _has_no_lengths)],
    "RoiAlign": [Change(16, "shifts its coordinates by half a pixel")],
    "Resize": [Change(11, "takes a region, and has other coordinates")],
}


def is_same_version(op_type: str, written_opset: int, opset: int) -> bool:
    """Say whether both opsets have one and the same version of the operator."""
    written, current = schema_of("", op_type, written_opset), schema_of("", op_type, opset)
    return written is None or (current is not None and written.since == current.since)


def without_idle_attributes(
    op_type: str, written_opset: int, opset: int, attributes: Mapping[str, ir.Attr]
) -> Mapping[str, ir.Attr]:
    """Drop the attributes that are at their defaults, and that the model's opset does not have."""
    written, current = schema_of("", op_type, written_opset), schema_of("", op_type, opset)
    if written is None or current is None:
        return attributes
    return {
        name: attribute
        for name, attribute in attributes.items()
        if name in current.attributes or not is_default(written, name, attribute.value)
    }


def is_default(schema: Schema, name: str, value: Any) -> bool:
    """Say whether an attribute has the value that it would have if it were omitted."""
    default = schema.defaults.get(name)
    if isinstance(default, float) and isinstance(value, float):
        # A schema holds its floats in float32.
        return math.isclose(default, value, rel_tol=1e-7)
    return default is not None and default == (tuple(value) if isinstance(value, list) else value)


def fault(node: TypedNode, written_opset: int) -> str | None:
    """Say why the node would mean something else at its model's opset, if it would."""
    written = schema_of("", node.op_type, written_opset)
    current = schema_of("", node.op_type, node.opset)
    if written is None or current is None:
        return None
    older, newer = sorted([written.since, current.since])
    for change in CHANGES.get(node.op_type, ()):
        if older < change.opset <= newer and change.matters(node):
            return f"{CHANGED} from {change.opset} on, {node.op_type} {change.what}"
    given = dict(node.attributes)
    for name in sorted(written.defaults.keys() & current.defaults.keys() - given.keys()):
        if written.defaults[name] != current.defaults[name]:
            return f"{CHANGED} {node.op_type} has another default `{name}` at {node.opset}"
    return None
