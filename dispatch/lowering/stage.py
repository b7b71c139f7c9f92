"""The stage that turns a captured program into an ONNX model."""

from collections.abc import Iterator, Sequence

import onnx_ir as ir
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, OutputKind
from torch.onnx import ONNXProgram

from dispatch.capture import caches, comparison, example_arguments, functional_form
from dispatch.capture.source import Source
from dispatch.diagnostics import rules
from dispatch.diagnostics.record import Diagnostic, Location, describe_exception
from dispatch.diagnostics.report import Report
from dispatch.diagnostics.rules import Rule
from dispatch.graph import assumptions
from dispatch.lowering import state
from dispatch.lowering.assembly import Assembly
from dispatch.matching import locations
from dispatch.matching.locations import LazyLocation
from dispatch.options import Options
from dispatch.sizes import guarding
from dispatch.sizes.recapture import Captured


def lower(
    source: Source, captured: Captured, options: Options
) -> tuple[ONNXProgram, list[Diagnostic]]:
    """Return the model as first translated, with a gap wherever there is an error."""
    written, program, sizes = captured
    assembly = Assembly(options)
    with assumptions.finite(options.assume_finite):
        translated = assembly.run(program)
    model = translated.model
    _add_constant_outputs(translated)
    caches.name_tensors(translated)
    sizes.declare_fixed_axes(model)
    found = [*assembly.diagnostics, *_apply(options.rules, program), *_unused(options, assembly)]
    found += sizes.diagnostics(options.guard_sizes)
    if options.dynamic_axes and options.dynamic_shapes is None:
        found += example_arguments.axes_fixed_earlier(source)
    found += [*state.in_training(written), *state.reassigned(source, written, program)]
    if not options.expose_state:
        found += state.lost(program)
    if Report(assembly.diagnostics).ok:
        if options.expose_state:
            state.expose(model, program, lambda node: assembly.value_of(node, model))
        if options.guard_sizes:
            found += guarding.guard(model, sizes, options)
    return translated, found


def _add_constant_outputs(translated: ONNXProgram) -> None:
    """Make an output of each plain number that the model returns, which torch leaves out."""
    assert translated.exported_program is not None
    graph, position = translated.model.graph, 0
    for spec in translated.exported_program.graph_signature.output_specs:
        if spec.kind is not OutputKind.USER_OUTPUT:
            continue
        if isinstance(spec.arg, ConstantArgument):
            if not isinstance(spec.arg.value, int | float):
                continue
            tensor = ir.tensor(comparison.as_tensor(spec.arg.value).numpy())
            value = ir.val(f"constant_{position}", tensor.dtype, [])
            graph.append(ir.node("Constant", [], {"value": tensor}, outputs=[value]))
            graph.outputs.insert(position, value)
        position += 1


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
