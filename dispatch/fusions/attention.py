"""Writes attention with the best kernel that the target has."""

import onnx_ir as ir

from dispatch.fusions import attention_layer, masks
from dispatch.fusions.attention_layer import Layer, without_repeats
from dispatch.fusions.neighbours import other_operand, permutation
from dispatch.fusions.replacement import Replacement, Site, shape_of
from dispatch.graph.reading import is_used, operand, optional

_SPLIT_HEADS = [0, 2, 1, 3]


def fuse_spelled_out(site: Site, softmax: ir.Node) -> bool:
    """Fuse the attention around a Softmax node, if there is one."""
    layer = attention_layer.read(softmax)
    return layer is not None and (
        _as_attention(site, layer) or _without_repeated_heads(site, layer)
    )


def drop_idle_mask(site: Site, softmax: ir.Node) -> bool:
    """Remove a mask that hides nothing. The Softmax stays, for the other fusions."""
    layer, total = attention_layer.read(softmax), operand(softmax, 0).producer()
    if layer is None or total is None or layer.bias is None or not masks.is_zero(layer.bias):
        return False
    site.editor.replace(total, other_operand(total, layer.bias))
    if layer.has_keys is not None and masks.has_keys_everywhere(layer.has_keys):
        site.editor.replace(layer.last, other_operand(layer.last, layer.has_keys), must=True)
    return True


def absorb_layout(site: Site, node: ir.Node) -> bool:
    """Let an Attention node split, repeat and merge the heads itself."""
    query, key, value = (operand(node, position) for position in range(3))
    if len(node.inputs) > 4 or any(map(is_used, node.outputs[1:])):
        return False
    if not all(map(_has_fixed_heads, (query, key, value))):
        return False
    operands = query, *without_repeats(key, value)
    given = optional(node, 3)
    mask = None if given is None or masks.allows_all(given) else given
    if operands[1] is key and mask is given and not _are_split(query, operands[2]):
        return False
    new = Replacement(site, node)
    return new.commit(_attend(new, operands, mask, **node.attributes))


def _has_fixed_heads(value: ir.Value) -> bool:
    shape = shape_of(value)
    return len(shape) == 4 and all(isinstance(size, int) and size for size in shape[1::2])


def _are_split(*operands: ir.Value) -> bool:
    return all(permutation(value) == _SPLIT_HEADS for value in operands)


def _attend(
    new: Replacement,
    operands: tuple[ir.Value, ir.Value, ir.Value],
    mask: ir.Value | None = None,
    **attributes: object,
) -> ir.Value:
    """Draft an Attention node, in three axes if that spares the transposes around it."""
    query, key, value = operands
    (batch, heads, length, _), width = shape_of(query), shape_of(value)[3]
    if not _are_split(query, value):
        shape = batch, heads, length, width
        return new.kernel("Attention", [*operands, mask], [shape], "", **attributes)[0]
    attributes |= {"q_num_heads": heads, "kv_num_heads": shape_of(key)[1]}
    inputs, merged = [*map(new.merge_heads, operands), mask], (batch, length, heads * width)
    return new.split_heads(new.kernel("Attention", inputs, [merged], "", **attributes)[0], heads)


def _as_attention(site: Site, layer: Layer) -> bool:
    """Where Softmax gives NaN for a row of minus infinity, Attention gives zeros."""
    if site.judge.opset < 23 or (layer.bias is not None and not masks.is_finite(layer.bias)):
        return False
    new = Replacement(site, layer.last)
    key, value = layer.keys_and_values(new)
    mask = None if layer.bias is None else new.per_query_and_key(layer.bias, layer.query, value)
    result = _attend(new, (layer.query, key, value), mask, scale=layer.scale)
    return new.commit(result if layer.has_keys is None else new.node("Mul", result, layer.has_keys))


def _without_repeated_heads(site: Site, layer: Layer) -> bool:
    """Stack the queries that share a head, so that no key or value is copied for them.

    With a cache, those copies take longer than the products do.
    """
    transpose = layer.transposed_key.producer()
    if transpose is None or permutation(layer.transposed_key) != [0, 1, 3, 2]:
        return False
    key, value = without_repeats(operand(transpose, 0), layer.value)
    if value is layer.value:
        return False
    (batch, heads, length, width), (_, shared, keys, _) = shape_of(layer.query), shape_of(key)
    new = Replacement(site, layer.last)
    batches, rows, columns = new.size(key, 0), new.size(layer.query, 2), new.size(key, 2)
    stack = new.node("Mul", rows, [heads // shared])

    def stacked_product(left: ir.Value, inner: ir.Value | int, right: ir.Value) -> ir.Value:
        known = batch, shared, None, shape_of(left)[3]
        left = new.reshape(left, new.vector(batches, shared, stack, inner), known)
        return new.node("MatMul", left, right)

    query = new.node("Mul", layer.query, new.constant(layer.scale))
    scores = stacked_product(query, width, new.node("Transpose", key, perm=[0, 1, 3, 2]))
    known = batch, heads, length, keys
    scores = new.reshape(scores, new.vector(batches, heads, rows, columns), known)
    if layer.bias is not None:
        scores = new.node("Add", scores, layer.bias)
    result = stacked_product(new.node("Softmax", scores, axis=3), columns, value)
    width = shape_of(value)[3]
    result = new.reshape(result, new.vector(batches, heads, rows, width), (*known[:3], width))
    return new.commit(result if layer.has_keys is None else new.node("Mul", result, layer.has_keys))
