"""Gelu, RMS normalisation and rotary embedding through ONNX Runtime's own operators."""

import itertools

import numpy as np
import onnx_ir as ir

from dispatch.fusions import activations, normalisation, rotation
from dispatch.fusions.neighbours import is_last_axis
from dispatch.fusions.replacement import Replacement, Site, shape_of
from dispatch.graph.reading import (
    are_same,
    attribute,
    is_used_once,
    made_by,
    optional,
    sizes_of,
    stored,
)
from dispatch.targets.onnxruntime.sessions import MICROSOFT


def gelu(site: Site, curve: ir.Node) -> bool:
    """Fuse the Gelu around an Erf or a Tanh. From opset 20 there is a standard operator."""
    if site.judge.opset >= 20 or (found := activations.read_gelu(curve)) is None:
        return False
    last, x = found
    new, op_type = Replacement(site, last), "Gelu" if curve.op_type == "Erf" else "FastGelu"
    return new.commit(*new.kernel(op_type, [x], [shape_of(x)], MICROSOFT))


def normalisation_after_sum(site: Site, node: ir.Node) -> bool:
    """Start from the Sqrt or the RMSNormalization. The kernel returns the residual sum as well."""
    layer = normalisation.read(node)
    layer = layer and normalisation.with_its_casts(site, layer)
    if layer is None or (total := made_by(layer.source, "Add")) is None:
        return False
    shape = shape_of(layer.source)
    if len(shape) != 3 or not all(are_same(sizes_of(term), shape) for term in total.inputs):
        return False
    # The kernel takes the sum's place, before whatever else reads it, and needs the weight there.
    if layer.weight is not None and layer.weight.producer() is not None:
        return False
    new = Replacement(site, total)
    result, *_, summed = new.kernel(
        "SkipSimplifiedLayerNormalization",
        [*total.inputs, layer.weight_or_ones(new)],
        [shape, None, None, shape],
        MICROSOFT,
        epsilon=layer.epsilon,
    )
    return new.commit(summed) and site.editor.replace(layer.last, result, must=True)


def layer_normalisation_after_sum(site: Site, node: ir.Node) -> bool:
    """Start from the LayerNormalization. The runtime itself fuses only a sum with one reader."""
    total, shape = made_by(node.inputs[0], "Add"), shape_of(node.inputs[0])
    if total is None or len(shape) != 3 or len(node.outputs) > 1 or is_used_once(total.outputs[0]):
        return False
    vectors = [optional(node, position) for position in (1, 2)]
    if not is_last_axis(node, attribute(node, "axis", -1)) or not all(
        x is None or (x.producer() is None and are_same(sizes_of(x), shape[2:])) for x in vectors
    ):
        return False
    if not all(are_same(sizes_of(term), shape) for term in total.inputs):
        return False
    # Only after a projection: raw data may have too large a mean for the kernel.
    for term, other in itertools.permutations(total.inputs):
        bias = None
        if (biased := made_by(term, "Add")) and made_by(biased.inputs[0], "MatMul"):
            if stored(biased.inputs[1]) is not None and sizes_of(biased.inputs[1]) == shape[2:]:
                term, bias = biased.inputs
        view = made_by(term, "Reshape")
        if made_by(view.inputs[0] if view else term, "MatMul", "Gemm"):
            if not are_same(sizes_of(term), shape):
                return False
            new, epsilon = Replacement(site, total), attribute(node, "epsilon", 1e-5)
            inputs, shapes = [term, other, *vectors, bias], [shape, None, None, shape]
            result, *_, summed = new.kernel(
                "SkipLayerNormalization", inputs, shapes, MICROSOFT, epsilon=epsilon
            )
            return new.commit(summed) and site.editor.replace(node, result, must=True)
    return False


def normalisation_alone(site: Site, node: ir.Node) -> bool:
    """Start from the Sqrt. Adding zeros takes one kernel, where the layer takes six or more."""
    layer = normalisation.read(node)
    layer = layer and normalisation.with_its_casts(site, layer)
    if layer is None or site.judge.opset >= 23 or made_by(layer.source, "Sub"):
        return False
    if len(shape := shape_of(layer.source)) != 3:
        return False
    new = Replacement(site, layer.last)
    inputs = [layer.source, new.node("Sub", layer.source, layer.source), layer.weight_or_ones(new)]
    op_type = "SkipSimplifiedLayerNormalization"
    return new.commit(*new.kernel(op_type, inputs, [shape], MICROSOFT, epsilon=layer.epsilon))


def rotary_embedding(site: Site, negation: ir.Node) -> bool:
    """Start from the Neg. From opset 23 there is a standard operator."""
    if site.judge.opset >= 23 or (layer := rotation.read(negation)) is None:
        return False
    new = Replacement(site, layer.last)
    batch, length = new.size(layer.x, 0), new.size(layer.x, 2)
    shared, half = (1, 1, *shape_of(layer.x)[2:]), shape_of(layer.x)[3] // 2
    shapes = shape_of(layer.cos), shape_of(layer.sin)
    if all(len(shape) > 1 and are_same(shape, shared[-len(shape) :]) for shape in shapes):
        # All sequences have the same angles, so the kernel only needs the number of the first row.
        rows = (new.reshape(x, [-1, 2 * half], shared[2:]) for x in (layer.cos, layer.sin))
        halves = [new.node("Slice", table, [0], [half], [1]) for table in rows]
        return layer.write(new, [new.constant([0], np.int64), *halves], MICROSOFT)
    # This kernel wants a whole sequence's angles even for an empty batch.
    tables = layer.half_tables(new, new.node("Where", new.node("Equal", batch, [0]), [1], batch))
    # It looks up each token's angles by row number.
    count = new.node("Squeeze", new.node("Mul", batch, length))
    numbers = new.node("Range", new.constant(0, np.int64), count, new.constant(1, np.int64))
    numbers = new.reshape(numbers, new.vector(batch, length), shape_of(layer.x)[::2])
    flat = [new.node("Flatten", table, axis=2) for table in tables]
    return layer.write(new, [numbers, *flat], MICROSOFT)
