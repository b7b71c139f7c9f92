"""Recognises attention: softmax(query @ key.T * scale + bias) @ value, in four axes."""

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
from dispatch.fusions.replacement import Replacement, shape_of
from dispatch.graph.reading import (
    are_same,
    attribute,
    broadcasts_into,
    constant,
    is_used_once,
    made_by,
    operand,
    sizes_of,
)


class Layer(NamedTuple):
    """The operands of attention, each (batch, heads, length, width) unless noted.

    Attributes:
        transposed_key: The key as the first product reads it, with its last two axes swapped.
        bias: Broadcasts to (batch, heads, queries, keys).
        has_keys: A factor for each query's result, which is 0 for one that may attend to no key.
        last: The node that gives the result.
    """

    query: ir.Value
    transposed_key: ir.Value
    value: ir.Value
    scale: float
    bias: ir.Value | None
    has_keys: ir.Value | None
    last: ir.Node

    def keys_and_values(self, new: Replacement) -> tuple[ir.Value, ir.Value]:
        """Return both, with each head once even if a group of queries shares it."""
        node = self.transposed_key.producer()
        if node is not None and permutation(self.transposed_key) == [0, 1, 3, 2]:
            return without_repeats(operand(node, 0), self.value)
        return new.node("Transpose", self.transposed_key, perm=[0, 1, 3, 2]), self.value


def read(softmax: ir.Node) -> Layer | None:
    """Return the layer around a Softmax, if nothing else needs its scores or weights."""
    scores, weights = operand(softmax, 0), softmax.outputs[0]
    last = only_reader(weights, "MatMul")
    if last is None or last.inputs[0] is not weights or not is_used_once(scores):
        return None
    if not is_last_axis(softmax, attribute(softmax, "axis", -1)):
        return None
    bias = None
    if total := made_by(scores, "Add"):
        side = 0 if made_by(unscaled(operand(total, 0))[0], "MatMul") else 1
        scores, bias = operand(total, side), operand(total, 1 - side)
    plain_scores, scale = unscaled(scores)
    product = made_by(plain_scores, "MatMul")
    if product is None or not is_used_once(scores) or not is_used_once(plain_scores):
        return None
    (query, query_scale), (key, key_scale) = (unscaled(operand(product, side)) for side in (0, 1))
    scale *= query_scale * key_scale
    value = operand(last, 1)
    if not 1e-30 < scale < 1e30 or not _have_same_heads(query, key, value):
        return None
    batch, heads, length, _ = shape_of(query)
    has_keys = None
    if factor := only_reader(last.outputs[0], "Mul"):
        other = other_operand(factor, last.outputs[0])
        if _is_known_to_fit(other, (batch, 1, length, 1), factor):
            has_keys, last = other, factor
    # A bias could broadcast the scores to more rows than there are queries.
    if not are_same(shape_of(last.outputs[0])[:-1], (batch, heads, length)):
        return None
    return Layer(query, key, value, scale, bias, has_keys, last)


def _have_same_heads(*operands: ir.Value) -> bool:
    """The kernels broadcast no operand, and are told the number and the width of the heads."""
    query, key, value = map(shape_of, operands)
    if not len(query) == len(key) == len(value) == 4:
        return False
    is_fixed = all(isinstance(size, int) and size for size in (query[1], query[3], value[3]))
    is_shared = are_same(query[:2], key[:2]) and are_same(query[:2], value[:2])
    return is_fixed and is_shared and key[2] == query[3]


def _is_known_to_fit(factor: ir.Value, shape: tuple[int | str, ...], product: ir.Node) -> bool:
    """An unknown size of the factor is harmless where the product's size is the wanted one."""
    own, result = sizes_of(factor), shape_of(product.outputs[0])
    if not own or len(result) != len(shape):
        return False
    pairs = zip(own, result[-len(own) :], strict=False)
    return broadcasts_into(tuple(whole if size is None else size for size, whole in pairs), shape)


def without_repeats(key: ir.Value, value: ir.Value) -> tuple[ir.Value, ir.Value]:
    """Undo the repetition of heads for grouped queries, if both have the same."""
    keys, values = _unrepeated(key), _unrepeated(value)
    return (keys, values) if shape_of(keys)[1] == shape_of(values)[1] else (key, value)


def _unrepeated(value: ir.Value) -> ir.Value:
    """Return the tensor whose heads this one repeats, each several times in a row, or itself."""
    shape, source = shape_of(value), None
    if len(shape) != 4 or not isinstance(shape[1], int):
        return value
    if (gather := made_by(value, "Gather")) and attribute(gather, "axis", 0) in (1, -3):
        indices, heads = constant(gather.inputs[1]), shape_of(gather.inputs[0])[1:2]
        if indices is not None and heads and isinstance(heads[0], int) and heads[0]:
            if np.array_equal(indices, np.arange(heads[0]).repeat(shape[1] // heads[0])):
                source = gather.inputs[0]
    elif (view := made_by(value, "Reshape")) and (copies := made_by(view.inputs[0], "Expand")):
        if lifted := made_by(copies.inputs[0], "Unsqueeze", "Reshape"):
            own, copied = shape_of(lifted.inputs[0]), shape_of(copies.outputs[0])
            is_lifted = are_same(shape_of(lifted.outputs[0]), (*own[:2], 1, *own[2:]))
            if is_lifted and are_same(own, copied[:2] + copied[3:]):
                source = lifted.inputs[0]
    own = shape_of(source)
    if source is None or not are_same(own[:1] + own[2:], shape[:1] + shape[2:]):
        return value
    return source if isinstance(own[1], int) else value
