"""Computes logits for each sequence's last token alone, as early in the model as is possible."""

import onnx_ir as ir

from dispatch.fusions.neighbours import is_last_axis
from dispatch.fusions.replacement import shape_of
from dispatch.graph import reading
from dispatch.graph.writing import Writer
from dispatch.targets.generation import TOKENS
from dispatch.targets.onnxruntime_genai import group_query
from dispatch.targets.onnxruntime_genai.group_query import size_of

_BY_ELEMENT = """Abs Add Cast Clip Div Erf Exp FastGelu Gelu Identity Mul Neg Pow Reciprocal Relu
    Sigmoid Sqrt Sub Tanh""".split()
# The other operands of these are weights, which meet the last axis alone.
_BY_ROW = ("MatMul", "MatMulNBits", "SkipSimplifiedLayerNormalization")
_WITH_AN_AXIS = ("LayerNormalization", "RMSNormalization", "Split")


def keep_only(model: ir.Model) -> None:
    """Change the model in place. The runtime then sees one position in the logits."""
    writer, logits = Writer(model), model.graph.outputs[0]
    batch, length, _ = shape_of(logits)

    def has_positions(value: ir.Value | None) -> bool:
        return len(shape_of(value)) == 3 and shape_of(value)[:2] == (batch, length)

    # These nodes treat each position alone, and serve nothing but the logits.
    tail: dict[ir.Node, None] = {}
    for node in reversed(model.graph):
        results = [value for value in node.outputs if reading.is_used(value)]
        serves_logits = all(
            (value is logits or not value.is_graph_output()) and tail.keys() >= {*value.consumers()}
            for value in results
        )
        if serves_logits and all(map(has_positions, results)) and _treats_rows_alone(node):
            if all(has_positions(x) or _is_alike_for_all(x) for x in node.inputs):
                tail[node] = None

    place = _last_place(writer)
    taken: dict[ir.Value, ir.Value] = {}

    def last_of(value: ir.Value) -> ir.Value:
        if value not in taken:
            taken[value] = writer.node("GatherND", value, place, batch_dims=1)
            taken[value].shape = ir.Shape([batch, 1, shape_of(value)[2]])
        return taken[value]

    for node in tail:
        for position, value in enumerate(node.inputs):
            if value is not None and value.producer() not in tail and has_positions(value):
                node.replace_input_with(position, last_of(value))
    for value in (value for node in tail for value in node.outputs if has_positions(value)):
        value.shape = ir.Shape([batch, 1, shape_of(value)[2]])
    if not tail:
        writer.replace(logits, last := last_of(logits), uses=())
        last.shape = ir.Shape([batch, 1, shape_of(logits)[2]])
    writer.finish()


def _is_alike_for_all(value: ir.Value | None) -> bool:
    """Say whether an operand has fixed sizes, as a weight has, and so no axis of positions."""
    if value is None:
        return True
    return value.shape is not None and all(isinstance(size, int) for size in value.shape)


def _treats_rows_alone(node: ir.Node) -> bool:
    if node.op_type in _WITH_AN_AXIS:
        return is_last_axis(node, reading.attribute(node, "axis", 0 - (node.op_type != "Split")))
    if node.op_type == "ReduceMean":
        return reading.integers(node, "axes", 1) in ([-1], [2])
    is_batched = node.op_type == "MatMul" and len(shape_of(node.inputs[1])) != 2
    return node.op_type in (*_BY_ELEMENT, *_BY_ROW) and not is_batched


def _last_place(writer: Writer) -> ir.Value:
    """Return the index of each sequence's last new token, as (batch, 1, 1)."""
    attention, length = writer.model.graph.outputs[1].producer(), size_of(writer, TOKENS, 1)
    place = writer.node("Sub", length, [1])
    if attention is not None and group_query.is_fused(writer.model):
        # Only the first step has padding among its new tokens, and then they are all the keys.
        last_keys = writer.cast(reading.operand(attention, 5), ir.DataType.INT64)
        place = writer.node("Min", last_keys, place)
    else:
        place = writer.node("Expand", place, size_of(writer, TOKENS, 0))
    return writer.node("Reshape", place, [-1, 1, 1])
