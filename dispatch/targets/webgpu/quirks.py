"""What the WebGPU provider does that its kernel table does not tell."""

import math

import numpy as np
import onnx_ir as ir

from dispatch.graph import assumptions
from dispatch.graph.reading import attribute, operand
from dispatch.targets.onnxruntime.accuracy_quirks import Steps, typed
from dispatch.targets.protocol import TypedNode
from dispatch.targets.quirks import Effect, Quirk

_FEWEST_FLASH_QUERIES = 32
_LONGEST_RUNNING_SUM = 4096
_FLOATS = ("float16", "float32")


def _may_use_flash_attention(node: TypedNode) -> bool:
    query, key, value = (node.shape(position) or (None,) * 3 for position in range(3))
    is_short = isinstance(query[1], int) and query[1] < _FEWEST_FLASH_QUERIES
    return not is_short and key[-1] == value[-1]


def _broadcasts_flags(node: TypedNode) -> bool:
    is_known = all(shape is not None and None not in shape for shape in node.shapes)
    return node.inputs[1] == "tensor(bool)" and (len(set(node.shapes)) > 1 or not is_known)


def _may_broadcast(node: TypedNode) -> bool:
    has_one = any(shape is None or 1 in shape for shape in node.shapes)
    return len(node.inputs) > 1 and (has_one or "..." in node.attribute("equation", ""))


def _is_long(node: TypedNode) -> bool:
    shape, axis = node.shape(), node.constant(1)
    size = shape[axis] if shape and isinstance(axis, int) else None
    return isinstance(size, int) and size > _LONGEST_RUNNING_SUM


def _is_empty(node: TypedNode) -> bool:
    return not math.prod(size for size in node.shape() or () if isinstance(size, int))


def _in_float64(steps: Steps) -> list[ir.Value]:
    """The device has no float64, so the CPU takes the node."""
    x, (maxima, indices) = operand(steps.node, 0), steps.node.outputs
    like = [typed(ir.DataType.DOUBLE, maxima.shape), indices]
    wide, found = steps.repeat([steps.cast(x, ir.DataType.DOUBLE)], like)
    return [steps.cast(wide, x.dtype), found]


def _group_by_group(steps: Steps) -> list[ir.Value]:
    node, vector = steps.node, steps.editor.integers
    count, outputs = attribute(node, "group"), [typed(node.outputs[0].dtype, None)]
    filters = (operand(node, 1).shape or ir.Shape([])).numpy()

    def part(x: ir.Value | None, axis: int, size: int, number: int) -> ir.Value | None:
        bounds = (vector([item]) for item in (number * size, (number + 1) * size, axis))
        return x and steps("Slice", x, *bounds, like=outputs[0])

    cuts = [(1, filters[1]), (0, filters[0] // count), (0, filters[0] // count)]
    parts = [
        [part(x, *cut, number) for x, cut in zip(node.inputs, cuts, strict=False)]
        for number in range(count)
    ]
    results = [steps.repeat(inputs, outputs, group=1)[0] for inputs in parts]
    return [steps("Concat", *results, like=node.outputs[0], axis=1)]


def _has_groups_in_three_axes(node: TypedNode) -> bool:
    filters = node.shape(1) or ()
    is_static = all(isinstance(size, int) for size in filters)
    return len(filters) == 5 and is_static and node.attribute("group", 1) > 1


def _rank_nan_highest(steps: Steps) -> list[ir.Value]:
    """Infinity stands for NaN, and the largest float32 for infinity."""
    node, x = steps.node, operand(steps.node, 0)
    capped = steps("Min", steps.cast(x, ir.DataType.FLOAT), float(np.finfo(np.float32).max))
    is_number = steps("Equal", x, x, like=typed(ir.DataType.BOOL, x.shape))
    infinity = steps.editor.constant(np.array(math.inf, np.float32))
    keys = steps("Where", is_number, capped, infinity, like=capped)
    like = [typed(keys.dtype, node.outputs[0].shape), node.outputs[1]]
    _, indices = steps.repeat([keys, node.inputs[1]], like)
    axis = attribute(node, "axis", -1)
    return [steps("GatherElements", x, indices, like=node.outputs[0], axis=axis), indices]


def _through_int32(steps: Steps) -> list[ir.Value]:
    return steps.repeat([steps.cast(operand(steps.node, 0), ir.DataType.INT32)])


QUIRKS = [
    Quirk(
        "com.microsoft::MultiHeadAttention com.microsoft::GroupQueryAttention",
        Effect.WRONG,
        "from 32 queries on, WebGPU's {node} gives wrong weights on at least one Vulkan driver",
        when=_may_use_flash_attention,
    ),
    Quirk("ReduceLogSumExp", Effect.WRONG, "the exponentials of WebGPU's {node} overflow"),
    Quirk("Pow", Effect.WRONG, "WebGPU computes {node} in float32", dtypes=["int32", "uint32"]),
    Quirk("Einsum", Effect.WRONG, "WebGPU's {node} does not broadcast", when=_may_broadcast),
    Quirk("Einsum", Effect.SLOW, "WebGPU's {node} is a plain loop", cost=20),
    Quirk(
        "CumSum",
        Effect.WRONG,
        "WebGPU's {node} adds up each running sum afresh, term by term",
        dtypes=_FLOATS,
        when=_is_long,
    ),
    Quirk(
        "Cast",
        Effect.WRONG,
        "WebGPU's {node} turns a negative number into 0, where PyTorch wraps it",
        dtypes=_FLOATS,
        when=lambda node: node.outputs == ("tensor(uint8)",),
        workaround=_through_int32,
    ),
    Quirk(
        "TopK",
        Effect.WRONG,
        "WebGPU's {node} leaves the numbers around a NaN unsorted",
        when=lambda node: not assumptions.is_finite(),
        workaround=_rank_nan_highest,
    ),
    Quirk("Where", Effect.FAILS, "WebGPU cannot broadcast in {node}", when=_broadcasts_flags),
    Quirk("ReduceMax ReduceMin", Effect.FAILS, "WebGPU's {node} needs elements", when=_is_empty),
    Quirk(
        "MaxPool",
        Effect.FAILS,
        "WebGPU's {node} gives no indices",
        dtypes=_FLOATS,
        when=lambda node: len(node.outputs) > 1,
        workaround=_in_float64,
    ),
    Quirk(
        "Conv",
        Effect.FAILS,
        "WebGPU's {node} has no groups in three dimensions",
        when=_has_groups_in_three_axes,
        workaround=_group_by_group,
    ),
    Quirk(
        "ScatterND ScatterElements",
        Effect.FAILS,
        "WebGPU cannot run {node} with a reduction",
        dtypes=["float16"],
        when=lambda node: node.attribute("reduction", "none") != "none",
    ),
    Quirk(
        "Resize",
        Effect.FAILS,
        "WebGPU's {node} has no antialiasing",
        when=lambda node: node.attribute("antialias"),
    ),
    Quirk(
        "BatchNormalization",
        Effect.FAILS,
        "WebGPU's {node} has no training mode",
        when=lambda node: node.attribute("training_mode"),
    ),
]
