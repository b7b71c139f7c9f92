"""What `forward` changes, which an ONNX file does not keep from one run to the next."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import onnx_ir as ir
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Node

from dispatch._torch import internals
from dispatch.capture import dataflow, eager, functional_form
from dispatch.capture.source import Source
from dispatch.diagnostics import rules
from dispatch.diagnostics.record import Diagnostic
from dispatch.lowering import hidden_state
from dispatch.matching import operators, traits
from dispatch.matching.locations import LazyLocation
from dispatch.sizes.recapture import Captured

# The key in an output's `meta` for the input whose next value it is.
UPDATES = "dispatch.updates"

_KINDS = {
    OutputKind.BUFFER_MUTATION: "buffer",
    OutputKind.PARAMETER_MUTATION: "parameter",
    OutputKind.USER_INPUT_MUTATION: "input",
}


class Change(NamedTuple):
    """A tensor that the model writes to, with the nodes of its old value and of its new one."""

    kind: str
    name: str
    old: Node
    new: Node


def examine(
    source: Source, captured: Captured, expose_state: bool | None
) -> tuple[list[Change], list[Diagnostic]]:
    """Return the writes to expose, and what the user has to know of all other state."""
    program, found = captured.functional, list(_in_training(captured.written))
    hidden, changes = list(hidden_state.find(source, captured)), _changes(program)
    if expose_state is False:
        for change in changes:
            headline = f"forward changes the {change.kind} {change.name}, and the file does not"
            lost = Diagnostic(rules.STATE_LOST, headline)
            hidden.append(LazyLocation.of(change.new).attach(lost))
        return [], found + [dataclasses.replace(item, level="warning") for item in hidden]
    exposed = changes if expose_state else _bearing_on_answers(changes, source, program)
    for change in exposed:
        headline = (
            f"forward changes the {change.kind} {change.name}, so the file returns its new value"
        )
        found.append(LazyLocation.of(change.new).attach(Diagnostic(rules.STATE_EXPOSED, headline)))
    return exposed, found + hidden


def _changes(program: ExportedProgram) -> list[Change]:
    signature = program.graph_signature
    pairs = zip(signature.input_specs, program.graph.find_nodes(op="placeholder"), strict=True)
    placeholders = {
        (spec.kind is InputKind.USER_INPUT, spec.target or node.name): node for spec, node in pairs
    }
    results: Any = program.graph.output_node().args[0]
    changes = []
    for spec, node in zip(signature.output_specs, results, strict=True):
        if kind := _KINDS.get(spec.kind):
            name = spec.target or ""
            changes.append(Change(kind, name, placeholders[kind == "input", name], node))
    return changes


def _bearing_on_answers(
    changes: list[Change], source: Source, program: ExportedProgram
) -> list[Change]:
    """Leave out what is only written, such as statistics, and what is written as it was."""
    changes = [change for change in changes if not _is_idle(change, source, program)]
    answers = [node for node in functional_form.user_outputs(program) if isinstance(node, Node)]
    # The caller sees a write to an input, unless its new value is returned anyway.
    bearing = [item for item in changes if item.kind == "input" and item.new not in answers]
    while True:
        read = dataflow.sources([*answers, *(item.new for item in bearing)], dataflow.values_read)
        more = [
            item
            for item in changes
            if item.kind != "input" and item.old in read and item not in bearing
        ]
        if not more:
            return [change for change in changes if change in bearing]
        bearing += more


def _is_idle(change: Change, source: Source, program: ExportedProgram) -> bool:
    """Say whether the answers see one value of a tensor on every call, as after `w *= mask`."""
    others = {item.old for item in _changes(program) if item.old is not change.old}
    sources = dataflow.sources([change.new])
    varying = {*functional_form.user_inputs(program), *others}
    if varying & sources or any(map(dataflow.is_random, sources)):
        return False
    if eager.is_on_meta_device(source, program):
        return False
    held = dict(
        zip(
            program.graph.find_nodes(op="placeholder"),
            eager.graph_inputs(source, program),
            strict=True,
        )
    )

    def written(old: torch.Tensor) -> Any:
        interpreter = torch.fx.Interpreter(program.graph_module)
        interpreter.env = held | {change.old: old}
        for node in program.graph.nodes:
            if node in sources and node not in interpreter.env:
                interpreter.env[node] = interpreter.run_node(node)
        return interpreter.env[change.new]

    answers = [node for node in functional_form.user_outputs(program) if isinstance(node, Node)]
    read = dataflow.sources(
        answers, lambda node: [] if node is change.new else node.all_input_nodes
    )
    with eager.undisturbed():
        seen = held[change.old] if change.old in read else written(held[change.old])
        return torch.equal(written(seen), seen)


def expose(model: ir.Model, changes: Sequence[Change], value_of: Callable[[Node], Any]) -> None:
    """Make each changed buffer a further input, and each new value a further output."""
    graph = model.graph
    for change in changes:
        old = value_of(change.old)
        if change.kind != "input":
            del graph.initializers[change.name]
            old.const_value = None
            graph.inputs.append(old)
        new = ir.Value(type=old.type, shape=old.shape)
        new.meta[UPDATES] = old
        graph.append(ir.Node("", "Identity", [value_of(change.new)], outputs=[new]))
        graph.outputs.append(new)
    name_updates(model)


def name_updates(model: ir.Model, start: int = 0) -> None:
    """Name each new value after its input, as that is called now, from one output on."""
    for value in model.graph.outputs[start:]:
        if UPDATES in value.meta:
            value.name = f"{value.meta[UPDATES].name}_updated"


def _in_training(written: ExportedProgram) -> Iterator[Diagnostic]:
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
