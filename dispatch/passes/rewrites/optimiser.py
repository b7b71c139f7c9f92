"""Visits each node once, in order, and folds, rewrites or merges it."""

from collections.abc import Hashable

import onnx_ir as ir

# Importing these modules registers their rewrites.
from dispatch.passes.rewrites import arithmetic, control_flow, layers, layout  # noqa: F401  # isort: skip
from dispatch.graph import pruning, reading, sizes
from dispatch.graph.editing import Editor, IsLegal
from dispatch.passes.rewrites import folding, merging
from dispatch.passes.rewrites.merging import Scope
from dispatch.passes.rewrites.rewrite import REWRITES


def optimise(model: ir.Model, is_legal: IsLegal | None = None) -> None:
    """Make a model smaller in place, without changing its answers.

    Args:
        is_legal: Says whether the target runs a node. A rewrite that needs a node which it does
            not run is left out. By default, the target runs all that the opset allows.
    """
    pruning.prune(model)
    editor = Editor(model, is_legal)
    folding.gather_constants(editor)
    _visit_graph(editor, model.graph, Scope())
    pruning.prune(model)
    domains = {"", *(node.domain for node in reading.all_nodes(model.graph))}
    if not model.functions:
        for domain in set(model.opset_imports) - domains:
            del model.opset_imports[domain]


def _visit_graph(editor: Editor, graph: ir.Graph, scope: Scope) -> None:
    waiting = list(graph)[::-1]
    while waiting:
        node = waiting.pop()
        if node.graph is None:
            continue
        # Another domain's operator may do anything, such as drawing random numbers.
        if not node.domain and reading.KEEP not in node.meta:
            _visit_node(editor, node, scope)
        waiting += reversed(editor.fresh)
        editor.fresh.clear()
        if node.graph is not None:
            for body in reading.bodies(node):
                _visit_graph(editor, body, Scope(scope))


def _visit_node(editor: Editor, node: ir.Node, scope: Scope) -> None:
    if folding.fold(editor, node):
        return
    sizes.infer(editor, node)
    keys: list[Hashable] = []
    if (elements := sizes.follow(editor, node)) is not None and node.op_type != "Identity":
        if sizes.fold(editor, node, elements):
            return
        if None not in elements:
            # The same sizes are the same vector, whichever tensors they were read from.
            keys.append((reading.sizes_of(node.outputs[0]), elements))
    if (key := merging.computation(node)) is not None and node.op_type != "Identity":
        keys.append(key)
    for key in keys:
        if (earlier := scope.find(key)) is not None and editor.replace(node, *earlier.outputs):
            return
    if any(rewrite(editor, node) for rewrite in REWRITES.get(node.op_type, ())):
        return
    for key in keys:
        scope.add(key, node)
