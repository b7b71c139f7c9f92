"""Finds the first node whose translation differs from eager PyTorch, on real values."""

import contextlib
from collections.abc import Callable
from typing import Any

import onnx
import onnx_ir as ir
import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node

from dispatch import dtypes
from dispatch.capture import comparison, eager
from dispatch.capture.source import Source
from dispatch.diagnostics import rules
from dispatch.diagnostics.record import Diagnostic, describe_exception
from dispatch.graph import assumptions
from dispatch.legalising.objections import Grade
from dispatch.lowering import results
from dispatch.lowering.bound_calls import BoundCall, is_selection
from dispatch.lowering.prover import Prover
from dispatch.matching import messages, operators, traits
from dispatch.matching.arguments import example_of
from dispatch.matching.locations import LazyLocation
from dispatch.options import Options
from dispatch.passes import finishing
from dispatch.verification import running

_HIGHER_ORDER = torch.ops.higher_order


def compare(source: Source, program: ExportedProgram, options: Options) -> list[Diagnostic]:
    """Return the first node that differs, and the nodes before it that cannot be compared."""
    found: list[Diagnostic] = []
    with (
        eager.undisturbed(),
        assumptions.finite(options.assume_finite),
        contextlib.suppress(_StopComparing),
    ):
        _NodeByNode(program.graph_module, options, found).run(*eager.graph_inputs(source, program))
    return found


def has_no_fixed_result(node: Node) -> bool:
    """Say whether a node is random or uninitialised."""
    if node.op != "call_function" or not hasattr(node.target, "tags"):
        return False
    operator = operators.of_node(node)
    is_random = traits.draws(operator, operator.arrange(node.args, node.kwargs))
    return is_random or traits.of(operator).is_uninitialised


def is_random(node: Node) -> bool:
    """Say whether a node draws random numbers."""
    return has_no_fixed_result(node) and traits.of(operators.of_node(node)).is_random


class _StopComparing(Exception):
    pass


class _NodeByNode(torch.fx.Interpreter):
    """Runs a graph eagerly, and each node's translation on the same real values."""

    def __init__(self, module: GraphModule, options: Options, found: list[Diagnostic]) -> None:
        super().__init__(module)
        self.extra_traceback = False
        self._options, self._found = options, found

    def run_node(self, n: Node) -> Any:
        if n.op != "call_function" or is_selection(n):
            return super().run_node(n)
        args, kwargs = self.fetch_args_kwargs_from_env(n)
        if n.target is _HIGHER_ORDER.cond:
            return self._body(args[1] if args[0] else args[2])(*args[3])
        if n.target is _HIGHER_ORDER.while_loop:
            condition, body, carried, shared = self._body(args[0]), self._body(args[1]), *args[2:]
            while results.listed(condition(*carried, *shared))[0]:
                carried = body(*carried, *shared)
            return carried
        if n.target is _HIGHER_ORDER.scan:
            self._body(args[0])(*args[1], *(item[0] for item in args[2]), *args[3])
        operator = operators.of_node(n)
        try:
            expected = n.target(*args, **kwargs)  # type: ignore[operator]
        except Exception as error:
            self._skip(n, f"eager PyTorch cannot run {operator.name}", describe_exception(error))
            raise _StopComparing from None
        if has_no_fixed_result(n):
            self._skip(n, f"{operator.name} is not compared, as its result is not fixed")
        elif not operator.name.startswith(("higher_order::", "onnx::")):
            self._compare(n, expected)
        return expected

    def _body(self, module: Any) -> Callable[..., Any]:
        return _NodeByNode(module, self._options, self._found).run

    def _skip(self, node: Node, headline: str, *notes: str) -> None:
        self._found.append(
            LazyLocation.of(node).attach(Diagnostic(rules.NOT_COMPARED, headline, notes=notes))
        )

    def _compare(self, node: Node, expected: Any) -> None:
        values = {item: results.stand_in(example_of(item)) for item in node.all_input_nodes}
        bound, nodes = BoundCall.of(node, values.__getitem__), list[ir.Node]()
        prover = Prover(self._options.dispatcher, self._options.legaliser())
        match = prover.dispatcher.dispatch(node)
        translation = prover.prove(match, bound, nodes)
        pairs = zip(results.listed(translation.results), results.listed(expected), strict=False)
        compared = [(value, truth) for value, truth in pairs if value.type is not None]
        if not compared or translation.fault:
            return
        graph = ir.Graph(
            [*values.values()],
            [value for value, _ in compared],
            nodes=nodes,
            name=node.name,
            opset_imports={"": self._options.opset},
        )
        model = ir.Model(graph, ir_version=onnx.IR_VERSION)
        finishing.finish(model, self._options, optimise=False)
        is_coarser = translation.grade is Grade.LOSSY
        least = comparison.TOLERANCES[torch.float32] if is_coarser else 0.0
        for item in values:
            if getattr(example_of(item), "dtype", None) in dtypes.HALVES:
                least = max(least, comparison.TOLERANCES[example_of(item).dtype])
        try:
            with running.loaded(model, self._options) as run:
                actual = run([self.env[item] for item in values])
        except Exception as error:
            fault: str | None = f"{running.name(self._options)} raised {describe_exception(error)}"
        else:
            truths = comparison.flatten([truth for _, truth in compared])
            fault = comparison.difference(actual, truths, least)
        if fault:
            call, notes = match.ranking.call, [fault, f"translated by {translation.source}"]
            headline = f"{messages.subject(call)} is the first node that differs from eager"
            place = LazyLocation.of(node)
            self._found.append(messages.about(call, place, rules.NODE_MISMATCH, headline, notes))
            raise _StopComparing
