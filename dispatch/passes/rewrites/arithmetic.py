"""Rewrites of arithmetic, logic and casts that keep every bit, for NaN and signed zero too."""

import numpy as np
import onnx_ir as ir

from dispatch import dtypes
from dispatch.graph import sizes
from dispatch.graph.editing import Editor
from dispatch.graph.reading import (
    attribute,
    broadcasts_into,
    constant,
    is_used,
    is_weight,
    made_by,
    operand,
    optional,
    sizes_of,
)
from dispatch.passes.rewrites.rewrite import rewrite

_NEUTRAL = {"Add": -0.0, "Sub": 0.0, "Mul": 1, "Div": 1, "Pow": 1, "And": 1, "Or": 0, "Xor": 0}
_COMMUTATIVE = frozenset({"Add", "Mul", "And", "Or", "Xor"})

# Casts between other types, such as float8, have rules of their own for values out of range.
_NAMES = "bool int8 uint8 int16 int32 int64 float16 bfloat16 float32 float64".split()
_COMMON = {dtypes.TO_ONNX[dtype]: dtype for dtype in map(dtypes.named, _NAMES)}


@rewrite(*_NEUTRAL)
def drop_neutral_operand(editor: Editor, node: ir.Node) -> bool:
    """The constant has the very bits of the neutral element. For addition that is -0, not 0."""
    for position in (1, 0) if node.op_type in _COMMUTATIVE else (1,):
        given, other = operand(node, position), operand(node, 1 - position)
        # A weight that is neutral by chance stays, so that the layer can still be recognised.
        if is_weight(given) and sizes_of(given) != ():
            continue
        array = constant(given)
        if array is None or not broadcasts_into(array.shape, sizes_of(other)):
            continue
        neutral = np.array(_NEUTRAL[node.op_type]).astype(array.dtype)
        if array.tobytes() == neutral.tobytes() * array.size:
            return editor.replace(node, other)
    return False


@rewrite("Not", "Neg")
def drop_double_negation(editor: Editor, node: ir.Node) -> bool:
    """Applying the operator twice gives the operand back, even for the least integer."""
    first = made_by(node.inputs[0], node.op_type)
    return first is not None and editor.replace(node, operand(first, 0))


@rewrite("Abs")
def drop_abs_of_sizes(editor: Editor, node: ir.Node) -> bool:
    """No size is negative."""
    elements = sizes.contents(editor, node.inputs[0])
    if elements is None or any(n is None or (isinstance(n, int) and n < 0) for n in elements):
        return False
    return editor.replace(node, operand(node, 0))


@rewrite("Where")
def choose_branch(editor: Editor, node: ir.Node) -> bool:
    """A uniform condition always selects the same operand, which already has the full shape."""
    condition = constant(node.inputs[0])
    if condition is None or condition.any() != condition.all():
        return False
    chosen = operand(node, 1 if condition.all() else 2)
    others = [value for value in node.inputs if value is not chosen]
    fits = all(broadcasts_into(sizes_of(value), sizes_of(chosen)) for value in others)
    return fits and editor.replace(node, chosen)


@rewrite("Dropout")
def drop_idle_dropout(editor: Editor, node: ir.Node) -> bool:
    """Outside training mode, Dropout is specified to copy its operand."""
    if (mode := optional(node, 2)) is not None:
        if (is_training := constant(mode)) is None or is_training.any():
            return False
    return not any(map(is_used, node.outputs[1:])) and editor.replace(node, operand(node, 0))


@rewrite("CastLike")
def name_cast_type(editor: Editor, node: ir.Node) -> bool:
    """CastLike is specified as a Cast to the type of its second operand."""
    dtype = operand(node, 1).dtype
    return dtype is not None and editor.substitute(
        node, "Cast", node.inputs[:1], to=int(dtype), **node.attributes
    )


@rewrite("Cast")
def merge_casts(editor: Editor, node: ir.Node) -> bool:
    """A cast that keeps every value cannot change what the next one gives."""
    source, wanted = operand(node, 0), ir.DataType(attribute(node, "to"))
    if source.dtype is wanted:
        return editor.replace(node, source)
    if (first := made_by(source, "Cast")) is None:
        return False
    origin = operand(first, 0)
    if origin.dtype not in _COMMON or source.dtype not in _COMMON:
        return False
    if not dtypes.contains(_COMMON[source.dtype], _COMMON[origin.dtype]):
        return False
    if origin.dtype is wanted:
        return editor.replace(node, origin)
    # Out of range, an integer wraps but a float need not.
    changes_kind = origin.dtype.is_integer() and source.dtype.is_floating_point()
    if wanted not in _COMMON or (changes_kind and wanted.is_integer()):
        return False
    return editor.substitute(node, "Cast", [origin], **node.attributes)
