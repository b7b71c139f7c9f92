"""Keeps the float16 roundings that matter from being dropped by ONNX Runtime's CPU provider.

It has few float16 kernels. It wraps the other nodes in casts, and then removes each of its casts
that meets another, so that `(x * 0.1).long()` sees a product that was never rounded. It leaves a
pair of casts alone if both are the model's. So the model spells them out, where that matters.
"""

import onnx_ir as ir

from dispatch.graph import reading, sensitivity
from dispatch.graph.editing import Editor

_HALF, _WIDE = ir.DataType.FLOAT16, ir.DataType.FLOAT
# Each element of the result is one of the operands', or is exact in their type.
_SELECTING = frozenset(
    """Abs Ceil Clip Compress Concat Expand Flatten Floor Gather GatherElements GatherND Identity
    Max MaxPool Min Neg Pad ReduceMax ReduceMin Relu Reshape Round Sign Slice Split Squeeze Tile
    TopK Transpose Trilu Unsqueeze Where""".split()
)
# These name a type in an attribute, read bits or sequences, or read no element.
_FIXED = frozenset(
    """Bernoulli BitCast CastLike ConcatFromSequence DequantizeLinear EyeLike Multinomial
    QuantizeLinear RandomNormalLike RandomUniformLike SequenceAt SequenceConstruct SequenceErase
    SequenceInsert SequenceLength Shape Size SplitToSequence""".split()
)


def keep(editor: Editor, in_layers: bool) -> None:
    """Compute in float32, between casts, each node that makes or reads a sensitive value.

    Args:
        in_layers: Whether to do so in and before products and normalisations too. On a GPU, one
            final argmax would then take a whole float16 model to float32.
    """
    nodes = list(reading.all_nodes(editor.model.graph))
    if not any(_is_half(value) for node in nodes for value in node.outputs):
        return
    sensitive = sensitivity.sensitive_values(editor.model.graph, in_layers)
    if in_layers:
        sensitive |= sensitivity.may_overflow(editor.model.graph)
    at_risk: set[ir.Value] = set()
    widened: dict[tuple[ir.Graph | None, ir.Value], ir.Value] = {}
    for node in nodes:
        if node.domain or node.op_type in _FIXED or reading.bodies(node):
            continue
        if node.op_type in sensitivity.MIXING and not in_layers:
            continue
        matters = [value for value in node.outputs if _is_half(value) and value in sensitive]
        if node.op_type == "Cast":
            at_risk.update(matters)
            continue
        rounds = matters and node.op_type not in _SELECTING and any(map(_is_half, node.inputs))
        if rounds or not at_risk.isdisjoint(node.inputs):
            results = _widen(editor, node, widened)
            at_risk.update(new for old, new in results.items() if old in matters)


def _is_half(value: ir.Value | None) -> bool:
    return value is not None and value.dtype is _HALF


def _widen(
    editor: Editor, node: ir.Node, widened: dict[tuple[ir.Graph | None, ir.Value], ir.Value]
) -> dict[ir.Value, ir.Value]:
    """Return the value that now stands for each of the node's results."""
    graph, drafts = node.graph, list[ir.Node]()

    def cast(value: ir.Value, dtype: ir.DataType) -> ir.Value:
        drafts.append(editor.draft(node, "Cast", [value], {"to": int(dtype)}, [_as(value, dtype)]))
        return drafts[-1].outputs[0]

    halves = [value for value in dict.fromkeys(node.inputs) if value and _is_half(value)]
    wide = {value: widened.get((graph, value)) or cast(value, _WIDE) for value in halves}
    inputs = [value and wide.get(value, value) for value in node.inputs]
    like = [_as(value, _WIDE) if _is_half(value) else value for value in node.outputs]
    twin = editor.draft(node, node.op_type, inputs, node.attributes, like)
    drafts.append(twin)
    pairs = list(zip(node.outputs, twin.outputs, strict=True))
    results = {old: cast(new, _HALF) if _is_half(old) else new for old, new in pairs}
    if not editor.insert(node, *drafts):
        return {}
    widened.update({(graph, value): result for value, result in wide.items()})
    if node.op_type in _SELECTING:
        widened.update({(graph, results[old]): new for old, new in pairs})
    editor.replace(node, *results.values())
    return results


def _as(value: ir.Value, dtype: ir.DataType) -> ir.Value:
    return ir.Value(type=ir.TensorType(dtype), shape=value.shape)
