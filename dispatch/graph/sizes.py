"""Follows sizes through the integer vectors that compute shapes, and types what is untyped."""

import math

import numpy as np
import onnx_ir as ir

from dispatch.graph import evaluation, inference
from dispatch.graph.editing import Editor, refine
from dispatch.graph.reading import (
    Size,
    Sizes,
    attribute,
    bodies,
    constant,
    integers,
    operand,
    sizes_of,
)
from dispatch.graph.values import Value, parse_type

_MAX_RANK = 32
_KEEPING_ELEMENTS = frozenset({"Identity", "Reshape", "Squeeze", "Unsqueeze"})
_FOLLOWED = _KEEPING_ELEMENTS | {"Shape", "Size", "Concat", "Gather", "Slice"}


def contents(editor: Editor, value: ir.Value | None) -> Sizes | None:
    """Return the elements of an int64 vector or scalar, as far as they are known."""
    if value is None or value.dtype is not ir.DataType.INT64:
        return None
    if value in editor.contents:
        return editor.contents[value]
    shape = sizes_of(value)
    count = None if shape is None or len(shape) > 1 else shape[0] if shape else 1
    if not isinstance(count, int) or count > _MAX_RANK:
        return None
    array = constant(value)
    return (None,) * count if array is None else tuple(array.reshape(-1).tolist())


def follow(editor: Editor, node: ir.Node) -> Sizes | None:
    """Record and return the elements of a node's result, if they are sizes."""
    if node.op_type not in _FOLLOWED or node.outputs[0].dtype is not ir.DataType.INT64:
        return None
    shape = sizes_of(node.outputs[0])
    if shape is None or len(shape) > 1 or (found := _elements(editor, node)) is None:
        return None
    refine(node.outputs[0], (len(found),) * len(shape))
    editor.contents[node.outputs[0]] = found
    return found


def fold(editor: Editor, node: ir.Node, elements: Sizes) -> bool:
    """Replace a node whose elements are all fixed sizes by a constant."""
    if not all(isinstance(element, int) for element in elements):
        return False
    array = np.array(elements, np.int64)
    is_scalar = sizes_of(node.outputs[0]) == ()
    return editor.replace(node, editor.constant(array.reshape(()) if is_scalar else array))


def _elements(editor: Editor, node: ir.Node) -> Sizes | None:
    if node.op_type in ("Shape", "Size"):
        if (shape := sizes_of(node.inputs[0])) is None:
            return None
        if node.op_type == "Shape":
            return shape[attribute(node, "start") : attribute(node, "end")]
        fixed = [size for size in shape if isinstance(size, int)]
        return (math.prod(fixed),) if len(fixed) == len(shape) else None
    if node.op_type == "Concat":
        parts = [contents(editor, value) for value in node.inputs]
        return None if None in parts else tuple(size for part in parts for size in part or ())
    source = contents(editor, node.inputs[0])
    if source is None or node.op_type in _KEEPING_ELEMENTS:
        return source
    if node.op_type == "Gather":
        indices = integers(node, "indices", 1)
        if indices is None or not all(-len(source) <= index < len(source) for index in indices):
            return None
        return tuple(source[index] for index in indices)
    starts, ends = integers(node, "starts", 1), integers(node, "ends", 2)
    steps = integers(node, "steps", 4, [1])
    if not starts or not ends or not steps or not steps[0]:
        return None
    return source[evaluation.slice_of(starts[0], ends[0], steps[0], len(source))]


def infer(editor: Editor, node: ir.Node) -> None:
    """Fill the gaps in the types and shapes of a node's results."""
    if all(value.type is not None and _is_whole(sizes_of(value)) for value in node.outputs):
        return
    if bodies(node) or node.op_type == "Constant":
        return
    try:
        key = "", node.op_type, editor.opset
        typings = inference.infer(
            key, list(map(_readable, node.inputs)), node.attributes, len(node.outputs)
        )
    except inference.InvalidNodeError:
        # The node may be in a branch that is never taken. The audit reports it if need be.
        return
    for value, (kind, shape) in zip(node.outputs, typings, strict=True):
        if value.type is None and kind is not None:
            value.type = parse_type(kind)
        refine(value, shape)
    refine(node.outputs[0], _from_contents(editor, node))


def _readable(value: ir.Value | None) -> ir.Value | None:
    """Wrap a constant in our own `Value`, the only kind whose contents inference reads."""
    if value is None or type(value) is Value or value.dtype is not ir.DataType.INT64:
        return value
    twin = Value(type=value.type, shape=value.shape)
    twin.array = constant(value)
    return twin


def _is_whole(shape: Sizes | None) -> bool:
    return shape is not None and None not in shape


def _from_contents(editor: Editor, node: ir.Node) -> Sizes | None:
    """onnx infers nothing from a shape operand that is not constant."""
    if node.op_type == "ConstantOfShape":
        return contents(editor, node.inputs[0])
    if node.op_type not in ("Reshape", "Expand"):
        return None
    source, wanted = sizes_of(operand(node, 0)), contents(editor, node.inputs[1])
    if wanted is None:
        return None
    if node.op_type == "Reshape":
        copies = not attribute(node, "allowzero", 0)
        return tuple(_reshaped(size, axis, source, copies) for axis, size in enumerate(wanted))
    if source is None:
        return None
    rank = max(len(source), len(wanted))
    source, wanted = ((1,) * (rank - len(shape)) + shape for shape in (source, wanted))
    return tuple(map(_broadcast, source, wanted))


def _reshaped(size: Size, axis: int, source: Sizes | None, zero_copies: bool) -> Size:
    if not zero_copies or (isinstance(size, int) and size):
        return None if size == -1 else size
    # A symbolic size may be 0, which Reshape reads as the operand's own size.
    copied = source[axis] if source is not None and axis < len(source) else None
    return copied if size in (0, copied) else None


def _broadcast(first: Size, second: Size) -> Size:
    if first in (1, second):
        return second
    if second == 1 or isinstance(first, int):
        return first
    return second if isinstance(second, int) else None
