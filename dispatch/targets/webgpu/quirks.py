"""What the WebGPU provider does that its kernel table does not tell."""

from typing import Any

import numpy as np
import onnx_ir as ir

from dispatch.graph.reading import sizes_of
from dispatch.targets.onnxruntime import empty_inputs, older_releases
from dispatch.targets.onnxruntime.empty_inputs import may_be_empty
from dispatch.targets.protocol import TypedNode
from dispatch.targets.quirks import Effect, Quirk
from dispatch.targets.wasm import browsers
from dispatch.targets.webgpu import kernel_faults, sums

_FEWEST_FLASH_QUERIES = 32
_LONGEST_RUNNING_SUM = 4096
_LARGEST_EXACT_HALF = 2048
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


def _may_be_long(node: TypedNode) -> bool:
    shape, axis = node.shape(), node.constant(1)
    size = shape[axis] if shape and isinstance(axis, int) else None
    return bool(shape) and (not isinstance(size, int) or size > _LONGEST_RUNNING_SUM)


def _may_reach_far(node: TypedNode) -> bool:
    image, filters = node.shape() or (None,) * 3, node.shape(1) or (None,) * 3
    sizes: list[Any] = [*image[2:], *filters[2:]]
    if not all(isinstance(size, int) for size in sizes):
        return True
    steps = [*node.attribute("strides", [1]), *node.attribute("dilations", [1])]
    return bool(2 * max(sizes) * max(steps) > _LARGEST_EXACT_HALF)


def _axes_of_rows(node: ir.Node) -> range:
    """Return the axes of ScatterND's data that its indices do not choose along."""
    data, indices = (sizes_of(value) or () for value in node.inputs[:2])
    return range(indices[-1] if indices and isinstance(indices[-1], int) else 0, len(data))


def _has_groups_in_three_axes(node: TypedNode) -> bool:
    filters = node.shape(1) or ()
    is_static = all(isinstance(size, int) for size in filters)
    return len(filters) == 5 and is_static and node.attribute("group", 1) > 1


def _may_broadcast_last_axis(node: TypedNode) -> bool:
    shapes = [(None,) if shape is None else shape for shape in node.shapes]
    if not shapes or any({*shape} <= {1} for shape in shapes):
        return False
    return shapes[0][-1] is None or shapes[0][-1] != shapes[1][-1]


def _epsilon_ratio(node: TypedNode) -> float:
    """Return the node's epsilon over the usual one, both as the float32 that a file stores."""
    usual = kernel_faults.USUAL_EPSILON
    return float(np.float32(node.attribute("epsilon", usual))) / usual


def _can_be_scaled(node: TypedNode) -> bool:
    """A larger factor, or any in float16, could make the squares overflow."""
    return node.inputs[0] == "tensor(float)" and _epsilon_ratio(node) > 1e-4


# Placement writes And nodes of its own, so this is applied after it.
BROADCASTING_AND = Quirk(
    "And",
    Effect.WRONG,
    "WebGPU's {node} reuses a shader that it compiled for operands that broadcast otherwise",
    when=_broadcasts_flags,
    workaround=kernel_faults.and_by_choice,
)
# Guards write an Expand of their own, so this is applied again after them.
SINGLE_BYTE = Quirk(
    "Expand",
    Effect.WRONG,
    "WebGPU cannot run {node} on a single number",
    dtypes=["uint8"],
    when=lambda node: all(size == 1 for size in node.shape() or ()),
    workaround=kernel_faults.expand_as_int32,
)
_STALE_EPSILON = "WebGPU's {node} reuses a shader that it compiled for another epsilon"
QUIRKS = [
    Quirk(
        "InstanceNormalization",
        Effect.WRONG,
        _STALE_EPSILON,
        when=lambda node: _epsilon_ratio(node) != 1 and _can_be_scaled(node),
        workaround=kernel_faults.with_usual_epsilon,
    ),
    Quirk(
        "InstanceNormalization",
        Effect.WRONG,
        _STALE_EPSILON,
        when=lambda node: _epsilon_ratio(node) != 1 and not _can_be_scaled(node),
    ),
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
        when=_may_be_long,
        workaround=sums.running_sum_by_blocks,
    ),
    Quirk(
        "ReduceSum ReduceMean ReduceL1 ReduceL2 ReduceSumSquare AveragePool GlobalAveragePool",
        Effect.WRONG,
        "WebGPU's {node} adds up in float16",
        dtypes=["float16"],
        workaround=sums.in_float32,
    ),
    Quirk(
        "MatMul",
        Effect.WRONG,
        "WebGPU's {node} of two vectors adds term by term",
        dtypes=_FLOATS,
        when=lambda node: [len(shape or ()) for shape in node.shapes] == [1, 1],
        workaround=sums.dot_by_reduction,
    ),
    Quirk(
        "ConvTranspose",
        Effect.WRONG,
        "WebGPU's {node} computes positions in float16, which are inexact from 2,048 on",
        dtypes=["float16"],
        when=_may_reach_far,
        workaround=sums.in_float32,
    ),
    Quirk(
        "Resize",
        Effect.FAILS,
        "WebGPU cannot run a cubic {node}",
        dtypes=["float16"],
        when=lambda node: node.attribute("mode") == "cubic",
        workaround=sums.in_float32,
    ),
    Quirk(
        "ScatterND",
        Effect.WRONG,
        "WebGPU's {node} ends the process where it writes rows that have no elements",
        when=may_be_empty,
        workaround=empty_inputs.stop("elements", _axes_of_rows),
    ),
    browsers.WRAPPING_CAST,
    Quirk(
        "TopK",
        Effect.WRONG,
        "WebGPU's {node} pads with the largest float, and leaves the numbers around a NaN unsorted",
        dtypes=_FLOATS,
        workaround=kernel_faults.rank_finite_keys,
    ),
    *(
        Quirk(op_types, Effect.WRONG, "{node} needs elements", when=may_be_empty, workaround=mend)
        for op_types, mend in [
            ("ReduceMax ReduceMin", empty_inputs.pad_every_axis),
            ("TopK", empty_inputs.pad_rows),
            ("Softmax", kernel_faults.softmax_of_nothing),
            ("MatMul", empty_inputs.vector_as_column),
            ("MatMul", kernel_faults.product_over_nothing),
        ]
    ),
    empty_inputs.EMPTY_SPLIT,
    Quirk(
        "Conv AveragePool MaxPool InstanceNormalization",
        Effect.LIMITED,
        "WebGPU's {node} may raise an error where a dynamic size is 0",
        when=may_be_empty,
    ),
    Quirk(
        "Gemm",
        Effect.WRONG,
        "WebGPU's {node} ends the process on an addend without axes",
        when=lambda node: any(node.inputs[2:]) and node.shape(2) == (),
        workaround=kernel_faults.addend_as_vector,
    ),
    SINGLE_BYTE,
    Quirk(
        "Pow",
        Effect.FAILS,
        "WebGPU cannot run {node} where it broadcasts along the last axis",
        when=_may_broadcast_last_axis,
        workaround=kernel_faults.broadcast_first,
    ),
    older_releases.BROADCAST_SCALE,
    Quirk("Where", Effect.FAILS, "WebGPU cannot broadcast in {node}", when=_broadcasts_flags),
    Quirk(
        "MaxPool",
        Effect.FAILS,
        "WebGPU's {node} gives no indices",
        dtypes=_FLOATS,
        when=lambda node: len(node.outputs) > 1,
        workaround=kernel_faults.in_float64,
    ),
    Quirk(
        "Conv",
        Effect.FAILS,
        "WebGPU's {node} has no groups in three dimensions",
        when=_has_groups_in_three_axes,
        workaround=kernel_faults.group_by_group,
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
