"""Writes nodes around WebGPU's kernels, so that they meet none of the faults in `quirks`."""

import numpy as np
import onnx_ir as ir

from dispatch.graph import assumptions
from dispatch.graph.reading import attribute, made_by, operand
from dispatch.targets.onnxruntime import empty_inputs
from dispatch.targets.onnxruntime.accuracy_quirks import Steps, typed

USUAL_EPSILON = float(np.float32(1e-5))
# What may stand between attention's Softmax and its MatMul.
_KEEPING = ("Cast", "Where", "Reshape", "Expand")
_STOP_WITHOUT_SCORES = empty_inputs.stop("scores", lambda node: [attribute(node, "axis", -1)])


def in_float64(steps: Steps) -> list[ir.Value]:
    """The device has no float64, so the CPU takes the node."""
    x, (maxima, indices) = operand(steps.node, 0), steps.node.outputs
    like = [typed(ir.DataType.DOUBLE, maxima.shape), indices]
    wide, found = steps.repeat([steps.cast(x, ir.DataType.DOUBLE)], like)
    return [steps.cast(wide, x.dtype), found]


def group_by_group(steps: Steps) -> list[ir.Value]:
    """Convolve each group's channels alone, and join the results."""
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


def rank_finite_keys(steps: Steps) -> list[ir.Value]:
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


def expand_as_int32(steps: Steps) -> list[ir.Value]:
    """The kernel for int32 has no such fault."""
    node, x = steps.node, operand(steps.node, 0)
    like = typed(ir.DataType.INT32, node.outputs[0].shape)
    (wide,) = steps.repeat([steps.cast(x, like.dtype), node.inputs[1]], [like])
    return [steps.cast(wide, x.dtype)]


def broadcast_first(steps: Steps) -> list[ir.Value]:
    """Give both operands the result's shape."""

    def expanded(x: ir.Value, other: ir.Value) -> ir.Value:
        shape = steps("Shape", other, like=typed(ir.DataType.INT64, None))
        return steps("Expand", x, shape, like=typed(x.dtype, steps.node.outputs[0].shape))

    left, right = (operand(steps.node, side) for side in (0, 1))
    return steps.repeat([expanded(left, right), expanded(right, left)])


def addend_as_vector(steps: Steps) -> list[ir.Value]:
    """Give Gemm's addend an axis."""
    *factors, addend = steps.node.inputs
    like = typed(steps.node.outputs[0].dtype, ir.Shape([1]))
    return steps.repeat([*factors, steps("Reshape", addend, steps.editor.integers([1]), like=like)])


def with_usual_epsilon(steps: Steps) -> list[ir.Value]:
    """Scaling the input by s and epsilon by s squared changes no result."""
    x, *rest = steps.node.inputs
    factor = (USUAL_EPSILON / attribute(steps.node, "epsilon")) ** 0.5
    return steps.repeat([steps("Mul", x, factor), *rest], epsilon=USUAL_EPSILON)


def _weighs_values(value: ir.Value) -> bool:
    """Say whether a value is attention's weights, which are too large to copy for a rare case."""
    return any(
        reader.op_type == "MatMul" or (reader.op_type in _KEEPING and _weighs_values(result))
        for reader in value.consumers()
        for result in reader.outputs
    )


def softmax_of_nothing(steps: Steps) -> list[ir.Value] | None:
    """Pad an input that may be empty, or stop if it is attention's."""
    if _weighs_values(steps.node.outputs[0]):
        return _STOP_WITHOUT_SCORES(steps)
    return empty_inputs.pad_every_axis(steps)


def product_over_nothing(steps: Steps) -> list[ir.Value] | None:
    """Pad the summed axis, unless a Softmax has already stopped the run there."""
    left = steps.node.inputs[0]
    while maker := made_by(left, *_KEEPING):
        left = maker.inputs[-1 if maker.op_type == "Where" else 0]
    return None if made_by(left, "Softmax") else empty_inputs.pad_summed_axis(steps)


def and_by_choice(steps: Steps) -> list[ir.Value]:
    """Choose between the right operand and 0."""
    left, right = (operand(steps.node, side) for side in (0, 1))
    zero = steps.editor.constant(np.array(0, np.float32))
    like = typed(ir.DataType.FLOAT, steps.node.outputs[0].shape)
    chosen = steps("Where", left, steps.cast(right, ir.DataType.FLOAT), zero, like=like)
    return [steps.cast(chosen, ir.DataType.BOOL)]
