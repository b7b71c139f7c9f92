"""Follows which nodes of an FX graph depend on which."""

import operator
from collections.abc import Callable, Iterable

import torch
from torch.fx import Graph, Node

from dispatch.matching import operators, traits

_ATEN = torch.ops.aten
_READ_ONLY_SIZES = (_ATEN.sym_size.int, _ATEN.sym_numel.default, _ATEN.sym_stride.int)
# Of a functional batch norm's results, those from here on are the new running statistics.
_FIRST_STATISTIC = 3


def values_read(node: Node) -> list[Node]:
    """Return the inputs of a node whose values, and not only whose sizes, bear on its result."""
    if node.target in _READ_ONLY_SIZES:
        return []
    if node.target is _ATEN.copy.default:
        return [item for item in node.args[1:2] if isinstance(item, Node)]
    if node.target is operator.getitem and isinstance(source := node.args[0], Node):
        if "batch_norm" in str(source.target) and "functional" in str(source.target):
            named = arguments(source)
            if named.get("training", True) and node.args[1] in range(_FIRST_STATISTIC):
                statistics = named["running_mean"], named["running_var"]
                return [item for item in source.all_input_nodes if item not in statistics]
    return node.all_input_nodes


def is_random(node: Node) -> bool:
    """Say whether a node draws random numbers."""
    if node.op != "call_function" or not hasattr(node.target, "tags"):
        return False
    called = operators.of_node(node)
    return traits.draws(called, called.arrange(node.args, node.kwargs))


def arguments(node: Node) -> dict[str, object]:
    """Return a call's arguments by the names in its schema, defaults included."""
    called = operators.of_node(node)
    names = (slot.name for slot in called.slots or ())
    return dict(zip(names, called.arrange(node.args, node.kwargs), strict=False))


def sources(
    nodes: Iterable[Node],
    inputs_of: Callable[[Node], list[Node]] = operator.attrgetter("all_input_nodes"),
) -> set[Node]:
    """Return some nodes and all that they depend on."""
    found, waiting = set(), list(nodes)
    while waiting:
        if (node := waiting.pop()) not in found:
            found.add(node)
            waiting += inputs_of(node)
    return found


def dependents(graph: Graph, nodes: Iterable[Node]) -> set[Node]:
    """Return some nodes and all that depend on their values."""
    found = set(nodes)
    for node in graph.nodes:
        if not found.isdisjoint(values_read(node)):
            found.add(node)
    return found
