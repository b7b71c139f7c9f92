"""The stage that turns a captured program into an ONNX model."""

import dataclasses
from collections.abc import Iterator, Sequence

import onnx_ir as ir
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, OutputKind
from torch.fx import Node
from torch.onnx import ONNXProgram

from dispatch.capture import caches, comparison, example_arguments, functional_form
from dispatch.capture.source import Source
from dispatch.diagnostics import rules
from dispatch.diagnostics.record import Diagnostic, Location, describe_exception
from dispatch.diagnostics.report import Report
from dispatch.diagnostics.rules import Rule
from dispatch.graph import assumptions
from dispatch.lowering import assertions, state
from dispatch.lowering.assembly import Assembly
from dispatch.matching import locations
from dispatch.matching.locations import LazyLocation
from dispatch.options import Options
from dispatch.sizes import data_conditions
from dispatch.sizes.assumptions import Assumptions
from dispatch.sizes.recapture import Captured


@dataclasses.dataclass(frozen=True)
class Plan:
    """All that is known of a model before it is translated, which can then be done many times.

    Attributes:
        program: The functional program.
        exposed: The writes that become inputs and outputs.
        diagnostics: What capture, and the user's own rules, have found.
    """

    source: Source
    program: ExportedProgram
    sizes: Assumptions
    exposed: Sequence[state.Change]
    diagnostics: Sequence[Diagnostic]


def plan(source: Source, captured: Captured, options: Options) -> Plan:
    """Settle a captured program's guards and state."""
    program = captured.functional
    data_conditions.settle(program, options.guard_sizes)
    exposed, found = state.examine(source, captured, options.expose_state)
    found += [*captured.remarks, *_apply(options.rules, program)]
    if options.dynamic_axes and options.dynamic_shapes is None:
        found += example_arguments.axes_fixed_earlier(source)
    return Plan(source, program, captured.assumptions, exposed, found)


def lower(
    plan: Plan, options: Options, watched: Sequence[Node] = ()
) -> tuple[ONNXProgram, list[Diagnostic]]:
    """Return the model as first translated, with a gap wherever there is an error.

    Args:
        watched: Nodes whose values become the model's last outputs.
    """
    assembly = Assembly(options)
    with assumptions.finite(options.assume_finite):
        translated = assembly.run(plan.program)
    model = translated.model
    _add_constant_outputs(translated)
    caches.name_tensors(translated)
    plan.sizes.declare_fixed_axes(model)
    if Report(assembly.diagnostics).ok:
        state.expose(model, plan.exposed, lambda node: assembly.value_of(node, model))
        assertions.connect(model, options)
        for node in watched:
            value = assembly.value_of(node, model)
            copy = ir.val(f"watched_{node.name}", value.dtype, value.shape)
            model.graph.append(ir.node("Identity", [value], outputs=[copy]))
            model.graph.outputs.append(copy)
    found = [*assembly.diagnostics, *_unused(options, assembly)]
    return translated, [*found, *plan.sizes.diagnostics(options.guard_sizes), *plan.diagnostics]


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
