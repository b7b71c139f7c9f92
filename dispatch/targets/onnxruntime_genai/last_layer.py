"""Computes float32 logits with a convolution, which the CPU provider runs faster on one position.

The last layer's weights are read from memory for each token. On x86, the pointwise convolution
reads them about a fifth faster than MatMul does. On many positions it is slower, so the other
layers, which also see the prompt, stay as they are.
"""

import numpy as np
import onnx_ir as ir

from dispatch.fusions.replacement import shape_of
from dispatch.graph import reading
from dispatch.graph.reading import made_by, operand
from dispatch.graph.writing import Writer


def as_convolution(model: ir.Model) -> None:
    """Change a model in place, whose logits are those of the last position already."""
    writer, shape = Writer(model), shape_of(model.graph.outputs[0])
    last = next((node for node in reversed(model.graph) if _gives(node, shape)), None)
    if last is None or (filters := _filters(writer, operand(last, 1))) is None:
        return
    # The batch becomes the picture's width, so that the weights are read once for all of it.
    pixels = writer.node("Reshape", last.inputs[0], [1, 1, -1, shape_of(filters)[1]])
    result = writer.node("Conv", writer.node("Transpose", pixels, perm=[0, 3, 1, 2]), filters)
    result = writer.node("Transpose", result, perm=[0, 2, 3, 1])
    writer.replace(last.outputs[0], writer.node("Reshape", result, [-1, 1, shape[2]]))
    writer.finish()


def _gives(node: ir.Node, shape: tuple[object, ...]) -> bool:
    is_product = node.op_type == "MatMul" and len(shape_of(node.inputs[1])) == 2
    return is_product and shape_of(node.outputs[0]) == shape


def _filters(writer: Writer, matrix: ir.Value) -> ir.Value | None:
    """A tied weight is held transposed already, and so is still stored once."""
    inputs, outputs = shape_of(matrix)
    shape = [outputs, inputs, 1, 1]
    if (transpose := made_by(matrix, "Transpose")) is not None:
        return writer.node("Reshape", transpose.inputs[0], shape)
    if (tensor := reading.stored(matrix)) is None or not reading.is_used_once(matrix):
        return None
    return writer.weight(np.reshape(tensor.numpy().T, shape))
