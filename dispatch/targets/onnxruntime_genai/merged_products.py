"""Computes a layer's queries, keys and values in one product, which attention takes as it is."""

import numpy as np
import onnx_ir as ir

from dispatch.fusions.replacement import shape_of
from dispatch.graph import reading
from dispatch.graph.reading import is_used_once, made_by, operand
from dispatch.graph.writing import LAYER_NAME, Writer
from dispatch.matching.locations import LazyLocation
from dispatch.targets.onnxruntime_genai import group_query


def merge(model: ir.Model) -> None:
    """Change the model in place."""
    writer = Writer(model)
    for node in [node for node in model.graph if node.op_type == group_query.OPERATOR]:
        parts = [operand(node, position) for position in range(3)]
        if (whole := _before_split(parts) or _one_product(writer, parts)) is not None:
            for position, value in enumerate((whole, None, None)):
                node.replace_input_with(position, value)
    writer.finish()


def _before_split(parts: list[ir.Value]) -> ir.Value | None:
    split = made_by(parts[0], "Split")
    is_whole = split is not None and list(split.outputs) == parts
    is_by_width = split is not None and reading.attribute(split, "axis") in (2, -1)
    return operand(split, 0) if split is not None and is_whole and is_by_width else None


def _one_product(writer: Writer, parts: list[ir.Value]) -> ir.Value | None:
    products, weights, biases = [], [], []
    for part in parts:
        total = made_by(part, "Add")
        product = made_by(part if total is None else total.inputs[0], "MatMul")
        if product is None or not all(map(is_used_once, (part, *product.outputs))):
            return None
        weight = reading.stored(product.inputs[1])
        if weight is None or len(weight.shape) != 2 or not is_used_once(operand(product, 1)):
            return None
        bias = np.zeros(weight.shape.numpy()[1], np.float32)
        if total is not None:
            if (own := reading.stored(total.inputs[1])) is None or own.shape != bias.shape:
                return None
            bias = own.numpy()
        products.append(product)
        weights.append(weight)
        biases.append(bias)
    x, joined_bias = operand(products[0], 0), np.concatenate(biases)
    if any(product.inputs[0] is not x for product in products):
        return None

    def joined() -> ir.Tensor:  # type: ignore[type-arg]
        return ir.Tensor(np.concatenate([weight.numpy() for weight in weights], 1))

    writer.origin = products[0]
    shape = ir.Shape([shape_of(x)[-1], len(joined_bias)])
    matrix = writer.editor.initializer(ir.LazyTensor(joined, ir.DataType.FLOAT, shape), True)
    matrix.meta[LAYER_NAME] = _joined_name(products)
    result = writer.node("MatMul", x, matrix)
    return writer.node("Add", result, writer.weight(joined_bias)) if joined_bias.any() else result


def _joined_name(products: list[ir.Node]) -> str:
    """Spell `layer.q_proj`, `layer.k_proj` and `layer.v_proj` as `layer.q_proj+k_proj+v_proj`."""
    origins = [origin for node in products if (origin := node.meta.get("node"))]
    names = [LazyLocation.of(origin).location().module or "" for origin in origins]
    return "+".join([*names[:1], *(name.rpartition(".")[2] for name in names[1:])])
