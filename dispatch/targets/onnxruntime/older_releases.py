"""The wrong values of earlier releases. `python -m conformance.releases` checks the ranges."""

import math
import sys

import numpy as np
import onnx_ir as ir

from dispatch.graph import assumptions
from dispatch.graph.reading import attribute, operand, sizes_of
from dispatch.targets.onnxruntime.accuracy_quirks import Steps, typed
from dispatch.targets.protocol import TypedNode
from dispatch.targets.quirks import Effect, Quirk

ACCURATE_LAYER_NORM = (1, 30)
_FLOATS = ("float16", "float32", "float64")
_FIRST_WITH_AXES_AS_INPUT = 18


def _may_meet_nan(node: TypedNode) -> bool:
    return bool(node.shapes) and not assumptions.is_finite()


def _pass_on_what_is_not_finite(steps: Steps) -> list[ir.Value]:
    """Erf(NaN) is NaN, and Sqrt(inf) is inf."""
    x = operand(steps.node, 0)
    flags = typed(ir.DataType.BOOL, x.shape)
    if steps.node.op_type == "Erf":
        is_passed = steps("IsNaN", x, like=flags)
    else:
        is_passed = steps("Equal", x, math.inf, like=flags)
    return [steps("Where", is_passed, x, *steps.repeat([x]), like=x)]


def centre_first(steps: Steps) -> list[ir.Value] | None:
    """Taking the mean away beforehand changes no result but the mean."""
    node, x = steps.node, operand(steps.node, 0)
    first, rank = attribute(node, "axis", -1), len(sizes_of(x) or ())
    axes, any_shape = list(range(first, rank if first >= 0 else 0)), typed(x.dtype, None)
    if steps.editor.opset < _FIRST_WITH_AXES_AS_INPUT:
        mean = steps("ReduceMean", x, like=any_shape, axes=axes)
    else:
        mean = steps("ReduceMean", x, steps.editor.integers(axes), like=any_shape)
    results = steps.repeat([steps("Sub", x, mean), *node.inputs[1:]])
    if len(results) > 1 and results[1].dtype is not None:
        results[1] = steps("Add", results[1], steps.cast(mean, results[1].dtype))
    return results


def _rank_nan_highest(steps: Steps) -> list[ir.Value]:
    """In float64 a very large number can stand for infinity, and infinity for NaN."""
    node, x = steps.node, operand(steps.node, 0)
    wide = steps("Clip", steps.cast(x, ir.DataType.DOUBLE), None, sys.float_info.max)
    is_nan = steps("IsNaN", x, like=typed(ir.DataType.BOOL, x.shape))
    infinity = steps.editor.constant(np.array(math.inf))
    keys = steps("Where", is_nan, infinity, wide, like=wide)
    like = [typed(keys.dtype, node.outputs[0].shape), node.outputs[1]]
    _, indices = steps.repeat([keys, node.inputs[1]], like)
    axis = attribute(node, "axis", -1)
    return [steps("GatherElements", x, indices, like=node.outputs[0], axis=axis), indices]


def _drop_window_in_padding(steps: Steps) -> list[ir.Value] | None:
    """Keep only the windows that start before the input's end."""
    node, x, vector = steps.node, operand(steps.node, 0), steps.editor.integers
    count, like = len(attribute(node, "kernel_shape")), typed(ir.DataType.INT64, None)
    axes, strides = vector(range(2, 2 + count)), attribute(node, "strides", [1] * count)
    before = attribute(node, "pads", [0] * count)[:count]
    sizes = steps("Gather", steps("Shape", x, like=like), axes)
    rounded_up = steps("Add", sizes, vector([*np.add(before, strides) - 1]))
    ends = steps("Div", rounded_up, vector(strides))
    results = steps.repeat([x], [typed(value.dtype, None) for value in node.outputs])
    return [
        steps("Slice", new, vector([0] * count), ends, axes, like=old)
        for new, old in zip(results, node.outputs, strict=True)
    ]


def _has_further_axes(node: TypedNode) -> bool:
    axis, rank = node.attribute("axis", -1), len(node.shape() or ())
    return bool(len(node.shape(1) or ()) > (-axis if axis < 0 else rank - axis))


BROADCAST_SCALE = Quirk(
    "RMSNormalization",
    Effect.FAILS,
    "{node} takes a scale only for the axes that it normalises",
    when=_has_further_axes,
)
QUIRKS = [
    BROADCAST_SCALE._replace(fixed_in=(1, 24)),
    Quirk(
        "TopK",
        Effect.WRONG,
        "ONNX Runtime's {node} leaves the numbers around a NaN unsorted",
        dtypes=_FLOATS,
        when=_may_meet_nan,
        fixed_in=(1, 32),
        workaround=_rank_nan_highest,
    ),
    Quirk(
        "AveragePool MaxPool",
        Effect.WRONG,
        "ONNX Runtime's {node} adds a window that lies in the padding",
        when=lambda node: node.attribute("ceil_mode"),
        fixed_in=(1, 21),
        workaround=_drop_window_in_padding,
    ),
    Quirk(
        "Clip Max Min ReduceMax ReduceMin Sign",
        Effect.WRONG,
        "ONNX Runtime's {node} misorders numbers beyond 2**31",
        dtypes=["int64"],
        when=lambda node: node.shapes,
        since=(1, 21),
        fixed_in=(1, 32),
    ),
    Quirk(
        "Mod",
        Effect.WRONG,
        "ONNX Runtime computes {node} in float64, which rounds beyond 2**53",
        dtypes=["int64", "uint64"],
        when=lambda node: node.attribute("fmod"),
        fixed_in=(1, 32),
    ),
    Quirk(
        "Max Min",
        Effect.WRONG,
        "ONNX Runtime's {node} loses NaN",
        dtypes=_FLOATS,
        when=_may_meet_nan,
        fixed_in=(1, 20),
    ),
    Quirk(
        "PRelu",
        Effect.WRONG,
        "ONNX Runtime's {node} multiplies infinity by 0",
        dtypes=_FLOATS,
        when=_may_meet_nan,
        fixed_in=(1, 27),
    ),
    Quirk(
        "Erf",
        Effect.WRONG,
        "ONNX Runtime's {node} gives 1 for NaN",
        when=_may_meet_nan,
        fixed_in=(1, 27),
        workaround=_pass_on_what_is_not_finite,
    ),
    Quirk(
        "Sqrt",
        Effect.WRONG,
        "ONNX Runtime's {node} gives NaN for infinity",
        dtypes=["float16", "float32"],
        when=_may_meet_nan,
        fixed_in=(1, 21),
        workaround=_pass_on_what_is_not_finite,
    ),
    Quirk(
        "LayerNormalization",
        Effect.WRONG,
        "ONNX Runtime's {node} loses the variance of data with a large mean",
        fixed_in=ACCURATE_LAYER_NORM,
        workaround=centre_first,
    ),
    Quirk(
        "Attention",
        Effect.WRONG,
        "ONNX Runtime's {node} mixes up heads, or gives NaN for a query that sees no key",
        fixed_in=(1, 28),
    ),
    Quirk(
        "com.microsoft::MultiHeadAttention",
        Effect.WRONG,
        "ONNX Runtime's {node} does not broadcast its bias",
        when=lambda node: any(node.inputs[5:6]),
        fixed_in=(1, 21),
    ),
]
