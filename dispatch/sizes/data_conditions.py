"""Settles which assertions of a functional program become guards in the file."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node

from dispatch._torch import assertions, internals
from dispatch.capture import functional_form
from dispatch.matching.arguments import example_of
from dispatch.sizes import conditions


def drop_redundant(program: ExportedProgram, is_fresh: bool) -> None:
    """Remove the assertions that need no guard. A fresh program is one that we captured."""
    _drop(program, lambda node: assertions.is_redundant(node, trust_bounds=is_fresh))


def settle(program: ExportedProgram, is_guarded: bool) -> None:
    """Add the assertions that torch leaves out, or without guards remove them all."""
    if not is_guarded:
        _drop(program, lambda _: True)
        return
    for module in functional_form.graph_modules(program):
        _assert_squeezes(module, is_body=module is not program.graph_module)


def _drop(program: ExportedProgram, is_dropped: Callable[[Node], bool]) -> None:
    for module in functional_form.graph_modules(program):
        found = [node for node in module.graph.nodes if assertions.is_assertion(node)]
        if dropped := list(filter(is_dropped, found)):
            for node in dropped:
                _erase(node)
            module.recompile()


def _erase(node: Node) -> None:
    """Remove a node, and the nodes that only it read."""
    waiting = [node]
    while waiting:
        node = waiting.pop()
        sources = node.all_input_nodes
        node.graph.erase_node(node)
        # Control flow stays, since its bodies may hold assertions of their own.
        waiting += [
            source
            for source in sources
            if source.op == "call_function" and not source.users
            if not isinstance(source.target, internals.HigherOrderOperator)
        ]


def _assert_squeezes(module: GraphModule, is_body: bool) -> None:
    """The inputs' sizes do not tell whether such an axis is 1, or whether its branch is taken."""
    graph = module.graph
    for node, axis in list(conditions.squeezed_axes(graph)):
        size = example_of(node.all_input_nodes[0]).shape[axis]
        if not (is_body or internals.depends_on_data(size)):
            continue
        message = f"that axis {axis} does not have the size 1 where it is squeezed"
        steps: list[tuple[Any, Any, Any]] = [
            (torch.ops.aten.sym_size.int, axis, size),
            (operator.ne, 1, size != 1),
            (assertions.ON_NUMBER, message, None),
        ]
        last = node.args[0]
        with graph.inserting_before(node):
            for target, argument, example in steps:
                last = graph.call_function(target, (last, argument))
                last.meta = {**node.meta, "val": example}
        module.recompile()
