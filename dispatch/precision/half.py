"""Computes in float16 from each float16 weight onwards, as long as the values fit."""

from collections.abc import Iterable, Mapping

import numpy as np
import onnx_ir as ir

from dispatch.graph import reading
from dispatch.graph.writing import Writer
from dispatch.targets.judge import Judge

_FLOAT, _HALF = ir.DataType.FLOAT, ir.DataType.FLOAT16
LARGEST = float(np.finfo(np.float16).max)
# Inputs that were not seen may give values that are this many times as large.
HEADROOM = 4
# Most elements of a tensor whose largest is below this would be subnormal, and lose digits.
_SMALLEST = 2.0**-10
# All floats of these have one type. Powers, exponentials and long sums are left in float32.
_OPERATORS = frozenset(
    """Add Attention AveragePool Clip Concat Conv ConvTranspose Div Erf Expand FastGelu Flatten
    Gather Gelu Gemm GlobalAveragePool GroupQueryAttention HardSigmoid HardSwish
    LayerNormalization LeakyRelu MatMul MaxPool Mul MultiHeadAttention Neg Pad Relu Reshape
    RMSNormalization RotaryEmbedding Shape Sigmoid Slice Softmax Split Squeeze Sub Tanh Transpose
    Unsqueeze Where""".split()
)


def largest_around(nodes: Iterable[ir.Node], ranges: Mapping[str, float]) -> float:
    """Return the largest magnitude that was seen among some nodes' inputs and outputs."""
    values = [value for node in nodes for value in (*node.inputs, *node.outputs) if value]
    return max(ranges.get(str(value.name), 0.0) for value in values)


def convert(model: ir.Model, ranges: Mapping[str, float], judge: Judge) -> None:
    """Change the main graph in place. Its inputs and outputs keep their types."""
    writer = Writer(model)
    # The float16 form of float32 values. Those that came from float16 draw their readers along.
    halves: dict[ir.Value, ir.Value] = {}
    narrow: set[ir.Value] = set()

    def as_half(value: ir.Value | None) -> ir.Value | None:
        if value is None or value.dtype is not _FLOAT:
            return value
        if value not in halves:
            array = reading.constant(value)
            is_computed = array is None
            halves[value] = (
                writer.cast(value, _HALF) if is_computed else writer.constant(array, "e")
            )
        return halves[value]

    for node in list(model.graph):
        writer.origin = node
        if node.op_type == "Cast" and node.outputs[0].dtype is _FLOAT:
            if (source := reading.operand(node, 0)).dtype is _HALF:
                halves[node.outputs[0]] = source
                narrow.add(node.outputs[0])
        if node.op_type not in _OPERATORS or narrow.isdisjoint(node.inputs):
            continue
        floats = [item for item in (*node.inputs, *node.outputs) if item and item.dtype is _FLOAT]
        if not all(item in narrow or _fits(item, ranges) for item in floats):
            continue
        like = [
            ir.val(None, _HALF, item.shape) if item in floats else item for item in node.outputs
        ]
        inputs = [as_half(value) for value in node.inputs]
        results = writer.kernel(node.op_type, inputs, like, node.domain, **node.attributes)
        twin = results[0].producer()
        if twin is None or not judge.is_legal(twin, if_unknown=False):
            continue
        for old, result in zip(node.outputs, results, strict=True):
            if not old.name:
                result.name = ""
            elif old.dtype is _FLOAT:
                writer.replace(old, widened := writer.cast(result, _FLOAT))
                halves[widened] = result
                narrow.add(widened)
            else:
                writer.replace(old, result)
    writer.finish()


def _fits(value: ir.Value, ranges: Mapping[str, float]) -> bool:
    if (array := reading.constant(value)) is not None:
        # A small matrix that is still float32 belongs to a layer that has to stay wide.
        if reading.is_weight(value) and max(array.shape, default=1) < array.size:
            return False
        largest = float(np.abs(array[np.isfinite(array)]).max(initial=0))
    else:
        largest = ranges.get(str(value.name), np.inf) * HEADROOM
    return largest == 0 or _SMALLEST <= largest <= LARGEST
