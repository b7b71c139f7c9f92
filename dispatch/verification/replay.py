"""Runs the captured program in torch, with some of its values given and with other rounding."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.fx import Node

from dispatch._torch import internals
from dispatch.capture import comparison, eager, functional_form
from dispatch.capture.source import Source
from dispatch.lowering.bound_calls import is_selection
from dispatch.lowering.stage import Plan
from dispatch.matching import operators, traits
from dispatch.matching.arguments import example_of
from dispatch.verification import choices
from dispatch.verification.rounding import Results, Rounding

# Shaking larger weights takes long, and shows nothing that shaking their products does not.
_LARGEST_SHAKEN = 2**16


def outputs_of(plan: Plan) -> list[Any]:
    """Return the node, or the plain number, behind each output of the file."""
    returned = functional_form.user_outputs(plan.program)
    kept = [item for item in returned if isinstance(item, Node | int | float)]
    return [*kept, *(change.new for change in plan.exposed)]


class Replay:
    """The program on one trial's arguments.

    Attributes:
        given: Values that take the place of some nodes' own. The first run adds the result of each
            choice, so that later runs with other rounding make the same ones.
    """

    def __init__(self, plan: Plan, source: Source, given: Mapping[Node, Any] = {}) -> None:
        self._plan, self._source = plan, source
        self.given = dict(given)
        self._plain: dict[Node, Any] = {}

    def values(self, nodes: Sequence[Any], rounding: Rounding | None = None) -> list[Any]:
        """Return what some nodes give. A plain number stands for itself."""
        wanted = {node for node in nodes if isinstance(node, Node)}
        found = self._plain
        if rounding is not None or not (wanted and wanted <= found.keys()):
            found = self._plain if rounding is None else {}
            interpreter = _Interpreter(self._plan, self.given, wanted, found, rounding)
            with eager.undisturbed():
                interpreter.run(*eager.graph_inputs(self._source, self._plan.program))
        return [found[node] if isinstance(node, Node) else node for node in nodes]

    def results(self, nodes: Sequence[Any], rounding: Rounding | None = None) -> Results:
        """Return what some nodes give, as the file would."""
        return [comparison.as_tensor(value) for value in self.values(nodes, rounding)]


def from_file(node: Node, tensor: torch.Tensor) -> Any:
    """Return a file's tensor as the value that a node has in torch."""
    example = example_of(node)
    if not torch.is_tensor(example):
        return tensor.item()
    tensor = torch.view_as_complex(tensor.contiguous()) if example.is_complex() else tensor
    return tensor.to(example.device)


class _Interpreter(torch.fx.Interpreter):
    def __init__(
        self,
        plan: Plan,
        given: dict[Node, Any],
        wanted: set[Node],
        found: dict[Node, Any],
        rounding: Rounding | None,
    ) -> None:
        super().__init__(plan.program.graph_module)
        self.extra_traceback = False
        self._given, self._wanted, self._found, self._rounding = given, wanted, found, rounding
        self._inputs = set(functional_form.user_inputs(plan.program))
        self._to_keep: set[Node] = set()

    def run_node(self, n: Node) -> Any:
        result = self._given[n] if n in self._given else self._compute(n)
        if self._rounding is None and n not in self._given:
            self._to_keep.update(choices.chosen(n), choices.open_results(n))
            if n in self._to_keep:
                self._given[n] = result
        if n in self._wanted:
            self._found[n] = result
        return result

    def _compute(self, node: Node) -> Any:
        rounding = self._rounding
        if rounding is None or node.op != "call_function" or is_selection(node):
            return super().run_node(node)
        is_list = isinstance(example_of(node), list | tuple)
        if is_list and self._given.keys() >= {*choices.results(node)}:
            return [None] * len(example_of(node))  # All that is read of it is given.
        is_view = isinstance(node.target, internals.OpOverload)
        is_view = is_view and traits.of(operators.of_node(node)).may_alias

        def operand(source: Node) -> Any:
            value = self.env[source]
            is_weight = source.op == "placeholder" and source not in self._inputs
            is_large = is_weight and torch.is_tensor(value) and value.numel() > _LARGEST_SHAKEN
            return value if is_view or is_large else rounding.shaken(value)

        args, kwargs = torch.fx.map_arg((node.args, node.kwargs), operand)
        return rounding.call(node.target, args, kwargs)  # type: ignore[arg-type]
