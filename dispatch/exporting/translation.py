"""Runs torch's translation of a program, with our lowering in the place of its dispatcher."""

import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import onnx_ir as ir
import torch
from torch.export import ExportedProgram
from torch.fx import Node

from dispatch import torch_internals
from dispatch.diagnostics import rules
from dispatch.diagnostics.record import Diagnostic
from dispatch.diagnostics.report import DispatchError
from dispatch.exporting import capture, functional_form
from dispatch.exporting.options import Options
from dispatch.matching.arguments import example_of
from dispatch.matching.overload import Overload
from dispatch.matching.sites import Site
from dispatch.proof import findings, results
from dispatch.proof.invocation import Invocation


class _Entry(NamedTuple):
    """What torch reads of a registry's entry."""

    onnx_function: Callable[..., Any]
    is_complex: bool


class Translation:
    """One program's translation. To torch, it is a registry.

    Attributes:
        diagnostics: The findings so far. A call that fails leaves a gap, and the rest goes on.
        used: The custom overloads that were tried on some node.
    """

    def __init__(self, options: Options) -> None:
        self.opset_version = options.judge.opset
        self.diagnostics: list[Diagnostic] = []
        self.used: set[Overload] = set()
        self._options = options
        self._overwritten: list[tuple[ir.Value, Any]] = []

    def run(self, program: ExportedProgram) -> torch.onnx.ONNXProgram:
        """Translate every graph of a functional program, which is left as it was."""
        targets: dict[Node, Any] = {}
        for module in functional_form.graph_modules(program):
            targets |= self._retarget(module.graph)
        try:
            translated = torch_internals.get("translate")(program, registry=self)
        except Exception as error:
            headline = "torch cannot assemble the translated nodes"
            cause = error.__cause__ or error
            problem = capture.failure(rules.ASSEMBLY_FAILED, headline, cause.__cause__ or cause)
            raise DispatchError([*self.diagnostics, *problem.diagnostics]) from error
        finally:
            for node, target in targets.items():
                node.target = target
        self._restore()
        return translated  # type: ignore[no-any-return]

    def get_decomps(self, target: Callable[..., Any]) -> list[_Entry]:
        """Answer torch's dispatcher: each node's target is its own translation."""
        return [_Entry(target, False), _Entry(target, True)]

    def _retarget(self, graph: torch.fx.Graph) -> dict[Node, Any]:
        lowering = self._options.lowering()
        originals = {}

        def translator(node: Node, target: Any) -> Callable[..., Any]:
            def translate(*args: Any, **kwargs: Any) -> Any:
                node.target = target
                self._restore()
                values = dict(_pairs([node.args, [*node.kwargs.values()]], [args, kwargs.values()]))
                try:
                    invocation = Invocation.of(node, values.__getitem__)
                    decision, outcome = lowering.lower(invocation, torch_internals.get("tracer").nodes)
                except DispatchError as error:
                    self.diagnostics += map(Site.of(node).attach, error.diagnostics)
                    return results.stand_in(example_of(node))
                if not findings.is_plain(decision, outcome):
                    site = Site.of(node)
                    self.diagnostics += findings.explain(lowering, invocation, decision, outcome, site)
                for attempt in (outcome, *outcome.failures):
                    self.used.update(item for item in attempt.overloads if item.custom)
                self._protect(outcome.results, invocation.expected)
                return outcome.results

            return translate

        for node in graph.nodes:
            # torch itself picks results apart, and copies the operators of `torch.onnx.ops`.
            is_torchs = node.target is operator.getitem
            is_torchs |= getattr(node.target, "namespace", "") == "onnx"
            if node.op == "call_function" and not is_torchs:
                originals[node] = node.target
                node.target = translator(node, node.target)
        return originals

    def _protect(self, values: Any, expected: Any) -> None:
        """torch will drop a complex result's last axis, and call a Python float a float32."""
        for value, example in zip(results.listed(values), results.listed(expected), strict=True):
            if not isinstance(example, torch.Tensor | torch.SymInt) or (
                isinstance(example, torch.Tensor) and example.is_complex()
            ):
                self._overwritten.append((value, example))

    def _restore(self) -> None:
        while self._overwritten:
            results.annotate(*self._overwritten.pop())


def _pairs(fx_arguments: Any, converted: Any) -> Iterator[tuple[Node, Any]]:
    for argument, value in zip(fx_arguments, converted, strict=True):
        if type(argument) is Node:
            if argument.op == "placeholder" and type(example_of(argument)) is torch.SymFloat:
                value.dtype = ir.DataType.DOUBLE
            yield argument, value
        elif isinstance(argument, list | tuple):
            yield from _pairs(argument, value)
