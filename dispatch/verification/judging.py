"""Decides whether a file's outputs on one trial are eager's answer."""

import functools
from collections.abc import Sequence
from typing import Any, Protocol

import torch
from torch.fx import Node
from torch.onnx import ONNXProgram

from dispatch._torch.internals import pytree
from dispatch.capture import comparison, dataflow, eager, functional_form, preconditions
from dispatch.capture.comparison import Difference
from dispatch.capture.source import Source
from dispatch.diagnostics.record import Diagnostic
from dispatch.graph.passes import Pass
from dispatch.lowering.stage import Plan
from dispatch.matching.arguments import example_of
from dispatch.options import Options
from dispatch.processes.child import CallError
from dispatch.targets.runner import Runner
from dispatch.verification import choices, nodes, replay, rounding, running
from dispatch.verification.replay import Replay
from dispatch.verification.rounding import Results


class Rebuild(Protocol):
    """Builds the model again, with further outputs or with only some of the passes."""

    def __call__(
        self, watched: Sequence[Node] = (), chosen: Sequence[Pass] | None = None
    ) -> tuple[ONNXProgram, list[Diagnostic]]: ...


class Subject:
    """The model under verification.

    Attributes:
        outputs: The node or number behind each output.
    """

    def __init__(self, plan: Plan, options: Options, rebuild: Rebuild) -> None:
        self.plan, self.options, self.rebuild = plan, options, rebuild
        self._measured: dict[int, float] = {}
        self.outputs = replay.outputs_of(plan)

    @functools.cached_property
    def open(self) -> list[Node]:
        """The nodes whose values eager does not fix, and that some output depends on."""
        outputs = [item for item in self.outputs if isinstance(item, Node)]
        read, graph = dataflow.sources(outputs, dataflow.values_read), self.plan.program.graph
        return [item for node in graph.nodes for item in choices.open_results(node) if item in read]

    @functools.cached_property
    def fixed(self) -> list[int]:
        """The positions of the outputs that depend on no such node."""
        loose = dataflow.dependents(self.plan.program.graph, self.open)
        return [position for position, item in enumerate(self.outputs) if item not in loose]

    def eager_results(self, source: Source) -> Results:
        """Return what eager gives for each output of the file."""
        run = eager.run(source, self.plan.program)
        given = dict(zip(functional_form.user_inputs(self.plan.program), run.leaves, strict=True))
        updated = [
            given[change.old] if change.kind == "input" else run.state[change.name]
            for change in self.plan.exposed
        ]
        return run.results + comparison.flatten(updated)

    def feeds(self, translated: ONNXProgram, source: Source) -> dict[str, Any]:
        """Return the value of each input of a model that was built from the plan."""
        program, graph = self.plan.program, translated.model.graph
        placeholders = program.graph.find_nodes(op="placeholder")
        values = dict(zip(placeholders, eager.graph_inputs(source, program), strict=True))
        return {str(value.name): values[value.meta["node"]] for value in graph.inputs}

    def difference(self, actual: Results, expected: Results, run: Replay) -> Difference | None:
        """Compare the outputs that eager fixes, and allow for rounding."""
        if len(actual) != len(expected) or len(actual) != len(self.outputs):
            return comparison.difference(actual, expected)
        if len(self.fixed) < len(actual):
            actual = [item if i in self.fixed else expected[i] for i, item in enumerate(actual)]
        again = functools.partial(run.results, self.outputs)
        return rounding.difference(actual, expected, again, self.options, self._measured)

    def is_undefined(self, source: Source, expected: Results) -> bool:
        """Say whether eager searched what is not sorted, or returned memory that it never wrote."""
        if searched := preconditions.searched_sequences(self.plan.program):
            sequences = Replay(self.plan, source).values(searched)
            if not all((item[..., 1:] >= item[..., :-1]).all() for item in sequences):
                return True
        is_strict = torch.are_deterministic_algorithms_enabled()
        only_warns = torch.is_deterministic_algorithms_warn_only_enabled()
        # In this mode torch fills new memory with NaN, or with the largest integer.
        torch.use_deterministic_algorithms(True, warn_only=True)
        try:
            again = self.eager_results(source)
        finally:
            torch.use_deterministic_algorithms(is_strict, warn_only=only_warns)
        return any(_filled(new) > _filled(old) for new, old in zip(again, expected, strict=True))

    @functools.cached_property
    def choices(self) -> list[Node]:
        """The choices that are made on the inputs' values. Any other has one right answer."""
        graph = self.plan.program.graph
        varying = dataflow.dependents(
            graph, [*functional_form.user_inputs(self.plan.program), *self.open]
        )
        return [node for node in graph.nodes if node in varying and choices.chosen(node)]

    @functools.cached_property
    def twin(self) -> tuple[list[Node], ONNXProgram]:
        """The model again, with an output for all that its choices read and give."""
        watched = [*self.open]
        for node in self.choices:
            watched += [*choices.results(node), *filter(_is_computed, node.all_input_nodes)]
        watched = list(dict.fromkeys(watched))
        return watched, self.rebuild(watched)[0]


def after_the_files_choices(
    subject: Subject, source: Source, actual: Results, runner: Runner, seconds: float
) -> Difference | None:
    """Compare once more, with torch making the choices that the file made.

    Rounding can tip a near tie, and a random operator draws other numbers. The file is right if it
    chose rightly among the values that it saw, those were eager's, and so is all that follows.
    """
    watched, twin = subject.twin
    count, options = len(actual), subject.options
    try:
        results = running.run_once(twin.model, runner, subject.feeds(twin, source), seconds)
    except CallError as error:
        return Difference(0, f"{runner.name} failed: {error}")
    seen = {
        node: replay.from_file(node, item)
        for node, item in zip(watched, results[count:], strict=True)
    }
    taken = [*subject.open, *(item for node in subject.choices for item in choices.chosen(node))]
    run = Replay(subject.plan, source, {node: seen[node] for node in taken})
    compared = [*subject.outputs, *watched]
    sources = [item for node in subject.choices for item in node.all_input_nodes]
    try:
        values = run.values([*compared, *sources])
    except Exception as error:
        return Difference(0, f"torch cannot go on from the file's choices: {error}")
    inputs = dict(zip(sources, values[len(compared) :], strict=True)) | seen
    for node in subject.choices:
        fixed = [item for item in choices.results(node) if item not in subject.open]
        given = {item: comparison.as_tensor(seen[item]) for item in fixed}
        if given and (fault := nodes.difference(node, inputs, given, options)):
            return Difference(0, fault)
    again = functools.partial(run.results, compared)
    found = rounding.difference(results, again(), again, options)
    if found and found.position >= count:
        found = found._replace(position=0)
    # The twin speaks for the saved file only where the two agree.
    return found or subject.difference(actual, results[:count], run)


def _is_computed(node: Node) -> bool:
    return node.op == "call_function" and pytree.tree_is_leaf(example_of(node))


def _filled(values: torch.Tensor) -> int:
    is_huge = values.double().abs() >= torch.iinfo(torch.int32).max
    return int((values.isnan() if values.is_floating_point() else is_huge).sum())
