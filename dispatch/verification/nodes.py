"""Finds the first node whose translation differs from eager PyTorch, on real values."""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any

import onnx
import onnx_ir as ir
import torch
from torch.fx import GraphModule, Node, map_arg

from dispatch import progress
from dispatch._torch import assertions
from dispatch.capture import comparison, eager
from dispatch.capture.source import Source
from dispatch.diagnostics import rules
from dispatch.diagnostics.record import Diagnostic, describe_exception
from dispatch.graph import assumptions
from dispatch.graph.passes import named
from dispatch.lowering import results
from dispatch.lowering.bound_calls import BoundCall, is_selection
from dispatch.lowering.prover import Prover
from dispatch.lowering.stage import Plan
from dispatch.matching import messages, operators
from dispatch.matching.arguments import example_of
from dispatch.matching.locations import LazyLocation
from dispatch.options import Options
from dispatch.passes import finishing
from dispatch.processes.child import CallError
from dispatch.targets.runner import Runner
from dispatch.verification import choices, rounding, running
from dispatch.verification.rounding import Rounding

_HIGHER_ORDER = torch.ops.higher_order
_SECONDS = 120.0


class Finding:
    """What a comparison of the nodes found.

    Attributes:
        diagnostics: The nodes that were left out, and then the first that differs.
        stage: For a node that differs, whether its translation is at fault or the runtime.
    """

    def __init__(self) -> None:
        self.diagnostics: list[Diagnostic] = []
        self.stage: str | None = None


def compare(plan: Plan, source: Source, runner: Runner, options: Options) -> Finding:
    """Run each node's translation alone, on the values that it has in torch."""
    finding = Finding()
    interpreter = _NodeByNode(plan.program.graph_module, runner, options, finding)
    finite = assumptions.finite(options.assume_finite)
    with eager.undisturbed(), finite, contextlib.suppress(_StopComparing):
        interpreter.run(*eager.graph_inputs(source, plan.program))
    return finding


def difference(
    node: Node, inputs: Mapping[Node, Any], actual: Mapping[Node, torch.Tensor], options: Options
) -> str | None:
    """Describe how some of a call's results differ from eager's on the same inputs, if they do."""

    def run(other: Rounding | None) -> list[torch.Tensor]:
        args, kwargs = map_arg((node.args, node.kwargs), inputs.__getitem__)
        function: Any = node.target
        with eager.undisturbed():
            if other is None:
                answer = function(*args, **kwargs)
            else:
                answer = other.call(function, *other.shaken((args, kwargs)))
        answers = results.listed(answer)
        return [comparison.as_tensor(answers[choices.position(item)]) for item in actual]

    # A choice among the very same values has one answer, whatever the rounding.
    exact = [] if choices.rounds_first(node) else choices.chosen(node)
    expected, ours = run(None), list(actual.values())

    def run_but_for_choices(other: Rounding | None) -> list[torch.Tensor]:
        triples = zip(actual, expected, run(other), strict=True)
        return [plain if item in exact else moved for item, plain, moved in triples]

    found = rounding.difference(ours, expected, run_but_for_choices, options)
    first = inputs[node.all_input_nodes[0]] if node.all_input_nodes else None
    if found is None or choices.picks_equal_elements(node, first, ours, expected):
        return None
    return found.text


class _StopComparing(Exception):
    pass


class _NodeByNode(torch.fx.Interpreter):
    """Runs a graph eagerly, and each node's translation on the same real values."""

    def __init__(
        self, module: GraphModule, runner: Runner, options: Options, finding: Finding
    ) -> None:
        super().__init__(module)
        self.extra_traceback = False
        self._runner, self._options, self._finding = runner, options, finding

    def run_node(self, n: Node) -> Any:
        if n.op != "call_function" or is_selection(n):
            return super().run_node(n)
        args, kwargs = self.fetch_args_kwargs_from_env(n)
        if n.target is _HIGHER_ORDER.cond:
            return self._body(args[1] if args[0] else args[2])(*args[3])
        if n.target is _HIGHER_ORDER.while_loop:
            if results.listed(self._body(args[0])(*args[2], *args[3]))[0]:
                self._body(args[1])(*args[2], *args[3])
        if n.target is _HIGHER_ORDER.scan:
            self._body(args[0])(*args[1], *(item[0] for item in args[2]), *args[3])
        name = operators.of_node(n).name
        try:
            expected = n.target(*args, **kwargs)  # type: ignore[operator]
        except Exception as error:
            self._skip(n, f"eager PyTorch cannot run {name}", describe_exception(error))
            raise _StopComparing from None
        if not name.startswith(("higher_order::", "onnx::")) and not assertions.is_assertion(n):
            progress.step(f"Comparing the node {n.name}")
            self._compare(n)
        return expected

    def _body(self, module: Any) -> Callable[..., Any]:
        return _NodeByNode(module, self._runner, self._options, self._finding).run

    def _skip(self, node: Node, headline: str, *notes: str) -> None:
        skipped = Diagnostic(rules.NOT_COMPARED, headline, notes=notes)
        self._finding.diagnostics.append(LazyLocation.of(node).attach(skipped))

    def _compare(self, node: Node) -> None:
        options, open_results = self._options, choices.open_results(node)
        compared = [item for item in choices.results(node) if item not in open_results]
        if not compared:
            return
        values = {item: results.stand_in(example_of(item)) for item in node.all_input_nodes}
        prover, made = Prover(options.dispatcher, options.legaliser()), list[ir.Node]()
        match = prover.dispatcher.dispatch(node)
        translation = prover.prove(match, BoundCall.of(node, values.__getitem__), made)
        if translation.fault:
            return
        outputs = [results.listed(translation.results)[choices.position(item)] for item in compared]
        graph = ir.Graph([*values.values()], outputs, nodes=made, name=node.name)
        graph.opset_imports[""] = options.opset
        model = ir.Model(graph, ir_version=onnx.IR_VERSION)
        steps = finishing.passes(options, optimise=False)
        # The user's own passes are written for the whole model.
        own = {named(step).name for step in options.passes}
        finishing.run(model, options, [step for step in steps if step.name not in own])
        inputs = {item: self.env[item] for item in values}
        feeds = {str(value.name): inputs[item] for item, value in values.items()}

        def fault_on(runner: Runner) -> str | None:
            actual = running.run_once(model, runner, feeds, _SECONDS)
            return difference(node, inputs, dict(zip(compared, actual, strict=True)), options)

        try:
            fault = fault_on(self._runner)
        except CallError as error:
            if isinstance(error, running.LoadError) and running.may_not_load(
                model, self._runner, options
            ):
                self._skip(node, f"{self._runner.name} cannot load the nodes of {match.operator}")
                return
            fault = f"{self._runner.name} failed: {error}"
        if fault:
            self._finding.stage = "the translation"
            with contextlib.suppress(CallError):
                self._finding.stage = (
                    "the translation" if fault_on(running.REFERENCE) else "the runtime"
                )
            call, notes = match.ranking.call, [fault, f"translated by {translation.source}"]
            headline = f"{messages.subject(call)} is the first node that differs from eager"
            mismatch = messages.about(
                call, LazyLocation.of(node), rules.NODE_MISMATCH, headline, notes
            )
            self._finding.diagnostics.append(mismatch)
            raise _StopComparing
