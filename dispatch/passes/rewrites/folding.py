"""Turns nodes that read only constants into initializers."""

import numpy as np
import onnx_ir as ir

from dispatch.graph import evaluation, reading
from dispatch.graph.editing import Editor
from dispatch.graph.reading import attribute, constant, is_weight, operand
from dispatch.passes.rewrites.rewrite import rewrite

_MAX_MERGED_SIZE = 1024
_MOVING = frozenset("Reshape Transpose Squeeze Unsqueeze Slice Split Concat".split())
_PACKED = frozenset({ir.DataType.INT8, ir.DataType.UINT8, ir.DataType.INT16, ir.DataType.INT32})


def gather_constants(editor: Editor) -> None:
    """Make initializers of Constant nodes, and let small ones with the same bits be one."""
    for value in list(editor.model.graph.initializers.values()):
        tensor = reading.stored(value)
        if tensor is None or tensor.size > _MAX_MERGED_SIZE or value.is_graph_output():
            continue
        array = constant(value)
        if array is not None and (first := editor.adopt(value, array)) is not value:
            value.replace_all_uses_with(first)
    for node in list(reading.all_nodes(editor.model.graph)):
        if node.op_type != "Constant" or node.domain or reading.KEEP in node.meta:
            continue
        (result,) = node.outputs
        tensor = reading.stored(result)
        if tensor is None or result.is_graph_output():
            continue
        array = constant(result)
        lifted = editor.initializer(tensor, False) if array is None else editor.constant(array)
        editor.replace(node, lifted)


def fold(editor: Editor, node: ir.Node) -> bool:
    """Replace a node by its results, if `evaluation` knows them."""
    if node.op_type not in evaluation.OPERATORS:
        return False
    arrays = []
    for value in node.inputs:
        arrays.append(constant(value))
        if value is not None and arrays[-1] is None:
            return False
    from_weight = any(map(is_weight, node.inputs))
    if from_weight and node.op_type == "Cast" and _widens(node):
        return False
    if node.op_type not in _MOVING and any(map(_is_quantised, node.inputs)):
        return False
    results = evaluation.evaluate(node, arrays)
    if results is None:
        return False
    return editor.replace(node, *(editor.constant(array, from_weight) for array in results))


def _is_quantised(value: ir.Value | None) -> bool:
    """Unpacking such a weight, or looking it up in a table, would make the file larger."""
    return value is not None and is_weight(value) and value.dtype in _PACKED


def _widens(cast: ir.Node) -> bool:
    """A narrow weight stays narrow in the file."""
    source = operand(cast, 0).dtype
    return source is None or ir.DataType(attribute(cast, "to")).itemsize > source.itemsize


@rewrite("Transpose")
def transpose_large_weight(editor: Editor, node: ir.Node) -> bool:
    """Only the order of the stored elements changes. They are read when the model is saved."""
    source = operand(node, 0)
    tensor = reading.stored(source)
    if tensor is None or tensor.dtype.bitwidth < 8 or not reading.is_used_once(source):
        return False
    order = attribute(node, "perm") or range(len(tensor.shape))[::-1]
    shape = ir.Shape([tensor.shape.numpy()[axis] for axis in order])

    def compute() -> ir.Tensor:  # type: ignore[type-arg]
        return ir.Tensor(np.ascontiguousarray(tensor.numpy().transpose(order)), tensor.dtype)

    transposed = ir.LazyTensor(compute, tensor.dtype, shape)
    return editor.replace(node, editor.initializer(transposed, is_weight(source)))
