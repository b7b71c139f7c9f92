"""Removes the nodes, outputs and initializers that nothing reads."""

import onnx_ir as ir

from dispatch.graph.reading import all_nodes, bodies, is_used

# Their first output is the same whether or not the others are asked for.
_WITH_SIDE_OUTPUTS = frozenset({"LayerNormalization", "MaxPool", "Unique"})


def prune(model: ir.Model) -> None:
    """Remove what no output of the model depends on."""
    _prune(model.graph)


def _prune(graph: ir.Graph) -> None:
    for node in reversed(list(graph)):
        if not any(map(is_used, node.outputs)):
            detach(node)
            graph.remove(node)
            continue
        for body in bodies(node):
            _prune(body)
        if node.op_type in _WITH_SIDE_OUTPUTS and not node.domain:
            used = [position for position, value in enumerate(node.outputs) if is_used(value)]
            node.resize_outputs(used[-1] + 1)
    for name, value in list(graph.initializers.items()):
        if not is_used(value) and not value.is_graph_input():
            del graph.initializers[name]


def remove(node: ir.Node) -> None:
    """Remove a node if nothing reads it, and then whatever only that node read."""
    waiting = [node]
    while waiting:
        node = waiting.pop()
        if node.graph is not None and not any(map(is_used, node.outputs)):
            waiting += [producer for value in detach(node) if (producer := value.producer())]
            node.graph.remove(node)


def detach(node: ir.Node) -> list[ir.Value]:
    """Make a node and its bodies read nothing, and return what they read."""
    read = []
    for reader in (node, *(inner for body in bodies(node) for inner in all_nodes(body))):
        for position, value in enumerate(reader.inputs):
            if value is not None:
                read.append(value)
                reader.replace_input_with(position, None)
    return read
