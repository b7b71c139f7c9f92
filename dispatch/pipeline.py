"""The steps that `export` and `check` share."""

import threading
from collections.abc import Iterator, Sequence

import torch
from torch.export import ExportedProgram

from dispatch._torch import internals
from dispatch.capture import caches, functional_form
from dispatch.capture.source import Source
from dispatch.diagnostics import rules
from dispatch.diagnostics.record import Diagnostic, Location, describe_exception
from dispatch.diagnostics.report import Report
from dispatch.diagnostics.rules import Rule
from dispatch.graph import assumptions
from dispatch.lowering.assembly import Assembly
from dispatch.matching import locations
from dispatch.matching.locations import LazyLocation
from dispatch.options import Options
from dispatch.passes import interface, state
from dispatch.sizes import guarding, recapture

# torch's tracing and onnxscript's evaluator keep their state in globals.
LOCK = threading.RLock()


@internals.blaming_a_newer_release()
def translate(
    source: Source, options: Options, own_rules: Sequence[Rule]
) -> tuple[torch.onnx.ONNXProgram, list[Diagnostic]]:
    """Return the model as first translated, with a gap wherever there is an error."""
    internals.require_all()
    written, program, sizes = recapture.capture(source, options.snapshot)
    assembly = Assembly(options)
    with assumptions.finite(options.assume_finite):
        translated = assembly.run(program)
    model = translated.model
    interface.add_constant_outputs(translated)
    caches.name_tensors(translated)
    sizes.declare_fixed_axes(model)
    found = [*assembly.diagnostics, *_apply(own_rules, program), *_unused(options, assembly)]
    found += sizes.diagnostics(options.guard_sizes)
    found += [*state.in_training(written), *state.reassigned(source, written, program)]
    if not options.expose_state:
        found += state.lost(program)
    if Report(assembly.diagnostics).ok:
        if options.expose_state:
            state.expose(model, program, lambda node: assembly.value_of(node, model))
        if options.guard_sizes:
            found += guarding.guard(model, sizes, options)
    return translated, found


def _unused(options: Options, assembly: Assembly) -> Iterator[Diagnostic]:
    for overload in options.dispatcher.registry.custom_overloads():
        if overload not in assembly.used:
            function = getattr(overload.function, "function", overload.function)
            code = getattr(function, "__code__", None)
            location = (
                locations.locate(code.co_filename, code.co_firstlineno) if code else Location()
            )
            headline = f"no node uses {overload.name}, registered for {overload.operator}"
            yield Diagnostic(rules.UNUSED_OVERLOAD, headline, overload.operator, (), location)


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
