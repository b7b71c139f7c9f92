"""Rewrites of operators that only move elements. None of them reads or rounds a value."""

import onnx_ir as ir

from dispatch.graph import sizes
from dispatch.graph.editing import Editor
from dispatch.graph.reading import (
    Sizes,
    are_same,
    attribute,
    broadcasts_into,
    constant,
    integers,
    made_by,
    operand,
    optional,
    sizes_of,
)
from dispatch.passes.rewrites.rewrite import rewrite

_VIEWS = ("Reshape", "Squeeze", "Unsqueeze", "Flatten")
_MAX_CHAIN = 4
_TO_THE_END = 2**63 - 1


@rewrite(*_VIEWS)
def merge_views(editor: Editor, node: ir.Node) -> bool:
    """These keep the order of the elements, so only the first shape and the last one matter."""
    chain = [operand(node, 0)]
    while len(chain) < _MAX_CHAIN and (view := made_by(chain[-1], *_VIEWS)):
        chain.append(operand(view, 0))
    wanted = sizes_of(node.outputs[0])
    for source in reversed(chain):
        if are_same(sizes_of(source), wanted):
            return editor.replace(node, source)
    is_computed = node.op_type == "Reshape" and constant(node.inputs[1]) is None
    for source in reversed(chain if is_computed else chain[1:]):
        if (shape := _constant_shape(sizes_of(source), wanted)) is not None:
            return editor.substitute(node, "Reshape", [source, editor.integers(shape)])
    if node.op_type != "Reshape" or len(chain) == 1:
        return False
    # Unless a 0 copies one of its sizes, the operand's shape does not count.
    given = constant(node.inputs[1])
    if attribute(node, "allowzero", 0) or (given is not None and given.all()):
        return editor.substitute(node, "Reshape", [chain[-1], node.inputs[1]], **node.attributes)
    return False


def _constant_shape(source: Sizes | None, wanted: Sizes | None) -> list[int] | None:
    """Spell a shape for Reshape so that it holds at every size, 0 included."""
    if wanted is None or 0 in wanted:
        return None
    shape = [size if isinstance(size, int) else -1 for size in wanted]
    free = [axis for axis, size in enumerate(shape) if size == -1]
    # Beside a size that may be 0, -1 would be ambiguous. So it is never mixed with copies.
    if len(free) <= 1:
        return shape
    if source is None or free[-1] >= len(source):
        return None
    if all(wanted[axis] is not None and wanted[axis] == source[axis] for axis in free):
        return [max(size, 0) for size in shape]
    return None


@rewrite("Unsqueeze")
def merge_unsqueezes(editor: Editor, node: ir.Node) -> bool:
    """The second one only shifts the axes that the first one added."""
    first, shape = made_by(node.inputs[0], "Unsqueeze"), sizes_of(node.outputs[0])
    if first is None or shape is None:
        return False
    inner, outer = integers(first, "axes", 1), integers(node, "axes", 1)
    if not inner or not outer:
        return False
    added = {axis % len(shape) for axis in outer}
    others = [axis for axis in range(len(shape)) if axis not in added]
    axes = sorted(added | {others[axis] for axis in inner})
    if "axes" in node.attributes:
        return editor.substitute(node, "Unsqueeze", first.inputs, axes=axes)
    return editor.substitute(node, "Unsqueeze", [first.inputs[0], editor.integers(axes)])


@rewrite("Transpose")
def merge_transposes(editor: Editor, node: ir.Node) -> bool:
    """Permutations compose, and the identity permutation does nothing."""
    source, order = operand(node, 0), attribute(node, "perm")
    if order is None:
        return False
    first = made_by(source, "Transpose")
    if first is not None and (inner := attribute(first, "perm")) is not None:
        source, order = operand(first, 0), [inner[axis] for axis in order]
    if list(order) == sorted(order):
        return editor.replace(node, source)
    is_merged = source is not node.inputs[0]
    return is_merged and editor.substitute(node, "Transpose", [source], perm=order)


@rewrite("Expand")
def drop_expand(editor: Editor, node: ir.Node) -> bool:
    """Nothing is repeated if each size that is asked for is 1 or the operand's own."""
    source = operand(node, 0)
    shape, wanted = sizes_of(source), sizes.contents(editor, node.inputs[1])
    if broadcasts_into(wanted, shape) or are_same(shape, sizes_of(node.outputs[0])):
        return editor.replace(node, source)
    return False


@rewrite("Expand")
def fix_expanded_shape(editor: Editor, node: ir.Node) -> bool:
    """Asking for 1 keeps the operand's size, so that size need not be computed."""
    shape, wanted = sizes_of(node.inputs[0]), sizes.contents(editor, node.inputs[1])
    if shape is None or wanted is None or constant(node.inputs[1]) is not None:
        return False
    padded = ((1,) * len(wanted) + shape)[len(shape) :]
    fixed = []
    for own, size in zip(padded, wanted, strict=True):
        if not isinstance(size, int) and (size is None or size != own):
            return False
        fixed.append(size if isinstance(size, int) else 1)
    return editor.substitute(node, "Expand", [node.inputs[0], editor.integers(fixed)])


@rewrite("Slice")
def drop_slice(editor: Editor, node: ir.Node) -> bool:
    """Every element is taken, from 0 to the end of each axis in steps of 1."""
    starts, ends = integers(node, "starts", 1), sizes.contents(editor, optional(node, 2))
    if starts is None or any(starts) or ends is None:
        return False
    axes, steps = integers(node, "axes", 3, range(len(starts))), integers(node, "steps", 4, [1])
    if axes is None or steps is None or set(steps) != {1}:
        return False
    shape = sizes_of(node.inputs[0])
    for axis, end in zip(axes, ends, strict=True):
        size = shape[axis] if shape else None
        reaches = isinstance(end, int) and end >= (size if isinstance(size, int) else _TO_THE_END)
        if not reaches and (end is None or end != size):
            return False
    return editor.replace(node, operand(node, 0))


@rewrite("Concat")
def drop_empty_parts(editor: Editor, node: ir.Node) -> bool:
    """A part of length 0 adds nothing, and a single part is the whole."""
    axis = attribute(node, "axis")
    parts = [part for part in node.inputs if not (shape := sizes_of(part)) or shape[axis] != 0]
    if len(parts) <= 1:
        return editor.replace(node, (parts and parts[0]) or operand(node, 0))
    return len(parts) < len(node.inputs) and editor.substitute(node, "Concat", parts, axis=axis)


@rewrite("Identity", "Split", "Pad", "Tile")
def drop_copy(editor: Editor, node: ir.Node) -> bool:
    """One piece, no padding and one repetition are all plain copies."""
    if node.op_type in ("Pad", "Tile"):
        amounts = integers(node, "pads", 1)
        if amounts is None or set(amounts) - {0 if node.op_type == "Pad" else 1}:
            return False
    return len(node.outputs) == 1 and editor.replace(node, operand(node, 0))
