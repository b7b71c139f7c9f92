"""Runs torch's assembly of a model, with our dispatcher and prover in the place of its own."""

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import onnx_ir as ir
import torch
from torch.export import ExportedProgram
from torch.fx import Node

from dispatch._torch import internals
from dispatch._torch.assertions import is_assertion
from dispatch.capture import functional_form, tracing
from dispatch.diagnostics import rules
from dispatch.diagnostics.record import Diagnostic
from dispatch.diagnostics.report import DispatchError
from dispatch.graph.schemas import SOURCE_OPSET
from dispatch.lowering import assertions, findings, results
from dispatch.lowering.bound_calls import BoundCall
from dispatch.lowering.prover import Prover
from dispatch.matching.arguments import example_of
from dispatch.matching.locations import LazyLocation
from dispatch.matching.overload import Overload
from dispatch.options import Options


class _Entry(NamedTuple):
    """What torch reads of a registry's entry."""

    onnx_function: Callable[..., Any]
    is_complex: bool


class Assembly:
    """One program's assembly. To torch, it is a registry.

    Attributes:
        diagnostics: The findings so far. A call that fails leaves a gap, and the rest goes on.
        used: The custom overloads that were tried on some node.
    """

    def __init__(self, options: Options) -> None:
        self.opset_version = max(options.opset, SOURCE_OPSET)
        self.diagnostics: list[Diagnostic] = []
        self.used: set[Overload] = set()
        self._options = options
        self._calls: dict[Node, tuple[Any, Any, Any]] = {}
        self._results: dict[Node, Any] = {}
        self._overwritten: list[tuple[ir.Value, Any]] = []

    def run(self, program: ExportedProgram) -> torch.onnx.ONNXProgram:
        """Translate every graph of a functional program, which is left as it was."""
        try:
            for module in functional_form.graph_modules(program):
                self._take_over(module.graph, module is program.graph_module)
            with internals.blaming_a_newer_release():
                translated = internals.translate(program, registry=self)
        except DispatchError:
            raise
        except Exception as error:
            headline = "torch cannot assemble the translated nodes"
            problem = tracing.failure(rules.ASSEMBLY_FAILED, headline, error.__cause__ or error)
            raise DispatchError([*self.diagnostics, *problem.diagnostics]) from error
        finally:
            for node in list(self._calls):
                self._give_back(node)
        self._restore_types()
        return translated  # type: ignore[no-any-return]

    def value_of(self, node: Node, model: ir.Model) -> Any:
        """Return the ONNX value that a node of the main graph became."""
        if node.target is operator.getitem:
            return self.value_of(node.args[0], model)[node.args[1]]  # type: ignore[arg-type]
        if node.op == "placeholder":
            given = (*model.graph.inputs, *model.graph.initializers.values())
            return next(value for value in given if value.meta.get("node") is node)
        if node not in self._results:
            # torch has translated this one itself.
            made = [item for item in model.graph if item.meta.get("node") is node][-1].outputs
            return made if isinstance(example_of(node), list | tuple) else made[0]
        return self._results[node]

    def get_decomps(self, target: Callable[..., Any]) -> list[_Entry]:
        """Answer torch's dispatcher: each node's target is its own translation."""
        return [_Entry(target, False), _Entry(target, True)]

    def _take_over(self, graph: torch.fx.Graph, is_main: bool) -> None:
        """Make each node a call of `_translate` on the values of the nodes that it reads."""
        prover = Prover(self._options.dispatcher, self._options.legaliser())
        for node in graph.nodes:
            # torch itself picks results apart, and copies the operators of `torch.onnx.ops`.
            is_torchs = node.target is operator.getitem
            is_torchs |= getattr(node.target, "namespace", "") == "onnx"
            if node.op == "call_function" and not is_torchs and node not in self._calls:
                translate = functools.partial(self._translate, prover, node)
                self._borrow(node, translate, tuple(node.all_input_nodes))
        if is_main:
            # torch fails on a result that is a plain number; those are added afterwards.
            node = graph.output_node()
            returned = [item for item in results.listed(node.args[0]) if type(item) is Node]
            self._borrow(node, node.target, (returned,))

    def _borrow(self, node: Node, target: Any, args: tuple[Any, ...]) -> None:
        self._calls[node] = node.target, node.args, node.kwargs
        internals.set_call(node, target, args, {})

    def _give_back(self, node: Node) -> None:
        internals.set_call(node, *self._calls.pop(node))

    def _translate(self, prover: Prover, node: Node, *inputs: Any) -> Any:
        values = dict(zip(node.all_input_nodes, inputs, strict=True))
        self._give_back(node)
        self._restore_types()
        for source, value in values.items():
            if source.op == "placeholder" and type(example_of(source)) is torch.SymFloat:
                value.dtype = ir.DataType.DOUBLE
        nodes = internals.tracer.nodes
        if is_assertion(node):
            node.meta.setdefault("val", None)
            return assertions.translate(node, next(iter(inputs), None), prover.legaliser, nodes)
        if assertions.is_read_for_a_guard(node):
            self._results[node] = assertions.measure(node, inputs[0], prover.legaliser, nodes)
            return self._results[node]
        try:
            match, bound = prover.dispatcher.dispatch(node), BoundCall.of(node, values.__getitem__)
            translation = prover.prove(match, bound, nodes)
        except DispatchError as error:
            self.diagnostics += map(LazyLocation.of(node).attach, error.diagnostics)
            return results.stand_in(example_of(node))
        self.diagnostics += findings.explain(prover, match, translation, LazyLocation.of(node))
        for attempt in (translation, *translation.failures):
            self.used.update(item for item in attempt.overloads if item.custom)
        pairs = map(results.listed, (translation.results, bound.expected))
        for value, example in zip(*pairs, strict=True):
            if example.is_complex() if torch.is_tensor(example) else example is not None:
                self._overwritten.append((value, example))
        self._results[node] = translation.results
        return translation.results

    def _restore_types(self) -> None:
        """torch drops a complex result's last axis, and calls a Python float a float32."""
        while self._overwritten:
            results.annotate(*self._overwritten.pop())
