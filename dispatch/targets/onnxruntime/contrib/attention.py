"""Attention through ONNX Runtime's own operators. Both treat a bias exactly as Softmax does."""

import numpy as np
import onnx_ir as ir

from dispatch.fusions import attention_layer
from dispatch.fusions.attention_layer import Layer
from dispatch.fusions.neighbours import permutation
from dispatch.fusions.replacement import Replacement, Site, shape_of
from dispatch.graph.reading import are_same
from dispatch.targets.onnxruntime.sessions import MICROSOFT


def fuse(site: Site, softmax: ir.Node, has_group_query: bool) -> bool:
    """Fuse the attention around a Softmax, as GroupQueryAttention if the target has that."""
    if (layer := attention_layer.read(softmax)) is None:
        return False
    new = Replacement(site, layer.last)
    key, value = layer.keys_and_values(new)
    bias = None if layer.bias is None else new.per_query_and_key(layer.bias, layer.query, value)
    heads = shape_of(layer.query)[1]
    if has_group_query and _suits_group_query(layer, value):
        result = _group_query(new, layer, key, value, bias)
    elif shape_of(value)[1] == heads:
        result = _multi_head(new, new.merge_heads(layer.query), key, value, bias, layer.scale)
    else:
        result = _multi_head_in_groups(new, layer, key, value, bias)
    if (has_keys := layer.has_keys) is not None:
        has_head_axis = len(shape_of(has_keys)) == 4
        factor = new.node("Squeeze", has_keys, [1]) if has_head_axis else has_keys
        result = new.node("Mul", result, factor)
    return new.commit(new.split_heads(result, heads))


def _suits_group_query(layer: Layer, value: ir.Value) -> bool:
    """It is faster for shared heads and for padding, and takes only as many keys as queries.

    It also takes a cache, but then refuses several new tokens in a batch of several.
    """
    query, values = shape_of(layer.query), shape_of(value)
    return (
        (query[1] != values[1] or shape_of(layer.bias)[:2] == (query[0], 1))
        and are_same(query[2:], values[2:])
        and query[3] % 8 == 0
    )


def _group_query(
    new: Replacement, layer: Layer, key: ir.Value, value: ir.Value, bias: ir.Value | None
) -> ir.Value:
    batches, length = new.size(layer.query, 0), new.size(layer.query, 2)
    is_padded = bias is not None and shape_of(bias)[1] == 1
    last_keys = _last_seen(new, bias) if bias and is_padded else new.node("Sub", length, [1])
    # An empty batch would make the kernel divide by zero and end the process. It rejects length 0.
    total = new.node("Squeeze", new.node("Mul", length, new.node("Min", batches, [1])))
    counts = [
        new.node("Cast", count, to=int(ir.DataType.INT32))
        for count in (new.node("Expand", last_keys, batches), total)
    ]
    merged = [new.merge_heads(operand) for operand in (layer.query, key, value)]
    return new.kernel(
        "GroupQueryAttention",
        [*merged, None, None, *counts, None, None, None, bias],
        [shape_of(merged[0]), shape_of(key), shape_of(value)],
        MICROSOFT,
        num_heads=shape_of(layer.query)[1],
        kv_num_heads=shape_of(key)[1],
        scale=layer.scale,
        causal=0,
    )[0]


def _last_seen(new: Replacement, bias: ir.Value) -> ir.Value:
    """Find each sequence's last key that any query sees. The kernel skips the padding after it."""
    highest = new.reduce("ReduceMax", bias, [1, 2])
    is_seen = new.node("Not", new.node("Equal", highest, new.constant(-np.inf)))
    flags = new.node("Cast", is_seen, to=int(ir.DataType.INT32))
    return new.node("ArgMax", flags, axis=1, keepdims=0, select_last_index=1)


def _multi_head(
    new: Replacement,
    merged_query: ir.Value,
    key: ir.Value,
    value: ir.Value,
    bias: ir.Value | None,
    scale: float,
) -> ir.Value:
    _, heads, _, width = shape_of(value)
    # Keys and values may come with their heads split, as a cache holds them, if equally wide.
    if permutation(value) == [0, 2, 1, 3] or shape_of(key)[3] != width:
        key, value = new.merge_heads(key), new.merge_heads(value)
    inputs = [merged_query, key, value, None, None, bias]
    shape = (*shape_of(merged_query)[:2], heads * width)
    return new.kernel(
        "MultiHeadAttention", inputs, [shape], MICROSOFT, num_heads=heads, scale=scale
    )[0]


def _multi_head_in_groups(
    new: Replacement, layer: Layer, key: ir.Value, value: ir.Value, bias: ir.Value | None
) -> ir.Value:
    """Stack the queries that share a head, as if there were fewer heads and more queries."""
    batch, heads, length, width = shape_of(layer.query)
    _, shared, keys, result_width = shape_of(value)
    group = heads // shared
    batches, rows = new.size(layer.query, 0), new.size(layer.query, 2)
    stack = new.node("Mul", rows, [group])
    if bias is not None and shape_of(bias)[1] == 1:
        bias = new.node("Tile", bias, [1, 1, group, 1])
    elif bias is not None:
        bias = new.node("Expand", bias, [1, heads, 1, 1])
        shape = new.vector(new.size(bias, 0), shared, stack, new.size(value, 2))
        bias = new.reshape(bias, shape, (shape_of(bias)[0], shared, None, keys))

    split = [shared, group, width]
    query = new.reshape(new.merge_heads(layer.query), [0, 0, *split], (batch, length, *split))
    query = new.node("Transpose", query, perm=[0, 3, 1, 2, 4])
    hidden = shared * width
    query = new.reshape(query, new.vector(batches, stack, hidden), (batch, None, hidden))
    result = _multi_head(new, query, key, value, bias, layer.scale)
    shape = new.vector(batches, group, rows, shared, result_width)
    result = new.reshape(result, shape, (batch, group, length, shared, result_width))
    result = new.node("Transpose", result, perm=[0, 2, 3, 1, 4])
    hidden = heads * result_width
    return new.reshape(result, [0, 0, hidden], (batch, length, hidden))
