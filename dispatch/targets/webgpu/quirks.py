"""What the WebGPU provider does that its kernel table does not tell."""

from typing import Any

import numpy as np
import onnx_ir as ir

from dispatch.graph import assumptions
from dispatch.graph.reading import attribute, made_by, operand, sizes_of
from dispatch.targets.onnxruntime import empty_inputs, older_releases
from dispatch.targets.onnxruntime.accuracy_quirks import Steps, typed
from dispatch.targets.onnxruntime.empty_inputs import may_be_empty
from dispatch.targets.protocol import TypedNode
from dispatch.targets.quirks import Effect, Quirk
from dispatch.targets.wasm import browsers
from dispatch.targets.webgpu import sums

_FEWEST_FLASH_QUERIES = 32
_LONGEST_RUNNING_SUM = 4096
_LARGEST_EXACT_HALF = 2048
_USUAL_EPSILON = float(np.float32(1e-5))
_FLOATS = ("float16", "float32")
# What may stand between attention's Softmax and its MatMul.
_KEEPING = ("Cast", "Where", "Reshape", "Expand")
_STOP_WITHOUT_SCORES = empty_inputs.stop("scores", lambda node: [attribute(node, "axis", -1)])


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


def _rank_finite_keys(steps: Steps) -> list[ir.Value]:
    """Sort a quarter of each number, which leaves room for the infinities and for NaN."""
    node, x = steps.node, operand(steps.node, 0)
    largest = float(np.finfo(np.float32).max)
    keys = steps("Mul", steps.cast(x, ir.DataType.FLOAT), 0.25)
    keys = steps("Clip", keys, -largest / 2, largest / 2)
    if not assumptions.is_finite():
        is_number = steps("Equal", x, x, like=typed(ir.DataType.BOOL, x.shape))
        for_nan = steps.editor.constant(np.array(largest * 0.75, np.float32))
        keys = steps("Where", is_number, keys, for_nan, like=keys)
    like = [typed(keys.dtype, node.outputs[0].shape), node.outputs[1]]
    _, indices = steps.repeat([keys, node.inputs[1]], like)
    axis = attribute(node, "axis", -1)
    return [steps("GatherElements", x, indices, like=node.outputs[0], axis=axis), indices]


def _expand_as_int32(steps: Steps) -> list[ir.Value]:
    node, x = steps.node, operand(steps.node, 0)
    like = typed(ir.DataType.INT32, node.outputs[0].shape)
    (wide,) = steps.repeat([steps.cast(x, like.dtype), node.inputs[1]], [like])
    return [steps.cast(wide, x.dtype)]


def _addend_as_vector(steps: Steps) -> list[ir.Value]:
    *factors, addend = steps.node.inputs
    like = typed(steps.node.outputs[0].dtype, ir.Shape([1]))
    return steps.repeat([*factors, steps("Reshape", addend, steps.editor.integers([1]), like=like)])


def _epsilon_ratio(node: TypedNode) -> float:
    return float(np.float32(node.attribute("epsilon", _USUAL_EPSILON))) / _USUAL_EPSILON


def _can_be_scaled(node: TypedNode) -> bool:
    """A larger factor, or any in float16, could make the squares overflow."""
    return node.inputs[0] == "tensor(float)" and _epsilon_ratio(node) > 1e-4


def _with_usual_epsilon(steps: Steps) -> list[ir.Value]:
    """Scaling the input by s and epsilon by s squared changes no result."""
    x, *rest = steps.node.inputs
    factor = (_USUAL_EPSILON / attribute(steps.node, "epsilon")) ** 0.5
    return steps.repeat([steps("Mul", x, factor), *rest], epsilon=_USUAL_EPSILON)


def _weighs_values(value: ir.Value) -> bool:
    """Say whether a value is attention's weights, which are too large to copy for a rare case."""
    return any(
        reader.op_type == "MatMul" or (reader.op_type in _KEEPING and _weighs_values(result))
        for reader in value.consumers()
        for result in reader.outputs
    )


def _softmax_of_nothing(steps: Steps) -> list[ir.Value] | None:
    if _weighs_values(steps.node.outputs[0]):
        return _STOP_WITHOUT_SCORES(steps)
    return empty_inputs.pad_every_axis(steps)


def _product_over_nothing(steps: Steps) -> list[ir.Value] | None:
    left = steps.node.inputs[0]
    while maker := made_by(left, *_KEEPING):
        left = maker.inputs[-1 if maker.op_type == "Where" else 0]
    return None if made_by(left, "Softmax") else empty_inputs.pad_summed_axis(steps)


def _and_by_choice(steps: Steps) -> list[ir.Value]:
    left, right = (operand(steps.node, side) for side in (0, 1))
    zero = steps.editor.constant(np.array(0, np.float32))
    like = typed(ir.DataType.FLOAT, steps.node.outputs[0].shape)
    chosen = steps("Where", left, steps.cast(right, ir.DataType.FLOAT), zero, like=like)
    return [steps.cast(chosen, ir.DataType.BOOL)]


# Placement writes And nodes of its own, so this is applied after it.
BROADCASTING_AND = Quirk(
    "And",
    Effect.WRONG,
    "WebGPU's {node} reuses a shader that it compiled for operands that broadcast otherwise",
    when=_broadcasts_flags,
    workaround=_and_by_choice,
)
_STALE_EPSILON = "WebGPU's {node} reuses a shader that it compiled for another epsilon"
QUIRKS = [
    Quirk(
        "InstanceNormalization",
        Effect.WRONG,
        _STALE_EPSILON,
        when=lambda node: _epsilon_ratio(node) != 1 and _can_be_scaled(node),
        workaround=_with_usual_epsilon,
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
        workaround=_rank_finite_keys,
    ),
    *(
        Quirk(op_types, Effect.WRONG, "{node} needs elements", when=may_be_empty, workaround=mend)
        for op_types, mend in [
            ("ReduceMax ReduceMin", empty_inputs.pad_every_axis),
            ("TopK", empty_inputs.pad_rows),
            ("Softmax", _softmax_of_nothing),
            ("MatMul", empty_inputs.vector_as_column),
            ("MatMul", _product_over_nothing),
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
        workaround=_addend_as_vector,
    ),
    Quirk(
        "Expand",
        Effect.WRONG,
        "WebGPU cannot run {node} on a single number",
        dtypes=["uint8"],
        when=lambda node: all(size == 1 for size in node.shape() or ()),
        workaround=_expand_as_int32,
    ),
    older_releases.BROADCAST_SCALE,
    Quirk("Where", Effect.FAILS, "WebGPU cannot broadcast in {node}", when=_broadcasts_flags),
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
