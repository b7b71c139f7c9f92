"""Rotary position embedding: x * cos + concat(-second half of x, first half of x) * sin."""

import numpy as np
import onnx_ir as ir

from dispatch.graph.reading import (
    attribute,
    broadcasts_into,
    constant,
    integers,
    made_by,
    operand,
    sizes_of,
)
from dispatch.passes.fusions.neighbours import (
    is_last_axis,
    only_reader,
    other_operand,
    permutation,
    unscaled,
)
from dispatch.passes.fusions.replacement import MICROSOFT, Replacement, Site, shape_of


def fuse(site: Site, negation: ir.Node) -> bool:
    """Start from the Neg."""
    is_standard = site.judge.opset >= 23
    if not is_standard and not site.has_contrib("RotaryEmbedding"):
        return False
    if (found := _read(negation)) is None:
        return False
    last, x, *tables = found
    new, heads = Replacement(site, last), shape_of(x)[1]
    # Where the heads have just been split, rotating before that spares attention a transpose.
    is_merged = permutation(x) == [0, 2, 1, 3]
    source = new.merge_heads(x) if is_merged else x
    attributes = {"num_heads": heads} if is_merged else {}
    batches = new.size(x, 0)
    if is_standard:
        inputs, domain = [source, *(_first_half(new, table, x, batches) for table in tables)], ""
    else:
        # This kernel wants a whole sequence's angles even for an empty batch.
        halves = [_first_half(new, table, x, new.node("Max", batches, [1])) for table in tables]
        rows = [new.node("Flatten", half, axis=2) for half in halves]
        inputs, domain = [source, _row_numbers(new, x), *rows], MICROSOFT
    (result,) = new.kernel("RotaryEmbedding", inputs, [shape_of(source)], domain, **attributes)
    return new.commit(new.split_heads(result, heads) if is_merged else result)


def _read(negation: ir.Node) -> tuple[ir.Node, ir.Value, ir.Value, ir.Value] | None:
    """Return the layer's last node, x, the cosines and the sines."""
    joined = only_reader(negation.outputs[0], "Concat")
    if joined is None or len(joined.inputs) != 2 or joined.inputs[0] is not negation.outputs[0]:
        return None
    x = _whole(operand(joined, 1), 0)
    if x is None or x is not _whole(operand(negation, 0), 1):
        return None
    turned = only_reader(joined.outputs[0], "Mul")
    last = None if turned is None else only_reader(turned.outputs[0], "Add")
    if turned is None or last is None or not is_last_axis(joined, attribute(joined, "axis")):
        return None
    straight = made_by(other_operand(last, turned.outputs[0]), "Mul")
    if straight is None or x not in straight.inputs:
        return None
    cos, sin = other_operand(straight, x), other_operand(turned, joined.outputs[0])
    batch, heads, length, width = shape_of(x)
    is_table = all(
        broadcasts_into(sizes_of(table), (batch, 1, length, width))
        and shape_of(table)[-1:] == (width,)
        and _has_equal_halves(table)
        for table in (cos, sin)
    )
    return (last, x, cos, sin) if is_table and isinstance(heads, int) else None


def _whole(half: ir.Value, which: int) -> ir.Value | None:
    """Return the tensor of four axes whose last one this is the first (0) or second half of."""
    node = made_by(half, "Slice", "Split")
    shape = () if node is None else shape_of(node.inputs[0])
    if node is None or len(shape) != 4 or not isinstance(width := shape[3], int) or not width:
        return None
    if shape_of(half)[3:] != (width / 2,):
        return None
    if node.op_type == "Split":
        is_half = len(node.outputs) == 2 and node.outputs[which] is half
    else:
        starts = ([width // 2], [-width // 2]) if which else ([0],)
        is_half = integers(node, "starts", 1) in starts and integers(node, "steps", 4, [1]) == [1]
    return node.inputs[0] if is_half else None


def _has_equal_halves(table: ir.Value) -> bool:
    """The kernels use one angle for an element of each half, and so must the model."""
    table, _ = unscaled(table)
    if (array := constant(table)) is not None:
        first, second = np.split(array, 2, axis=-1)
        return np.array_equal(first, second)
    if node := made_by(table, "Concat"):
        is_repeat = len(node.inputs) == 2 and node.inputs[0] is node.inputs[1]
        return is_repeat and is_last_axis(node, attribute(node, "axis"))
    node = made_by(table, "Cos", "Sin", "Cast", "Unsqueeze", "Reshape", "Expand")
    keeps_rows = node is not None and shape_of(node.inputs[0])[-1:] == shape_of(table)[-1:]
    return node is not None and keeps_rows and _has_equal_halves(operand(node, 0))


def _first_half(new: Replacement, table: ir.Value, x: ir.Value, batches: ir.Value) -> ir.Value:
    """Return a table in the shape (batch, length, width / 2)."""
    half = shape_of(x)[3] // 2
    if len(shape_of(table)) == 4:
        table = new.node("Squeeze", table, [1])
    table = new.node("Slice", table, [0], [half], [-1])
    return new.node("Expand", table, new.vector(batches, new.size(x, 2), half))


def _row_numbers(new: Replacement, x: ir.Value) -> ir.Value:
    """ONNX Runtime's own operator looks each token's angles up by number."""
    batch, length = new.size(x, 0), new.size(x, 2)
    count = new.node("Squeeze", new.node("Mul", batch, length))
    numbers = new.node("Range", new.constant(0, np.int64), count, new.constant(1, np.int64))
    return new.reshape(numbers, new.vector(batch, length), shape_of(x)[::2])
