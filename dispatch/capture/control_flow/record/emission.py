"""Turns the record of steps into FX graphs, and puts them into an ExportedProgram."""

import copy
import dataclasses
import linecache
import operator
import traceback
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram, ExportGraphSignature
from torch.export import graph_signature as specs
from torch.fx import Graph, GraphModule, Node

from dispatch._torch import internals
from dispatch.capture import storage
from dispatch.capture.control_flow.errors import Refusal
from dispatch.capture.control_flow.record.needs import Needs
from dispatch.capture.control_flow.record.questions import ASSERT
from dispatch.capture.control_flow.record.steps import (
    HOLDS,
    PARAMETER,
    Body,
    Step,
    mapped,
)
from dispatch.overloads.control_flow import branch

aten = torch.ops.aten
# The key in a program's `meta` for the refusals of arms, at which its run stops.
STOPS = "dispatch.stops"
# The key in a nested graph's `meta` for its role, and the frame of its condition or its loop.
PLACE = "dispatch.place"
_ARGUMENTS = {
    torch.SymInt: specs.SymIntArgument,
    torch.SymFloat: specs.SymFloatArgument,
    torch.SymBool: specs.SymBoolArgument,
}
_MUTATIONS = {
    specs.InputKind.BUFFER: specs.OutputKind.BUFFER_MUTATION,
    specs.InputKind.PARAMETER: specs.OutputKind.PARAMETER_MUTATION,
    specs.InputKind.USER_INPUT: specs.OutputKind.USER_INPUT_MUTATION,
}
# Protocol Buffers reads messages to a depth of 100, and each nested graph takes three.
_DEEPEST = 30


@dataclasses.dataclass
class Record:
    """What the model computes.

    Attributes:
        inputs: A step for each placeholder of torch's program.
        results: A step for each of its outputs, or None for one that is a constant.
        writes: The new value of each input that is written to, by its position.
        truth: A fake tensor with one bool.
    """

    inputs: list[Step]
    steps: list[Step]
    results: list[Step | None]
    writes: dict[int, Step]
    truth: torch.Tensor


def program_of(record: Record, shell: ExportedProgram, names: dict[int, str]) -> ExportedProgram:
    """Return torch's program with the record for its graph.

    Args:
        names: The names of the model's tensor attributes, by their ids.
    """
    results = [*record.writes.values(), *filter(None, record.results)]
    needs = Needs(record.steps, results, record.truth)
    scope, program = _Scope(needs, 0), copy.copy(shell)
    old = shell.graph.find_nodes(op="placeholder")
    inputs = [*shell.graph_signature.input_specs]
    outputs = [
        specs.OutputSpec(_MUTATIONS[spec.kind], spec.arg, spec.target or spec.arg.name)
        for spec in (inputs[position] for position in record.writes)
    ]
    for step, node in zip(record.inputs, old, strict=True):
        scope.nodes[step] = scope.graph.node_copy(node)
        scope.nodes[
            step
        ].name = node.name  # A copy avoids the names of Python's built-in functions.
    constants = dict(shell.constants)
    first = sum(spec.kind is not specs.InputKind.USER_INPUT for spec in inputs)
    after = scope.nodes[record.inputs[first]] if first < len(inputs) else None
    for number, step in enumerate(needs.constants):
        assert step.known is not None
        name = names.get(id(step.known[0]), f"lifted_tensor_{number}")
        with (
            scope.graph.inserting_before(after)
            if after
            else scope.graph.inserting_after(next(reversed(scope.graph.nodes), None))
        ):
            node = scope.placeholder(step, f"c_{name}".replace(".", "_"))
        constants[name], argument = step.known[0], specs.TensorArgument(node.name)
        inputs.insert(
            first + number, specs.InputSpec(specs.InputKind.CONSTANT_TENSOR, argument, name)
        )
    scope.add(record.steps)
    made = iter(scope.own(results))
    returned = [next(made) for _ in record.writes]
    unused = shell.graph.output_node().args[0]
    returned += [
        next(made) if step else old for step, old in zip(record.results, unused, strict=True)
    ]
    outputs += shell.graph_signature.output_specs
    for position, node in enumerate(returned):
        if type(node) is Node:
            kind: Any = _ARGUMENTS.get(type(node.meta["val"]), specs.TensorArgument)
            outputs[position] = dataclasses.replace(outputs[position], arg=kind(node.name))
    module = scope.module(returned)
    module.meta.update(shell.graph_module.meta | {STOPS: needs.stops})
    internals.set_graph(program, module, ExportGraphSignature(inputs, outputs))
    internals.set_constants(program, constants)
    return program


class _Scope:
    """One FX graph. A nested one takes what it reads of the outer ones as its last placeholders."""

    def __init__(self, needs: Needs, depth: int) -> None:
        self.graph, self.nodes = Graph(), dict[Step, Node]()
        self._needs, self._depth = needs, depth
        self._root = torch.nn.Module()
        self.outer: list[Step] = []

    def placeholder(self, step: Step, name: str = "operand") -> Node:
        node = self.nodes[step] = self.graph.placeholder(name)
        node.target, node.meta["val"] = node.name, step.value
        return node

    def node(self, step: Step) -> Node:
        if (step := step.original()) not in self.nodes:
            if not self._depth:
                cause = "a tensor from one arm of a branch is kept where that cannot be followed"
                raise Refusal(cause, "keep it in a variable or an attribute", _frames(step))
            self.outer.append(step)
            self.placeholder(step)
        return self.nodes[step]

    def add(self, steps: Iterable[Step]) -> None:
        for step in steps:
            if step not in self._needs.steps or step.target == PARAMETER:
                continue
            if step.bodies:
                self._add_nested(step)
            elif step.target == HOLDS:
                self._add_check(step)
            elif step.target is operator.getitem and step.args[0].bodies:
                whole = step.args[0].original()
                index = sorted(self._needs.outputs[whole]).index(step.args[1])
                self.nodes[step] = self._call(step, step.target, (self.node(whole), index))
            else:
                args, kwargs = mapped(self.node, (step.args, step.kwargs))
                self.nodes[step] = self._call(step, step.target, args, kwargs)

    def own(self, steps: Sequence[Step]) -> list[Node]:
        """Return the results as nodes that can each take the name of an output."""
        nodes: list[Node] = []
        for step in steps:
            node = self.node(step)
            if (node.op == "placeholder" or node in nodes) and torch.is_tensor(step.value):
                node = self._call(step, aten.clone.default, (node,))
            nodes.append(node)
        return nodes

    def module(self, results: Sequence[Any]) -> GraphModule:
        self.graph.output(tuple(results))
        module = GraphModule(self._root, self.graph)
        storage.rebase_strided_views(module)
        return module

    def _add_check(self, step: Step) -> None:
        condition, answer, error = step.args
        node = self.node(condition)
        if not answer:
            node = self._call(step, torch.sym_not, (node,), value=torch.sym_not(condition.value))
        text = f"{type(error).__name__}: {error}".removesuffix(": ").strip().partition("\n")[0]
        if isinstance(error, Refusal):
            text = "sizes that take the example's path, as another could not be captured"
        else:
            text = f"inputs for which the model does not raise {text}"
        self._call(step, ASSERT, (node, text))

    def _add_nested(self, step: Step) -> None:
        if self._depth >= _DEEPEST:
            cause = f"branches and loops are nested more than {_DEEPEST} deep, as early exits are"
            raise Refusal(cause, "use a flag in place of an early exit", _frames(step))
        chosen, is_branch = sorted(self._needs.outputs[step]), step.target is branch
        scopes = [_Scope(self._needs, self._depth + 1) for _ in step.bodies]
        results = [s._fill(body, chosen, step) for s, body in zip(scopes, step.bodies, strict=True)]
        outer = list(dict.fromkeys(item for scope in scopes for item in scope.outer))
        graphs = []
        for scope, returned, role in zip(
            scopes, results, ("then", "else") if is_branch else ("body",), strict=True
        ):
            scope._order_placeholders(outer)
            name = f"{role}_{len([*self._root.children()])}"
            self._root.add_module(name, module := scope.module(returned))
            module.meta[PLACE] = role, *step.place.frames[-1:]
            graphs.append(self.graph.create_node("get_attr", name))
        first = mapped(self.node, step.args[0])
        carried = (
            []
            if is_branch
            else [[self.node(step.args[1][i]) for i in chosen if i < len(step.args[1])]]
        )
        carried = carried if chosen or is_branch else [[self._true(step)]]
        values = [step.value[i] for i in chosen] or [results[0][-1].meta["val"]]
        args = first, *graphs, *carried, [*map(self.node, outer)]
        node = self.nodes[step] = self._call(step, step.target, args, value=values)
        if not chosen:
            # It only checks, and ONNX wants a result.
            passed = self._call(step, operator.getitem, (node, 0), value=values[0])
            passed = self._call(step, aten.all.default, (passed,), value=values[0])
            self._call(step, aten._assert_async.msg, (passed, "the checks inside"), value=None)

    def _fill(self, body: Body, chosen: list[int], step: Step) -> list[Node]:
        is_loop = bool(body.parameters)
        for index, parameter in enumerate(body.parameters):
            if index == 0 or index - 1 in chosen:
                self.placeholder(parameter, "carried" if index else "iteration")
        if is_loop and not chosen:
            self.placeholder(Step(PARAMETER, value=self._needs.truth), "carried")
        self.add(body.steps)
        results = self.own([*body.results[:is_loop], *(body.results[i + is_loop] for i in chosen)])
        return results if chosen else [*results, self._true(step)]

    def _true(self, step: Step) -> Node:
        options = {"dtype": torch.bool}
        return self._call(step, aten.scalar_tensor.default, (True,), options, self._needs.truth)

    def _order_placeholders(self, outer: list[Step]) -> None:
        """Both arms of a branch take the same operands."""
        own = [
            node
            for step, node in self.nodes.items()
            if step not in outer and node.op == "placeholder"
        ]
        ordered = [*own, *(self.nodes.get(step) or self.placeholder(step) for step in outer)]
        start = next(node for node in self.graph.nodes if node.op != "placeholder")
        for node in ordered:
            start.prepend(node)

    def _call(
        self, step: Step, target: Any, args: Any, kwargs: Any = None, value: Any = ...
    ) -> Node:
        name = getattr(target, "overloadpacket", target).__name__
        node = self.graph.call_function(target, args, kwargs, name=name)
        node.meta["val"] = step.value if value is ... else value
        node.meta["nn_module_stack"] = {
            key: (path.removeprefix("_export_root").lstrip("."), str(kind))
            for key, (path, kind) in (step.place.modules or {}).items()
        }
        node.meta["stack_trace"] = "".join(
            f'  File "{file}", line {line}, in {function}\n'
            f"    {linecache.getline(file, line).strip()}\n"
            for file, line, function in step.place.frames
        )
        return node


def _frames(step: Step) -> list[Any]:
    return [traceback.FrameSummary(*frame) for frame in step.place.frames]
