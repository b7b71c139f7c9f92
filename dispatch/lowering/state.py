"""What `forward` changes, which an ONNX file does not keep from one run to the next."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import onnx_ir as ir
from torch.export import ExportedProgram
from torch.export.graph_signature import OutputKind
from torch.fx import Node

from dispatch._torch import internals
from dispatch.capture import assignments, comparison, eager, failures, functional_form
from dispatch.capture.source import Source
from dispatch.diagnostics import rules
from dispatch.diagnostics.record import Diagnostic
from dispatch.matching import operators, traits
from dispatch.matching.locations import LazyLocation
from dispatch.sizes import axes

# The key in an output's `meta` for the input whose next value it is.
UPDATES = "dispatch.updates"

_NAMED = 4
_KEEP_IT_VISIBLE = (
    "pass it in and return it, or make it a buffer that keeps its shape and export "
    "with expose_state=True"
)
_KINDS = {
    OutputKind.BUFFER_MUTATION: "buffer",
    OutputKind.PARAMETER_MUTATION: "parameter",
    OutputKind.USER_INPUT_MUTATION: "input",
}


class Change(NamedTuple):
    """A tensor that the model writes to, and the node that computes its new value."""

    kind: str
    name: str
    node: Node


def changes(program: ExportedProgram) -> list[Change]:
    """Return the writes of a functional program."""
    results: Any = program.graph.output_node().args[0]
    pairs = zip(program.graph_signature.output_specs, results, strict=True)
    return [
        Change(_KINDS[spec.kind], spec.target or "", node)
        for spec, node in pairs
        if spec.kind in _KINDS
    ]


def lost(program: ExportedProgram) -> Iterator[Diagnostic]:
    """Warn of each write, for a file that does not expose them."""
    for change in changes(program):
        headline = f"forward changes the {change.kind} {change.name}, and the file does not"
        yield LazyLocation.of(change.node).attach(Diagnostic(rules.STATE_LOST, headline))


def reassigned(
    source: Source, written: ExportedProgram, functional: ExportedProgram
) -> Iterator[Diagnostic]:
    """Warn of each attribute that `forward` reads, and changes in a way that no write can hold."""
    signature, assigned = written.graph_signature, written.graph_module.meta.get(assignments.KEY)
    if not assigned:
        return
    names = {**signature.inputs_to_lifted_tensor_constants, **signature.inputs_to_buffers}
    placeholders = written.graph.find_nodes(op="placeholder")
    read = [node for node in placeholders if node.users and names.get(node.name) in assigned]
    for node in read:
        headline = f"forward replaces the tensor {names[node.name]}, and the file does not"
        found = Diagnostic(rules.STATE_LOST, headline, help=_KEEP_IT_VISIBLE)
        yield LazyLocation.of(next(iter(node.users))).attach(found)
    # Most other changes are harmless: a table that is made once, or a result kept for a plot.
    if not read and _remembers(source, functional):
        headline = f"forward changes {', '.join(sorted(assigned)[:_NAMED])}, and the file does not"
        notes = ("in eager, a later call gives another answer than the first",)
        location = failures.location_of([], getattr(source.model, "forward", None))
        yield Diagnostic(
            rules.STATE_LOST, headline, location=location, notes=notes, help=_KEEP_IT_VISIBLE
        )


def _remembers(source: Source, program: ExportedProgram) -> bool:
    """Say whether earlier calls change eager's answer. A model on the meta device cannot tell."""
    if eager.is_on_meta_device(source, program):
        return False
    other = axes.resized(source, program, {}, perturb=True)
    try:
        first = eager.run(other, program)
    except Exception:
        return False  # It has no answer to compare with.
    try:
        later = eager.run(other, program, after=[other, source, other])
    except Exception:
        return True
    return bool(comparison.difference(later.results, first.results))


def expose(model: ir.Model, program: ExportedProgram, value_of: Callable[[Node], ir.Value]) -> None:
    """Make each changed buffer a further input, and each new value a further output."""
    graph = model.graph
    for change in changes(program):
        if change.kind == "input":
            (old,) = (value for value in graph.inputs if value.meta["node"].name == change.name)
        else:
            old = graph.initializers.pop(change.name)
            old.const_value = None
            graph.inputs.append(old)
        new = ir.Value(type=old.type, shape=old.shape)
        new.meta[UPDATES] = old
        graph.append(ir.Node("", "Identity", [value_of(change.node)], outputs=[new]))
        graph.outputs.append(new)
    name_updates(model)


def name_updates(model: ir.Model, start: int = 0) -> None:
    """Name each new value after its input, as that is called now, from one output on."""
    for value in model.graph.outputs[start:]:
        if UPDATES in value.meta:
            value.name = f"{value.meta[UPDATES].name}_updated"


def in_training(written: ExportedProgram) -> Iterator[Diagnostic]:
    """Warn of each layer that does what it does only in training."""
    for module in functional_form.graph_modules(written):
        for node in module.graph.nodes:
            if node.op == "call_function" and isinstance(node.target, internals.OpOverload):
                operator = operators.of_node(node)
                if effect := traits.training_effect(
                    operator, operator.arrange(node.args, node.kwargs)
                ):
                    headline = f"{operator.name} is in training mode: it {effect}"
                    found = Diagnostic(rules.TRAINING_MODE, headline, operator.name)
                    yield LazyLocation.of(node).attach(found)
