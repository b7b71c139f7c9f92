"""Finds the values whose last bit can change an answer by more than rounding."""

import enum

import numpy as np
import onnx_ir as ir

from dispatch.graph.reading import all_nodes, attribute, bodies, constant

_COMPARISONS = frozenset("Equal Less LessOrEqual Greater GreaterOrEqual".split())
_JUMPING = _COMPARISONS | frozenset(
    """Floor Ceil Round Mod Sign ArgMax ArgMin Hardmax TopK Unique NonZero NonMaxSuppression
    QuantizeLinear DynamicQuantizeLinear ThresholdedRelu Shrink Range BitCast""".split()
)
# These change abruptly only at the edge of their domain, or where a float overflows.
_EDGED = frozenset(
    "IsInf IsNaN Sqrt Log Reciprocal Div Pow Acos Asin Acosh Atanh Tan".split(),
)
# These sum many elements, so rounding one of them seldom changes a later comparison.
MIXING = frozenset(
    """MatMul Gemm Conv ConvTranspose Einsum Attention Softmax LogSoftmax LayerNormalization
    RMSNormalization ReduceMean ReduceSum ReduceMax ReduceMin ReduceL1 ReduceL2
    ReduceSumSquare""".split()
)
_VIEWS = frozenset("Identity Reshape Squeeze Unsqueeze Transpose Concat Slice Split".split())
_GROWING = frozenset("Add Cast Cosh CumSum Div Exp Mul Pow Reciprocal ReduceProd Sinh Sub".split())
_READING_NO_ELEMENT = frozenset({"Shape", "Size", "RandomUniformLike", "RandomNormalLike"})


class _Reason(enum.IntEnum):
    """Why a value must be rounded as eager rounds it."""

    NONE = 0
    EDGE = 1
    JUMP = 2


def sensitive_values(graph: ir.Graph, in_layers: bool = True) -> set[ir.Value]:
    """Return the values that reach a discontinuity.

    A jump, such as a comparison or an integer cast, counts at any distance. An edge, such as a
    pole or a test for infinity, counts back to the last node that mixes many elements: every
    transformer has those in its normalisations and in its attention. Without `in_layers`, a jump
    stops there too.
    """
    reasons: dict[ir.Value, _Reason] = {}
    _trace_back(graph, reasons, in_layers)
    return set(reasons)


def may_overflow(graph: ir.Graph) -> set[ir.Value]:
    """Return the float16 values whose overflow more arithmetic could hide from an output.

    Eager's `x * x / y` is infinite from x = 256. Inside a layer, an infinity would only spoil
    every element, so the search stops at nodes that mix many elements.
    """
    shown: set[ir.Value | None] = set()
    read_again: set[ir.Value | None] = set()
    found = set()
    for node in reversed(list(all_nodes(graph))):
        shown.update(value for value in node.outputs if value.is_graph_output())
        if node.op_type in MIXING | _READING_NO_ELEMENT or shown.isdisjoint(node.outputs):
            continue
        shown.update(node.inputs)
        is_read_again = not read_again.isdisjoint(node.outputs)
        if is_read_again or node.op_type not in _VIEWS:
            read_again.update(node.inputs)
        if is_read_again and node.op_type in _GROWING:
            found.add(node.outputs[0])
    return {value for value in found if value.dtype is ir.DataType.FLOAT16}


def _trace_back(graph: ir.Graph, reasons: dict[ir.Value, _Reason], in_layers: bool) -> None:
    def mark(value: ir.Value | None, reason: _Reason) -> None:
        is_float = value is not None and (value.dtype is None or value.dtype.is_floating_point())
        if value is not None and is_float and reason > reasons.get(value, _Reason.NONE):
            reasons[value] = reason

    for node in reversed(graph):
        if node.op_type in _READING_NO_ELEMENT:
            continue
        reason = max([reasons.get(value, _Reason.NONE) for value in node.outputs])
        if (reason is _Reason.EDGE or not in_layers) and node.op_type in MIXING:
            reason = _Reason.NONE
        for body in bodies(node):
            # A loop feeds its body's outputs back in, so they can reach any node of the body.
            reason = reason if node.op_type == "If" else _Reason.JUMP
            for value in body.outputs:
                mark(value, reason)
            _trace_back(body, reasons, in_layers)
        for position, operand in enumerate(node.inputs):
            mark(operand, max(reason, _own_reason(node, position)))


def _own_reason(node: ir.Node, position: int) -> _Reason:
    if node.op_type in ("Cast", "CastLike"):
        dtype = node.outputs[0].dtype
        is_smooth = dtype is not None and dtype.is_floating_point() and dtype.bitwidth >= 16
        return _Reason.NONE if is_smooth else _Reason.JUMP
    if node.op_type in _COMPARISONS and _tests_finiteness(node):
        return _Reason.EDGE
    if node.op_type in _JUMPING or (node.op_type == "MaxPool" and len(node.outputs) > 1):
        return _Reason.JUMP
    if node.op_type == "GridSample" and attribute(node, "mode") == "nearest":
        return _Reason.JUMP
    if node.op_type == "Div" and position == 0:
        return _Reason.NONE
    if node.op_type == "Pow" and (exponent := constant(node.inputs[1])) is not None:
        if (exponent >= 0).all() and (exponent % 1 == 0).all():
            return _Reason.NONE
    return _Reason.EDGE if node.op_type in _EDGED else _Reason.NONE


def _tests_finiteness(comparison: ir.Node) -> bool:
    arrays = [array for value in comparison.inputs if (array := constant(value)) is not None]
    is_against_infinity = any(np.isinf(array).all() for array in arrays)
    return is_against_infinity or comparison.inputs[0] is comparison.inputs[1]
