"""Adapts a decoding step to what the runtime feeds it."""

import numpy as np
import onnx_ir as ir

from dispatch.fusions.replacement import shape_of
from dispatch.graph.writing import Writer
from dispatch.targets import generation
from dispatch.targets.generation import MASK, POSITIONS, TOKENS
from dispatch.targets.onnxruntime_genai import group_query
from dispatch.targets.onnxruntime_genai.group_query import size_of


def adapt(model: ir.Model) -> None:
    """Change the model in place."""
    writer, graph = Writer(model), model.graph
    for value in [value for value in graph.inputs if value.name == POSITIONS and not value.uses()]:
        graph.inputs.remove(value)
    if not group_query.is_fused(model):
        _move_padding_to_the_left(writer)
        _give_caches_one_shape(writer)
    for number, (past, present) in enumerate(generation.caches(model)):
        ending = f"{number // 2}.{('key', 'value')[number % 2]}"
        past.name, present.name = f"past_key_values.{ending}", f"present.{ending}"
    writer.finish()


def _move_padding_to_the_left(writer: Writer) -> None:
    """The runtime pads prompts on the right. A window or a bias would count that gap as tokens."""
    inputs = {str(value.name): value for value in writer.model.graph.inputs}
    readers = {name: inputs[name].uses() for name in (TOKENS, MASK, POSITIONS) if name in inputs}
    length, total = size_of(writer, TOKENS, 1), size_of(writer, MASK, 1)
    zero, one, int64 = writer.constant(0, np.int64), writer.constant(1, np.int64), ir.DataType.INT64

    def places(count: ir.Value) -> ir.Value:
        return writer.node("Range", zero, writer.node("Squeeze", count), one)

    padding = writer.node("Sub", total, writer.reduce("ReduceSum", inputs[MASK], 1))
    mask = writer.cast(writer.node("GreaterOrEqual", places(total), padding), int64)
    writer.replace(inputs[MASK], mask, readers.pop(MASK))
    # Only the first step has padding among its new tokens.
    shift = writer.node("Mul", padding, writer.cast(writer.node("Equal", length, total), int64))
    sources = writer.node("Sub", places(length), shift)
    sources = writer.node("Where", writer.node("Less", sources, zero), zero, sources)
    for name, uses in readers.items():
        moved = writer.node("GatherElements", inputs[name], sources, axis=1)
        writer.replace(inputs[name], moved, uses)


def _give_caches_one_shape(writer: Writer) -> None:
    """The configuration has one number of heads and one width, so smaller tensors are padded."""
    caches = generation.caches(writer.model)
    heads, width = (max(shape_of(past)[axis] for past, _ in caches) for axis in (1, 3))
    for past, present in caches:
        batch, own_heads, length, own_width = shape_of(past)
        if (own_heads, own_width) == (heads, width):
            continue
        uses = past.uses()
        writer.replace(
            past, writer.node("Slice", past, [0, 0], [own_heads, own_width], [1, 3]), uses
        )
        past.shape = ir.Shape([batch, heads, length, width])
        pads = [0, 0, 0, 0, 0, heads - own_heads, 0, width - own_width]
        writer.replace(present, padded := writer.node("Pad", present, pads), uses=())
        padded.shape = ir.Shape([batch, heads, shape_of(present)[2], width])
