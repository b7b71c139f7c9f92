"""Joins the paths of a region in a branch, with further branches inside for their later forks."""

from collections.abc import Collection
from typing import Any

from dispatch.capture.control_flow.errors import Refusal
from dispatch.capture.control_flow.merging import Merge
from dispatch.capture.control_flow.outcomes import Jump, Moment, Path
from dispatch.capture.control_flow.paths import Paths
from dispatch.capture.control_flow.ports import Port, Ports
from dispatch.capture.control_flow.record.steps import Body, Step
from dispatch.capture.control_flow.state import State
from dispatch.overloads.control_flow import branch


def join(
    state: State, explorer: Paths, start: Moment, paths: list[Path], dead: Collection[int], key: Any
) -> Jump | None:
    """From the start of a region, go to the one state that stands for the ends of all its paths."""
    outer = paths[0].partings[0].facts
    merge = Merge(state, start.mark, paths, dead, outer, bool(explorer.loops))
    ports = Ports(state, explorer, start, paths)
    travelling = ports.collect(merge.ports, outer, is_loop=False)
    for number, path in enumerate(paths):
        path.results = [port.results[number] for port in travelling]
    results = _add_branch(state, paths, start.steps, start.steps, 0, travelling)
    for port, step in zip(travelling, results, strict=True):
        ports.bind(port, step, key)
    value = merge.apply()
    return paths[0].jump and paths[0].jump._replace(value=value)


def _add_branch(
    state: State, paths: list[Path], start: int, position: int, depth: int, ports: list[Port]
) -> list[Step]:
    """Append the paths' steps from a position on, and return the steps for their results."""
    tape, first = state.tape, paths[0]
    if len(paths) == 1:
        tape.steps += first.steps[position - start :]
        return first.results
    fork = first.partings[depth]
    shared = first.steps[position - start : fork.step.position - start]
    for other in paths[1:]:
        repeated = other.steps[position - start : other.partings[depth].step.position - start]
        if [step.target for step in shared] != [step.target for step in repeated]:
            cause = "a statement with a branch does something else each time that it is run"
            raise Refusal(cause, "compute the condition in a statement of its own", fork.frames)
        for step, again in zip(shared, repeated, strict=True):
            again.twin = step
    tape.steps += shared
    before, arms = len(tape.steps), []
    for answer in (True, False):
        chosen = [path for path in paths if path.partings[depth].answer is answer]
        results = _add_branch(state, chosen, start, fork.step.position + 1, depth + 1, ports)
        arms.append(Body([], tape.steps[before:], results))
        del tape.steps[before:]
    examples = [port.example for port in ports]
    return tape.add_nested(branch, fork.step.args, arms, examples, fork.step.place)
