"""Writes each layer's attention as a GroupQueryAttention, which updates its cache in place."""

from typing import Any

import numpy as np
import onnx_ir as ir

from dispatch.fusions.replacement import shape_of
from dispatch.graph.editing import refine
from dispatch.graph.reading import attribute
from dispatch.graph.writing import Writer
from dispatch.targets import generation
from dispatch.targets.generation import MisfitError
from dispatch.targets.onnxruntime.sessions import MICROSOFT
from dispatch.targets.onnxruntime_genai import cached_attention, probes, rotary
from dispatch.targets.onnxruntime_genai.cached_attention import Attention
from dispatch.targets.onnxruntime_genai.probes import Probe
from dispatch.targets.onnxruntime_genai.rotary import Rotation

OPERATOR = "GroupQueryAttention"


def is_fused(model: ir.Model) -> bool:
    """Say whether `fuse` has changed a model."""
    producer = model.graph.outputs[1].producer()
    return producer is not None and producer.op_type == OPERATOR


def fuse(model: ir.Model, context_length: int) -> None:
    """Fuse every layer, or raise a MisfitError: the runtime shares all caches' buffers or none."""
    caches, varying = generation.caches(model), probes.dependent_on_tokens(model)
    short, long = Probe(model, 2, 4, 3), Probe(model, 1, context_length - 2, 2)
    whole, writer = Probe(model, 1, 0, context_length), Writer(model)
    layers = []
    for start in range(0, len(caches), 2):
        layer = cached_attention.read(caches[start : start + 2], varying, short, long)
        found = [rotary.read(x, varying, short, whole) for x in (layer.query, layer.key)]
        layers.append((layer, [item for item in found if item is not None]))
    counts = [writer.cast(count, ir.DataType.INT32) for count in _counts(writer)]
    _compute_shapes_of_caches(writer)
    for number, (layer, rotations) in enumerate(layers):
        _write(writer, layer, rotations, caches[2 * number : 2 * number + 2], counts)
    writer.finish()
    if any(len(past.uses()) > 1 for past, _ in caches):
        raise MisfitError("something besides attention reads its cache")


def size_of(writer: Writer, name: str, axis: int) -> ir.Value:
    """Return a size of one of the inputs, as a vector of one element."""
    given = generation.named_input(writer.model, name)
    return writer.shared("Shape", given, start=axis, end=axis + 1)


def _counts(writer: Writer) -> tuple[ir.Value, ir.Value]:
    """Return the place of each sequence's last key, and the length of the longest."""
    mask = generation.named_input(writer.model, generation.MASK)
    lengths = writer.node("ReduceSum", mask, [1], keepdims=0)
    total = writer.node("Squeeze", size_of(writer, generation.MASK, 1))
    return writer.node("Sub", lengths, [1]), total


def _compute_shapes_of_caches(writer: Writer) -> None:
    """A shared buffer is as long as the longest sequence, so its shape tells nothing."""
    batch, total = size_of(writer, generation.TOKENS, 0), size_of(writer, generation.MASK, 1)
    before = writer.node("Sub", total, size_of(writer, generation.TOKENS, 1))
    for past, present in generation.caches(writer.model):
        for value, length in ((past, before), (present, total)):
            _, heads, _, width = shape_of(value)
            for node in [node for node in value.consumers() if node.op_type == "Shape"]:
                sizes = [batch, [heads], length, [width]]
                taken = sizes[attribute(node, "start") : attribute(node, "end")]
                writer.replace(node.outputs[0], writer.node("Concat", *taken, axis=0))


def _write(
    writer: Writer,
    layer: Attention,
    rotations: list[Rotation],
    cache: list[tuple[ir.Value, ir.Value]],
    counts: list[ir.Value],
) -> None:
    writer.origin = layer.result.producer()
    batch, heads, length, width = shape_of(layer.query)
    sources = [(item, True) for item in (layer.query, layer.key, layer.value)]
    tables: list[ir.Value | None] = [None, None]
    attributes: dict[str, Any] = {"num_heads": heads, "kv_num_heads": shape_of(layer.key)[1]}
    attributes |= {"scale": layer.scale, "softcap": layer.cap}
    attributes["local_window_size"] = layer.window or -1
    # The kernel rotates eight pairs at a time. Any other rotation stays in front of it.
    if len(rotations) == 2 and rotations[0].is_like(rotations[1]):
        if width % 16 == rotations[0].cos.shape[1] % 8 == 0:
            sources[:2] = [(item.source, item.has_heads_first) for item in rotations]
            tables = [writer.constant(table) for table in (rotations[0].cos, rotations[0].sin)]
            attributes |= {"do_rotary": 1, "rotary_interleaved": int(rotations[0].is_interleaved)}
    merged = [_with_merged_heads(writer, *source) for source in sources]
    sinks = None if layer.sinks is None else writer.weight(layer.sinks.astype(np.float32))
    (past_key, present_key), (past_value, present_value) = cache
    result, key, value = writer.kernel(
        OPERATOR,
        [*merged, past_key, past_value, *counts, *tables, None, None, sinks],
        [merged[0], present_key, present_value],
        MICROSOFT,
        **attributes,
    )
    split = writer.node("Reshape", result, [0, 0, heads, width])
    refine(split, (batch, length, heads, width))
    writer.replace(layer.result, writer.node("Transpose", split, perm=[0, 2, 1, 3]))
    writer.replace(present_key, key, uses=())
    writer.replace(present_value, value, uses=())


def _with_merged_heads(writer: Writer, x: ir.Value, has_heads_first: bool) -> ir.Value:
    x = writer.node("Transpose", x, perm=[0, 2, 1, 3]) if has_heads_first else x
    batch, length, heads, width = shape_of(x)
    refine(merged := writer.node("Reshape", x, [0, 0, heads * width]), (batch, length, None))
    return merged
