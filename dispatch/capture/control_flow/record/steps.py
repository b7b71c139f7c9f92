"""The record of what the model computes: a list of steps, some of which hold further lists."""

import dataclasses
import operator
import os
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from dispatch._torch import internals
from dispatch._torch.interception import Tracing
from dispatch.matching import locations

# The targets of steps that call nothing.
INPUT, CONSTANT, PARAMETER, FORK = "input", "constant", "parameter", "fork"
# A fork whose other answer raises. Its args are the condition, the answer and the exception.
HOLDS = "holds"
# Only shows whether a path has come this way.
MARK = "mark"
_LAYERS = os.path.dirname(torch.nn.__file__) + os.sep + "modules"
_FRAMES = 4


class Body(NamedTuple):
    """An arm of a branch, or the body of a loop. It may read any step before its own."""

    parameters: list["Step"]
    steps: list["Step"]
    results: list["Step"]


class Place(NamedTuple):
    """Where a step comes from: (file, line, function) from the outside in, and the modules."""

    frames: tuple[tuple[str, int, str], ...] = ()
    modules: Any = None


@dataclasses.dataclass(eq=False, slots=True, repr=False)
class Step:
    """One call. Steps among its arguments stand for their results.

    Attributes:
        value: The fake result.
        position: Its place on the tape, or -1 for what is at hand everywhere.
        known: The real result, in a list, once it has been computed from constants.
        is_constant: Whether no input of the model bears on it.
        twin: The step that it repeats, because a statement was run again.
    """

    target: Any
    args: Any = ()
    kwargs: dict[str, Any] = dataclasses.field(default_factory=dict)
    value: Any = None
    place: Place = Place()  # noqa: RUF009
    bodies: tuple[Body, ...] = ()
    position: int = -1
    known: list[Any] | None = None
    is_constant: bool = False
    twin: "Step | None" = None

    def original(self) -> "Step":
        """Return the step that stays in the record for this one."""
        return self.twin.original() if self.twin else self

    def inputs(self) -> Iterator["Step"]:
        """Yield the steps among the arguments."""
        return _steps_in((self.args, tuple(self.kwargs.values())))


def _steps_in(values: Any) -> Iterator[Step]:
    for value in values:
        if type(value) is Step:
            yield value
        elif isinstance(value, list | tuple):
            yield from _steps_in(value)


def mapped(function: Any, value: Any, kinds: Any = Step) -> Any:
    """Apply a function to each value of some types within nested arguments."""
    if isinstance(value, kinds):
        return function(value)
    if isinstance(value, dict):
        return {key: mapped(function, item, kinds) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [mapped(function, item, kinds) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return value


class Tape:
    """The steps on the path that is being followed.

    Attributes:
        consulted: The steps, weights and buffers among them, whose values have decided something.
    """

    def __init__(self, tracing: Tracing) -> None:
        self.steps: list[Step] = []
        self.consulted: set[Step] = set()
        self._tracing = tracing

    def add(self, target: Any, args: Any, value: Any, kwargs: Any = None) -> Step:
        """Append a step."""
        step = Step(target, args, kwargs or {}, value, self.place(), position=len(self.steps))
        is_random = torch.Tag.nondeterministic_seeded in getattr(target, "tags", ())
        is_call = not isinstance(target, str) and not is_random
        step.is_constant = is_call and all(item.is_constant for item in step.inputs())
        self.steps.append(step)
        return step

    def add_nested(
        self, target: Any, args: Any, bodies: Any, values: list[Any], place: Place | None = None
    ) -> list[Step]:
        """Append a branch or a loop, and return a step for each of its results."""
        step = self.add(target, args, values)
        step.bodies, step.is_constant = tuple(bodies), False
        step.place = place or step.place
        return [self.add(operator.getitem, (step, i), value) for i, value in enumerate(values)]

    def holds(self, step: Step) -> bool:
        """Say whether a step's result is at hand on this path."""
        position = step.position
        return position < 0 or (position < len(self.steps) and self.steps[position] is step)

    def decide(self, step: Step) -> Any:
        """Return the real result of a constant step, on which the model's course then depends."""
        waiting = [step]
        while waiting:
            if (last := waiting.pop()) not in self.consulted:
                self.consulted.add(last)
                waiting += last.inputs()
        return self.evaluate(step)

    def evaluate(self, step: Step) -> Any:
        """Compute the real result of a constant step."""
        waiting = [step]
        with internals.real_tensors(), internals.without_torch_function(), torch.no_grad():
            while waiting:
                if (last := waiting.pop()).known is None:
                    if missing := [item for item in last.inputs() if item.known is None]:
                        waiting += [last, *missing]
                        continue
                    args, kwargs = mapped(lambda item: item.known[0], (last.args, last.kwargs))
                    last.known = [last.target(*args, **kwargs)]
        assert step.known is not None
        return step.known[0]

    def place(self) -> Place:
        """Return the model's lines that are running."""
        frames: list[tuple[str, int, str]] = []
        frame: Any = sys._getframe()
        while frame is not None and len(frames) < _FRAMES:
            code = frame.f_code
            if code.co_name == "run_model":
                break
            is_layer = code.co_name == "forward" and code.co_filename.startswith(_LAYERS)
            if is_layer or locations.is_users_file(code.co_filename):
                # A statement's closure hides the statements around it.
                if not frames or frames[-1][::2] != (code.co_filename, code.co_name):
                    frames.append((code.co_filename, frame.f_lineno, code.co_name))
            frame = frame.f_back
        return Place(tuple(reversed(frames)), dict(self._tracing.modules))
