"""Writes a node that a device lacks through kernels that it has, with the same result."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from dispatch.graph.reading import attribute
from dispatch.graph.schemas import formal_at, schema_of
from dispatch.graph.typed_nodes import TypedNode
from dispatch.graph.values import tensor_type
from dispatch.targets.onnxruntime.accuracy_quirks import Steps, typed
from dispatch.targets.onnxruntime.devices import ranges
from dispatch.targets.onnxruntime.devices.placement import Device

_TYPES = ir.DataType
# The dtypes that can carry whole numbers on a device, and the numbers that each holds exactly.
_CARRIERS = {_TYPES.INT32: (-(2**31) + 1, 2**31 - 1), _TYPES.FLOAT: (-(2**24), 2**24)}
# These give the same whole numbers in any dtype that holds their operands and their result.
_EXACT = ranges.MOVING | frozenset(
    """Add Sub Mul Abs Neg Min Max Clip Range Concat Where Trilu Equal Less LessOrEqual Greater
    GreaterOrEqual ReduceSum ReduceMax ReduceMin CumSum Cast Shape ConstantOfShape""".split()
)
# The exact result of these can lie outside the dtype that it is stored in.
_GROWING = frozenset("Add Sub Mul Abs Neg ReduceSum CumSum Cast".split())
_ONLY_AS_INTEGERS = frozenset({"Div", "Mod"})


class Form(NamedTuple):
    """How to run one node on the device: the dtype of each of its inputs and results there."""

    inputs: tuple[ir.DataType | None, ...]
    outputs: tuple[ir.DataType | None, ...]


def own(node: ir.Node) -> Form:
    """Return the form that changes no dtype."""
    inputs = tuple(None if value is None else value.dtype for value in node.inputs)
    return Form(inputs, tuple(value.dtype for value in node.outputs))


def find(node: ir.Node, device: Device, known: ranges.Ranges) -> Form | None:
    """Return a form that the device runs, for a node that it has no kernel for."""
    values = [value for value in (*node.inputs, *node.outputs) if value is not None]
    if node.domain or not all(isinstance(value.type, ir.TensorType) for value in values):
        return None
    forms = [_carried(node, dtype, device, known) for dtype in _CARRIERS]
    if node.op_type in ("Or", "Xor", "ConstantOfShape"):
        forms.insert(0, own(node))
    return next((form for form in forms if form and _is_run(node, form, device)), None)


def write(steps: Steps, form: Form, inputs: Sequence[ir.Value | None]) -> list[ir.Value]:
    """Draft the node of `steps` on inputs that have the form's dtypes."""
    node = steps.node
    like = [typed(dtype, x.shape) for dtype, x in zip(form.outputs, node.outputs, strict=True)]
    if _is_spelled_out(node, form):
        return [_SPELLINGS[node.op_type][0](steps, like[0], *inputs)]
    if node.op_type == "Cast" and inputs[0] is not None:
        return [steps.cast(inputs[0], form.outputs[0])]
    return steps.repeat(inputs, like)


def _carried(
    node: ir.Node, carrier: ir.DataType, device: Device, known: ranges.Ranges
) -> Form | None:
    """Put the node's data in another dtype. Indices, shapes and conditions keep theirs."""
    schema = schema_of("", node.op_type, device.opset)
    is_division = node.op_type in _ONLY_AS_INTEGERS and carrier is _TYPES.INT32
    if schema is None or not (node.op_type in _EXACT or is_division):
        return None
    # The CPU stops a run that divides by zero, and the device would not.
    if is_division and not ranges.fits(known.of(node.inputs[1]), (1, 2**30)):
        return None
    variables = {schema.inputs[node.op_type == "Where"].variable}
    result = node.outputs[0].dtype
    if node.op_type == "ConstantOfShape":
        variables = {schema.outputs[0].variable}
    elif node.op_type == "Cast" and result is not _TYPES.BOOL and known.of(node.outputs[0]):
        if carrier is not _TYPES.INT32:
            return None
        variables = {schema.outputs[0].variable, *(variables if known.of(node.inputs[0]) else ())}
    # A wider dtype would not wrap around where the node's own does.
    is_whole = result is not _TYPES.BOOL and known.of(node.outputs[0]) is not None
    if node.op_type in _GROWING and is_whole and known.may_have_wrapped(node.outputs[0]):
        return None
    dtypes: list[list[ir.DataType | None]] = [[], []]
    for found, formals, values in zip(
        dtypes, (schema.inputs, schema.outputs), (node.inputs, node.outputs), strict=True
    ):
        for position, value in enumerate(values):
            is_data = value is not None and formal_at(formals, position).variable in variables
            if is_data and not ranges.fits(known.of(value), _CARRIERS[carrier]):
                return None
            found.append(None if value is None else carrier if is_data else value.dtype)
    return Form(*map(tuple, dtypes))


def _is_run(node: ir.Node, form: Form, device: Device) -> bool:
    inputs, outputs = (tuple(tensor_type(x) if x else None for x in side) for side in form)
    if not _is_spelled_out(node, form):
        return device.has_kernel(TypedNode("", node.op_type, device.opset, inputs, outputs))
    op_type = _SPELLINGS[node.op_type][1]
    operands = outputs[0], inputs[0] if op_type == "Expand" else outputs[0]
    return device.has_kernel(TypedNode("", op_type, device.opset, operands, outputs))


def _is_spelled_out(node: ir.Node, form: Form) -> bool:
    if node.op_type in ("Neg", "Abs", "Mod"):
        return form.outputs[0] is _TYPES.INT32
    return node.op_type in _SPELLINGS


def _either(steps: Steps, like: ir.Value, left: ir.Value, right: ir.Value) -> ir.Value:
    return steps("Not", steps("And", steps("Not", left), steps("Not", right), like=like))


def _unequal(steps: Steps, like: ir.Value, left: ir.Value, right: ir.Value) -> ir.Value:
    numbers = (steps.cast(flags, _TYPES.INT32) for flags in (left, right))
    return steps("Not", steps("Equal", *numbers, like=like))


def _negated(steps: Steps, like: ir.Value, x: ir.Value) -> ir.Value:
    return steps("Sub", 0, x)


def _magnitude(steps: Steps, like: ir.Value, x: ir.Value) -> ir.Value:
    return steps("Max", x, steps("Sub", 0, x))


def _remainder(steps: Steps, like: ir.Value, x: ir.Value, divisor: ir.Value) -> ir.Value:
    """Div truncates, so this has the dividend's sign. The divisor is known to be positive."""
    multiple = steps("Mul", steps("Div", x, divisor, like=like), divisor)
    rest = steps("Sub", x, multiple, like=like)
    if attribute(steps.node, "fmod"):
        return rest
    is_negative = steps("Less", rest, 0, like=typed(_TYPES.BOOL, like.shape))
    return steps("Where", is_negative, steps("Add", rest, divisor), rest, like=like)


def _filled(steps: Steps, like: ir.Value, shape: ir.Value) -> ir.Value:
    assert like.dtype is not None
    given = attribute(steps.node, "value")
    fill = np.array(0 if given is None else given.numpy().item(), like.dtype.numpy())
    return steps("Expand", steps.editor.constant(fill), shape, like=like)


# How to spell out an operator, and the kernel that decides whether the device can run that.
_SPELLINGS: dict[str, tuple[Callable[..., ir.Value], str]] = {
    "Or": (_either, "And"),
    "Xor": (_unequal, "And"),
    "Neg": (_negated, "Sub"),
    "Abs": (_magnitude, "Max"),
    "Mod": (_remainder, "Div"),
    "ConstantOfShape": (_filled, "Expand"),
}
