"""Finds the steps that a program needs, and the results of each branch and loop that it reads."""

import operator
from typing import Any

import torch

from dispatch.capture.control_flow.errors import Refusal
from dispatch.capture.control_flow.record.questions import ASSERT
from dispatch.capture.control_flow.record.steps import CONSTANT, HOLDS, Step
from dispatch.overloads.control_flow import branch

aten = torch.ops.aten
_CHECKS = (HOLDS, ASSERT, aten._assert_async.default, aten._assert_async.msg)


class Needs:
    """The steps that the results and the checks depend on."""

    def __init__(self, steps: list[Step], results: list[Step], truth: Any) -> None:
        self.truth = truth
        self.steps: set[Step] = set()
        self.outputs: dict[Step, set[int]] = {}
        self.constants: list[Step] = []
        self.stops: list[Refusal] = []
        self._carried: dict[Step, tuple[Step, int]] = {}
        self._waiting = [*results]
        self._find_checks(steps)
        while self._waiting:
            if (step := self._waiting.pop().original()) not in self.steps:
                self.steps.add(step)
                self._follow(step)

    def _find_checks(self, steps: list[Step]) -> bool:
        before = len(self._waiting)
        for step in steps:
            inner = [self._find_checks(body.steps) for body in step.bodies]
            if step.target in _CHECKS or any(inner):
                self._waiting.append(step)
            if step.target == HOLDS and isinstance(step.args[2], Refusal):
                self.stops.append(step.args[2])
            for index, parameter in enumerate(step.bodies[0].parameters[1:] if inner else ()):
                self._carried[parameter] = step, index
        return len(self._waiting) > before

    def _follow(self, step: Step) -> None:
        if step.target == CONSTANT:
            self.constants.append(step)
        elif step in self._carried:
            self._need_output(*self._carried[step])
        elif step.target is operator.getitem and step.args[0].bodies:
            self._need_output(step.args[0].original(), step.args[1])
        elif step.bodies:
            self.outputs.setdefault(step, set())
            self._waiting += [item for item in step.args[:1] if type(item) is Step]
            self._waiting += [] if step.target is branch else step.bodies[0].results[:1]
        else:
            self._waiting += step.inputs()

    def _need_output(self, step: Step, index: int) -> None:
        self.outputs.setdefault(step, set()).add(index)
        self._waiting.append(step)
        if step.target is branch:
            self._waiting += [body.results[index] for body in step.bodies]
        else:
            self._waiting += [step.bodies[0].results[index + 1], *step.args[1][index : index + 1]]
