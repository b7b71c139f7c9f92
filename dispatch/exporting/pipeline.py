"""The steps that `export` and `check` share."""

import dataclasses
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.export import Dim, ExportedProgram

from dispatch import torch_internals
from dispatch.diagnostics import rules
from dispatch.diagnostics.record import Diagnostic, Location, describe_exception
from dispatch.diagnostics.rules import Rule
from dispatch.exporting import (
    caches,
    capture,
    distributions,
    flex_attention,
    functional_form,
    interface,
    recurrent_shapes,
    small_examples,
)
from dispatch.exporting.assembly import Assembly
from dispatch.exporting.options import Options
from dispatch.matching import locations
from dispatch.matching.locations import LazyLocation
from dispatch.torch_internals import pytree

# torch's tracing and onnxscript's evaluator keep their state in globals.
LOCK = threading.RLock()


@dataclasses.dataclass
class Source:
    """A model with its example arguments."""

    model: torch.nn.Module | ExportedProgram
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    dynamic_shapes: Any

    @classmethod
    def of(
        cls, model: capture.Model, args: Any, kwargs: Mapping[str, Any] | None, dynamic_shapes: Any
    ) -> "Source":
        """Take arguments as loosely as `torch.onnx.export` does."""
        args = tuple(args) if isinstance(args, tuple | list) else (args,)
        if not isinstance(model, ExportedProgram):
            given = capture.as_module(model), args, dict(kwargs or {}), dynamic_shapes
            return cls(*caches.with_tensor_arguments(*given))
        if not args and not kwargs and model.example_inputs:
            args, kwargs = model.example_inputs
        return cls(model, args, dict(kwargs or {}), dynamic_shapes)

    def captured(self) -> ExportedProgram:
        """Return the model as a program."""
        if isinstance(self.model, ExportedProgram):
            return flex_attention.spelled_out(self.model)
        # A name makes a size dynamic, and is given to it once the model is finished.
        shapes = pytree.tree_map_only(str, lambda _: Dim.DYNAMIC, self.dynamic_shapes)
        with distributions.capturable():
            return small_examples.capture_for_all_sizes(
                self._capture, (self.args, self.kwargs), shapes
            )

    def _capture(self, arguments: Any, shapes: Any) -> ExportedProgram:
        assert isinstance(self.model, torch.nn.Module)
        args, kwargs = arguments
        return capture.capture(self.model, args, kwargs, shapes)


@torch_internals.blaming_a_newer_release()
def translate(
    source: Source, options: Options, own_rules: Sequence[Rule]
) -> tuple[torch.onnx.ONNXProgram, list[Diagnostic]]:
    """Return the model as first translated, with a gap wherever there is an error."""
    torch_internals.require_all()
    captured = source.captured()
    with recurrent_shapes.from_formulas():
        program = functional_form.decompose(captured, options.snapshot)
    assembly = Assembly(options)
    translated = assembly.run(program)
    interface.add_constant_outputs(translated)
    caches.name_tensors(translated)
    found = [*assembly.diagnostics, *_apply(own_rules, program)]
    found += interface.settle_sizes(translated, source.dynamic_shapes)
    for overload in options.dispatcher.registry.custom_overloads():
        if overload not in assembly.used:
            function = getattr(overload.function, "function", overload.function)
            code = getattr(function, "__code__", None)
            location = (
                locations.locate(code.co_filename, code.co_firstlineno) if code else Location()
            )
            headline = f"no node uses {overload.name}, registered for {overload.operator}"
            found.append(
                Diagnostic(rules.UNUSED_OVERLOAD, headline, overload.operator, (), location)
            )
    return translated, found


def _apply(own_rules: Sequence[Rule], program: ExportedProgram) -> Iterator[Diagnostic]:
    for rule in own_rules:
        if rule.finder is None:
            raise ValueError(f"rule {rule.code} has no finder")
        for module in functional_form.graph_modules(program):
            for node in module.graph.nodes:
                try:
                    headline = rule.finder(node) if node.op == "call_function" else None
                except Exception as error:
                    fault = f"the finder of {rule.code} raised {describe_exception(error)}"
                    yield LazyLocation.of(node).attach(Diagnostic(rule, fault, level="error"))
                    continue
                if headline:
                    yield LazyLocation.of(node).attach(Diagnostic(rule, str(headline)))
