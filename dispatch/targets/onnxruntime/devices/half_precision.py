"""Computes in float16 the layers of a float16 model that were translated through float32."""

import numpy as np
import onnx_ir as ir

from dispatch.fusions import attention_layer
from dispatch.fusions.neighbours import only_reader, other_operand
from dispatch.graph import reading
from dispatch.graph.editing import Editor, refine
from dispatch.graph.reading import attribute, made_by, operand
from dispatch.targets.onnxruntime.accuracy_quirks import Steps, typed
from dispatch.targets.onnxruntime.devices.ranges import MOVING

_HALF, _WIDE = ir.DataType.FLOAT16, ir.DataType.FLOAT
# Each element of the result is an element of one of these inputs.
_SELECTING = {"Where": slice(1, 3), "Max": slice(None), "Concat": slice(None)}
_SELECTING |= dict.fromkeys(MOVING - {"Split"}, slice(1))
_MAX_DEPTH = 12


def keep(editor: Editor) -> None:
    """Change the model in place."""
    nodes = list(reading.all_nodes(editor.model.graph))
    for node in filter(lambda node: node.op_type == "Cast", nodes):
        # Only a call's last node is given the sizes that torch knows.
        if made_by(node.inputs[0]) is not None:
            refine(operand(node, 0), reading.sizes_of(node.outputs[0]))
    for node in nodes:
        if node.graph is None or node.domain or node.outputs[0].dtype is not _WIDE:
            continue
        if node.op_type == "Softmax":
            _attend_in_half(editor, node)
        elif node.op_type == "MatMul":
            _multiply_outer(editor, node)


def _attend_in_half(editor: Editor, softmax: ir.Node) -> None:
    """Round the scores to float16, if the queries or the keys have been rounded anyway.

    Their own rounding then moves each score about as far. Exact operands would gain an error.
    """
    if (layer := attention_layer.read(softmax)) is None:
        return
    if layer.has_keys is None and (scaling := only_reader(layer.last.outputs[0], "Mul")):
        # This factor differs by head.
        factor = other_operand(scaling, layer.last.outputs[0])
        layer = layer._replace(has_keys=factor, last=scaling)
    if (rounding := _rounding_of(layer.last)) is None or not np.float16(layer.scale) >= 2**-14:
        return
    operands = [layer.query, layer.transposed_key, layer.value, layer.bias, layer.has_keys]
    if not all(value is None or _is_exact_in_half(value, _MAX_DEPTH) for value in operands):
        return
    if not _is_computed(layer.query) and not _is_computed(layer.transposed_key):
        return
    steps = Steps(editor, rounding)
    query, key, value, bias, has_keys = (x and _in_half(steps, x) for x in operands)
    scores, result = typed(_HALF, softmax.outputs[0].shape), rounding.outputs[0]
    query = query if layer.scale == 1 else steps("Mul", query, layer.scale)
    weights = steps("MatMul", query, key, like=scores)
    if bias is not None:
        weights = steps("Add", weights, _with_highest_at_zero(steps, bias))
    weighted = steps("MatMul", steps("Softmax", weights, axis=-1), value, like=result)
    steps.commit(weighted if has_keys is None else steps("Mul", weighted, has_keys))


def _rounding_of(node: ir.Node) -> ir.Node | None:
    cast = only_reader(node.outputs[0], "Cast")
    return cast if cast is not None and attribute(cast, "to") == _HALF else None


def _is_exact_in_half(value: ir.Value, depth: int) -> bool:
    if (array := reading.constant(value)) is not None:
        with np.errstate(over="ignore"):
            return np.array_equal(array.astype(np.float16), array)
    if (node := made_by(value, "Cast", *_SELECTING)) is None or not depth:
        return False
    if node.op_type == "Cast":
        return operand(node, 0).dtype in (_HALF, ir.DataType.BOOL)
    chosen = node.inputs[_SELECTING[node.op_type]]
    return all(item is not None and _is_exact_in_half(item, depth - 1) for item in chosen)


def _in_half(steps: Steps, value: ir.Value) -> ir.Value:
    """Draft the nodes that make a value again, from the float16 numbers that it consists of."""
    if (array := reading.constant(value)) is not None:
        return steps.editor.constant(array.astype(np.float16), reading.is_weight(value))
    node = value.producer()
    assert node is not None
    if node.op_type == "Cast":
        return steps.cast(operand(node, 0), _HALF)
    inputs, chosen = list(node.inputs), _SELECTING[node.op_type]
    inputs[chosen] = [item and _in_half(steps, item) for item in inputs[chosen]]
    like = [typed(_HALF, value.shape)]
    return steps.add(steps.editor.draft(node, node.op_type, inputs, node.attributes, like))


def _is_computed(value: ir.Value) -> bool:
    while node := made_by(value, "Cast", *MOVING):
        value = operand(node, 0)
    return value.producer() is not None


def _with_highest_at_zero(steps: Steps, bias: ir.Value) -> ir.Value:
    """Beside a row of -65504 the scores would be lost, or overflow. Softmax ignores a shift."""
    if (choice := made_by(bias, "Where")) is not None:
        arrays = [reading.constant(item) for item in choice.inputs[1:]]
        if all(array is not None and np.isin(array, (0, -np.inf)).all() for array in arrays):
            return bias
    sizes = reading.sizes_of(bias)
    like = [typed(_HALF, None if sizes is None else ir.Shape([*sizes[:-1], 1]))]
    editor, node = steps.editor, steps.node
    if editor.opset < 18:
        highest = editor.draft(node, "ReduceMax", [bias], {"axes": [-1]}, like)
    else:
        highest = editor.draft(node, "ReduceMax", [bias, editor.integers([-1])], {}, like)
    return steps("Sub", bias, steps.add(highest))


def _multiply_outer(editor: Editor, product: ir.Node) -> None:
    """A column times a row sums nothing, as for the angles of a rotary embedding."""
    left, right = (reading.sizes_of(value) or () for value in product.inputs)
    if len(left) > 1 and len(right) > 1 and left[-1] == right[-2] == 1:
        editor.substitute(product, "Mul", product.inputs)
