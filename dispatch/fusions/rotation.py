"""Rotary position embedding: x * cos + concat(-second half of x, first half of x) * sin."""

from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from dispatch.fusions.neighbours import (
    is_last_axis,
    only_reader,
    other_operand,
    permutation,
    unscaled,
)
from dispatch.fusions.replacement import Replacement, Site, shape_of
from dispatch.graph.reading import (
    attribute,
    broadcasts_into,
    constant,
    integers,
    made_by,
    operand,
    sizes_of,
)


class Rotation(NamedTuple):
    """The layer's last node and its operands. `x` is (batch, heads, length, width)."""

    last: ir.Node
    x: ir.Value
    cos: ir.Value
    sin: ir.Value

    def half_tables(self, new: Replacement, batches: ir.Value) -> list[ir.Value]:
        """Return the cosines and the sines, each in the shape (batch, length, width / 2)."""
        half, tables = shape_of(self.x)[3] // 2, []
        for table in (self.cos, self.sin):
            if len(shape_of(table)) == 4:
                table = new.node("Squeeze", table, [1])
            table = new.node("Slice", table, [0], [half], [-1])
            tables.append(new.node("Expand", table, new.vector(batches, new.size(self.x, 2), half)))
        return tables

    def write(self, new: Replacement, angles: list[ir.Value], domain: str = "") -> bool:
        """Replace the layer by a RotaryEmbedding, whose inputs after the first are `angles`."""
        # Where the heads have just been split, rotating before that spares attention a transpose.
        is_merged, heads = permutation(self.x) == [0, 2, 1, 3], shape_of(self.x)[1]
        source = new.merge_heads(self.x) if is_merged else self.x
        attributes = {"num_heads": heads} if is_merged else {}
        inputs, shapes = [source, *angles], [shape_of(source)]
        (result,) = new.kernel("RotaryEmbedding", inputs, shapes, domain, **attributes)
        return new.commit(new.split_heads(result, heads) if is_merged else result)


def fuse(site: Site, negation: ir.Node) -> bool:
    """Start from the Neg."""
    if site.judge.opset < 23 or (layer := read(negation)) is None:
        return False
    new = Replacement(site, layer.last)
    return layer.write(new, layer.half_tables(new, new.size(layer.x, 0)))


def read(negation: ir.Node) -> Rotation | None:
    """Return the layer around a Neg."""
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
    return Rotation(last, x, cos, sin) if is_table and isinstance(heads, int) else None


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
