"""What is kept of a path through some statements."""

import dataclasses
from typing import Any, NamedTuple

from dispatch._torch.shape_facts import Saved
from dispatch.capture.control_flow.journal import Changes, Mark
from dispatch.capture.control_flow.record.steps import Step


class Jump(NamedTuple):
    """How a statement is left, other than at its end: "return", "break" or "continue"."""

    kind: str
    value: Any = None


class Moment(NamedTuple):
    """All that is needed to go back."""

    mark: Mark
    facts: Saved
    steps: int
    trail: int
    modules: Any


class Fork(NamedTuple):
    """A condition on one path: its step on the tape, its answer, and what was known before."""

    step: Step
    answer: bool
    facts: Saved
    frames: Any
    is_untaken: bool  # Whether the example's sizes are known to give the other answer.
    on_sizes: str  # The condition, if the example's sizes answer it.


@dataclasses.dataclass
class Path:
    """One run of a region, to its end or to an exception.

    Attributes:
        partings: Those of its forks whose other answer also leads to the end.
        results: What it gives to the branch that joins it with others.
    """

    forks: list[Fork]
    jump: Jump | None = None
    error: BaseException | None = None
    partings: list[Fork] = dataclasses.field(default_factory=list)
    changes: Changes = dataclasses.field(default_factory=dict)
    steps: list[Step] = dataclasses.field(default_factory=list)
    facts: Saved = dataclasses.field(default_factory=dict)
    results: list[Step] = dataclasses.field(default_factory=list)
