"""Finds the attention that reads a layer's cache, and checks that it is the usual one."""

from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from dispatch.fusions.neighbours import number, only_reader, other_operand, unscaled
from dispatch.fusions.replacement import shape_of
from dispatch.graph.reading import attribute, made_by, operand
from dispatch.targets.generation import MisfitError
from dispatch.targets.onnxruntime_genai.probes import Array, Probe, are_close

# What may stand between the cache and a product, and between the scores and the Softmax.
_ON_THE_CACHE = ("Cast", "Div", "Expand", "Gather", "Mul", "Reshape", "Transpose", "Unsqueeze")
_ON_THE_SCORES = ("Add", "Cast", "Concat", "Div", "Max", "Mul", "Reshape", "Sub", "Tanh", "Where")


class Attention(NamedTuple):
    """One layer. Its values are (batch, heads, length, width), and `key` and `value` are new.

    Attributes:
        cap: If not 0, the scores are `cap * tanh(scores / cap)`.
        sinks: A further score for each head, whose weight goes to no value.
        window: How many keys a query sees, its own among them, or None for all.
    """

    query: ir.Value
    key: ir.Value
    value: ir.Value
    result: ir.Value
    scale: float
    cap: float
    sinks: Array | None
    window: int | None


def read(
    cache: list[tuple[ir.Value, ir.Value]], varying: set[ir.Value], short: Probe, long: Probe
) -> Attention:
    """Read a layer, given its (past, present) key and value. Raises a MisfitError.

    Args:
        varying: The values that depend on the tokens.
        short: A step of a few tokens.
        long: The last two tokens of the longest sequence.
    """
    key, value = (_appended(*pair) for pair in cache)
    *on_keys, first = _path(cache[0][1], _ON_THE_CACHE, "MatMul")
    *_, second = _path(cache[1][1], _ON_THE_CACHE, "MatMul")
    *on_scores, _ = _path(first.outputs[0], _ON_THE_SCORES, "Softmax")
    (query, scale), result = unscaled(operand(first, 0)), second.outputs[0]
    # This factor is 0 for a query that sees no key, which only padding does.
    if (factor := only_reader(result, "Mul")) and other_operand(factor, result) not in varying:
        result = factor.outputs[0]
    shapes = [shape_of(item) for item in (query, key, value, result)]
    if any(len(shape) != 4 or not all(type(x) is int for x in shape[1::2]) for shape in shapes):
        raise MisfitError("its heads are not on an axis of their own")
    if len({shape[3] for shape in shapes}) > 1 or shapes[0][3] % 8:
        raise MisfitError("its heads are not all of one width that is a multiple of 8")

    cap, sinks = 0.0, None
    for node in (*on_keys, *on_scores):
        if node.op_type == "Tanh":
            cap = 1.0
        elif node.op_type == "Concat":
            sinks = short.compute(operand(node, 1))[0, :, 0, 0]
        elif node.op_type in ("Mul", "Div"):
            given = number(node.inputs[1]) or number(node.inputs[0]) or 1.0
            given = given if node.op_type == "Mul" else 1 / given
            scale, cap = scale * given, cap * given
    window = _window(first.outputs[0], operand(second, 0), shapes[0][1], long)
    layer = Attention(query, key, value, result, scale, cap, sinks, window)
    arrays = {item: short.random(item) for item in (query, key, value, cache[0][0], cache[1][0])}
    if not are_close(short.compute(result, arrays), _expected(layer, *arrays.values())):
        raise MisfitError("it computes something other than causal attention")
    return layer


def _appended(past: ir.Value, present: ir.Value) -> ir.Value:
    node = made_by(present, "Concat")
    if node is None or node.inputs[:-1] != (past,) or attribute(node, "axis") not in (2, -2):
        raise MisfitError("its cache is not simply appended to")
    return operand(node, 1)


def _path(start: ir.Value, through: tuple[str, ...], end: str) -> list[ir.Node]:
    """Return the shortest way from a value to a node of one kind."""
    ways, seen = [(start, list[ir.Node]())], set[ir.Node]()
    for value, way in ways:
        for node in value.consumers():
            if made_by(node.outputs[0], end):
                return [*way, node]
            if node not in seen and made_by(node.outputs[0], *through):
                seen.add(node)
                ways.append((node.outputs[0], [*way, node]))
    raise MisfitError("its cache does not lead to two products and a Softmax")


def _window(scores: ir.Value, weights: ir.Value, heads: int, probe: Probe) -> int | None:
    """With equal scores, the weights show which keys a query sees, and any bias among them."""
    total = probe.past + probe.length
    shape = (probe.batch, heads, probe.length, total)
    found = probe.compute(weights, {scores: np.zeros(shape, np.float32)})
    window = int(np.count_nonzero(found[0, 0, -1]))
    is_seen = _seen(probe.past, probe.length, window)
    if found.shape != shape or not are_close(
        found / found.max(3, keepdims=True), is_seen + 0 * found
    ):
        raise MisfitError("its mask is neither causal nor a sliding window, or it adds a bias")
    return None if window == total else window


def _seen(past: int, length: int, window: int | None) -> Array:
    behind = np.arange(past, past + length)[:, None] - np.arange(past + length)
    return (behind >= 0) & (behind < (window or past + length))


def _expected(
    layer: Attention, query: Array, key: Array, value: Array, past_key: Array, past_value: Array
) -> Array:
    """Compute what GroupQueryAttention does."""
    group = query.shape[1] // key.shape[1]
    keys = np.concatenate([past_key, key], 2).repeat(group, 1)
    values = np.concatenate([past_value, value], 2).repeat(group, 1)
    scores = query.astype(np.float64) @ keys.swapaxes(2, 3) * layer.scale
    scores = layer.cap * np.tanh(scores / layer.cap) if layer.cap else scores
    weights = np.exp(scores) * _seen(past_key.shape[2], query.shape[2], layer.window)
    sinks = 0 if layer.sinks is None else np.exp(layer.sinks)[:, None, None]
    return np.asarray(weights @ values / (weights.sum(3, keepdims=True) + sinks))
