"""Attention as one MultiHeadAttention node, kept off the provider's flash kernel.

That kernel gives wrong weights on Mesa's Vulkan driver (see `quirks`). The provider uses it only
where values are as wide as keys, so each head's values get a few columns more.
"""

import numpy as np
import onnx_ir as ir

from dispatch.fusions import attention_layer
from dispatch.fusions.neighbours import other_operand, permutation, unscaled
from dispatch.fusions.replacement import Replacement, Site, shape_of
from dispatch.graph import pruning, reading
from dispatch.graph.editing import Editor
from dispatch.graph.reading import constant, is_used_once, made_by, operand
from dispatch.targets.onnxruntime.sessions import MICROSOFT

# The shaders read four numbers at a time.
_MORE_COLUMNS = 4


def fuse(site: Site, softmax: ir.Node) -> bool:
    """Start from the Softmax. Values from a cache are left alone, as they would be copied."""
    if (layer := attention_layer.read(softmax)) is None:
        return False
    unrepeated = attention_layer.without_repeats(layer.value, layer.value)[1]
    if permutation(unrepeated) != [0, 2, 1, 3]:
        return False
    new = Replacement(site, layer.last)
    key, value = layer.keys_and_values(new)
    (batch, heads, length, width), (_, shared, _, own) = shape_of(layer.query), shape_of(value)
    wider = own + _MORE_COLUMNS * (own == width)
    bias = None if layer.bias is None else new.per_query_and_key(layer.bias, layer.query, value)

    def columns(x: ir.Value, given: tuple[int, int], wanted: tuple[int, int]) -> ir.Value:
        """Go from one number and width of heads to another, by repeating or dropping some."""
        head = np.arange(wanted[0]) * given[0] // wanted[0]
        indices = head[:, None] * given[1] + np.arange(wanted[1]) % given[1]
        if given == wanted:
            return x
        return new.node("Gather", x, new.constant(indices.ravel(), np.int32), axis=2)

    inputs = [
        new.merge_heads(layer.query),
        columns(new.merge_heads(key), (shared, width), (heads, width)),
        columns(new.merge_heads(value), (shared, own), (heads, wider)),
        *(None, None, bias),
    ]
    shape, attributes = (batch, length, heads * wider), {"num_heads": heads, "scale": layer.scale}
    (result,) = new.kernel("MultiHeadAttention", inputs, [shape], MICROSOFT, **attributes)
    result = columns(result, (heads, wider), (heads, own))
    if (has_keys := layer.has_keys) is not None:
        has_head_axis = len(shape_of(has_keys)) == 4
        factor = new.node("Squeeze", has_keys, [1]) if has_head_axis else has_keys
        result = new.node("Mul", result, factor)
    return new.commit(new.split_heads(result, heads))


def absorb_biases(editor: Editor) -> None:
    """Let each attention node add its projections' biases, while it splits their heads."""
    for node in list(editor.model.graph):
        is_attention = (node.domain, node.op_type) == (MICROSOFT, "MultiHeadAttention")
        if not is_attention or reading.optional(node, 3) is not None or len(node.inputs) > 6:
            continue
        operands = [operand(node, position) for position in range(3)]
        if any(len(shape_of(x)) != 3 or type(shape_of(x)[2]) is not int for x in operands):
            continue
        _take_scale(node)
        biases = [_take_bias(node, position) for position in range(3)]
        if any(bias.any() for bias in biases):
            node.resize_inputs(max(len(node.inputs), 4))
            node.replace_input_with(3, editor.constant(np.concatenate(biases), is_weight=True))


def _take_scale(node: ir.Node) -> None:
    """Some models scale the queries before they split the heads."""
    query, factor = unscaled(operand(node, 0))
    scale = reading.attribute(node, "scale", 0.0) * factor
    if 1e-30 < scale < 1e30 and reading.are_same(shape_of(query), shape_of(node.inputs[0])):
        scaled = operand(node, 0).producer()
        node.replace_input_with(0, query)
        node.attributes["scale"] = ir.AttrFloat32("scale", scale)
        if scaled is not None:
            pruning.remove(scaled)


def _take_bias(reader: ir.Node, position: int) -> np.typing.NDArray[np.floating]:
    """Remove the addition of a vector before an operand, and return that vector or zeros."""
    value = operand(reader, position)
    assert value.dtype is not None
    zeros = np.zeros(shape_of(value)[2], value.dtype.numpy())
    if not is_used_once(value):
        return zeros
    if (gather := made_by(value, "Gather")) and reading.attribute(gather, "axis") == 2:
        indices = constant(gather.inputs[1])
        is_plain = indices is not None and indices.ndim == 1
        is_plain = is_plain and type(shape_of(gather.inputs[0])[2]) is int
        return _take_bias(gather, 0)[indices] if is_plain else zeros
    for term in total.inputs if (total := made_by(value, "Add")) else ():
        bias = constant(term)
        if term is not None and bias is not None and bias.shape == zeros.shape and bias.any():
            assert total is not None
            if reading.are_same(shape_of(other := other_operand(total, term)), shape_of(value)):
                reader.replace_input_with(position, other)
                return bias
    return zeros
