"""Patterns that restate a node of an older opset as a newer one spells it."""

from typing import Any

from onnxscript import opset20

from dispatch.graph.typed_nodes import TypedNode
from dispatch.graph.values import op
from dispatch.legalising.pattern import pattern
from dispatch.legalising.patterns.older_forms import REDUCTIONS, SOFTMAXES

op20: Any = opset20


@pattern("ReduceSum", since=13)
@pattern(REDUCTIONS, since=18)
def reduction_with_axes_input(x: Any, *, axes: Any, keepdims: int, node: TypedNode) -> Any:
    """The axes became an input."""
    return getattr(op, node.op_type)(x, list(axes), keepdims=keepdims)


@pattern(["Squeeze", "Unsqueeze"], since=13)
def unit_axes_as_input(x: Any, *, axes: Any, node: TypedNode) -> Any:
    """The axes became an input."""
    return getattr(op, node.op_type)(x, list(axes))


@pattern("Split", since=13)
def split_with_lengths_input(
    x: Any, *, axis: int, split: Any = None, node: TypedNode, written_opset: int
) -> Any:
    """The lengths became an input, and from opset 18 equal parts must be counted."""
    if split is not None:
        return op.Split(x, list(split), axis=axis)
    if not written_opset < 18 <= node.opset:
        raise NotImplementedError("it has the new form already")
    return op.Split(x, axis=axis, num_outputs=len(node.outputs))


@pattern(SOFTMAXES, since=13)
def softmax_of_flattened_axes(x: Any, *, axis: int, node: TypedNode, written_opset: int) -> Any:
    """The old operator took all axes from `axis` on as one."""
    if written_opset >= 13:
        raise NotImplementedError("it has the new form already")
    rows = getattr(op, node.op_type)(op.Flatten(x, axis=axis), axis=-1)
    return op.Reshape(rows, op.Shape(x), allowzero=1)


@pattern("DFT", since=20)
def transform_with_axis_input(
    signal: Any, length: Any = None, *, axis: int, inverse: int, onesided: int
) -> Any:
    """Opset 20 made the axis an input."""
    return op20.DFT(signal, length, axis, inverse=inverse, onesided=onesided)


@pattern("GridSample", since=20)
def sampling_with_new_mode_names(x: Any, grid: Any, *, mode: str, **attributes: Any) -> Any:
    """Opset 20 takes any number of axes, so its modes lost their `bi`."""
    if not mode.startswith("bi"):
        raise NotImplementedError("the mode has its new name already")
    return op20.GridSample(x, grid, mode=mode.removeprefix("bi"), **attributes)


@pattern("RoiAlign", since=16)
def regions_with_coordinate_mode(*inputs: Any, written_opset: int, **attributes: Any) -> Any:
    """Opset 16 shifts by half a pixel, unless it is told not to."""
    if written_opset >= 16:
        raise NotImplementedError("it has the new form already")
    return op.RoiAlign(*inputs, coordinate_transformation_mode="output_half_pixel", **attributes)
