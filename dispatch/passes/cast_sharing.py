"""Lets neighbouring floating-point repairs share their casts.

A repaired call ends with a cast back to the model's dtype, and the next one starts by undoing it.
Leaving out both skips one rounding. The casts of a call that is computed in float32 anyway are
shared too. A model without a repair is left alone, and so is a rounding that decides a result.
"""

import onnx_ir as ir

from dispatch.graph import pruning, reading, sensitivity
from dispatch.graph.builder import FULL_PRECISION_CAST, REPAIR_CAST

# These move elements without reading them, so a cast commutes with them.
_MOVING = frozenset(
    """Reshape Transpose Squeeze Unsqueeze Flatten Slice Split Concat Expand Identity Tile
    Gather""".split()
)


def share(model: ir.Model) -> None:
    """Remove the pairs of casts between repairs."""
    nodes = list(reading.all_nodes(model.graph))
    if not any(REPAIR_CAST in node.meta for node in nodes):
        return
    for value in sensitivity.may_overflow(model.graph):
        if (cast := value.producer()) is not None:
            cast.meta.pop(REPAIR_CAST, None)
            cast.meta.pop(FULL_PRECISION_CAST, None)
    sensitive = sensitivity.sensitive_values(model.graph)
    for node in nodes:
        if node.domain:
            continue
        if node.op_type in _MOVING:
            _sink(node)
        elif node.op_type == "Shape":
            node.replace_input_with(0, _before_repair(node.inputs[0]) or node.inputs[0])
        elif _is_shareable(node) and (source := _before_repair(node.inputs[0])):
            (result,) = node.outputs
            # If one reader needs the rounding, all get it: a remainder reads its divisor twice.
            if source.dtype is result.dtype and source not in sensitive:
                if not result.is_graph_output():
                    result.replace_all_uses_with(source)
    pruning.prune(model)


def _is_shareable(node: ir.Node) -> bool:
    return REPAIR_CAST in node.meta or FULL_PRECISION_CAST in node.meta


def _before_repair(value: ir.Value | None) -> ir.Value | None:
    """Return the float32 value that a repair cast to another float type."""
    producer = value and value.producer()
    if not value or not producer or not _is_shareable(producer):
        return None
    source = producer.inputs[0]
    if source and source.dtype is ir.DataType.FLOAT and value.dtype:
        return source if value.dtype.is_floating_point() else None
    return None


def _sink(node: ir.Node) -> None:
    """Move the casts before a node to after it."""
    data = node.inputs if node.op_type == "Concat" else node.inputs[:1]
    sources = [_before_repair(value) for value in data]
    if not all(sources) or any(value.is_graph_output() for value in node.outputs):
        return
    assert node.graph is not None and data[0] is not None and data[0].dtype is not None
    narrow = data[0].dtype
    for position, source in enumerate(sources):
        node.replace_input_with(position, source)
    for value in node.outputs:
        uses = tuple(value.uses())
        value.type = ir.TensorType(ir.DataType.FLOAT)
        result = ir.Value(
            name=f"{value.name}_narrow", type=ir.TensorType(narrow), shape=value.shape
        )
        cast = ir.node("Cast", [value], {"to": narrow}, outputs=[result], version=node.version)
        cast.meta[REPAIR_CAST] = True
        node.graph.insert_after(node, cast)
        for user, position in uses:
            user.replace_input_with(position, result)
