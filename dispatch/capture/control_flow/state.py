"""The parts of one attempt at a capture, and what attempts pass on to the next."""

import dataclasses
from collections.abc import Callable, Collection, Mapping
from typing import Any

from dispatch._torch.interception import Tracing
from dispatch._torch.shape_facts import Facts
from dispatch.capture.control_flow.errors import Refusal, Restart, Signal, Unmergeable
from dispatch.capture.control_flow.journal import Journal
from dispatch.capture.control_flow.record.aliases import Aliases
from dispatch.capture.control_flow.record.questions import Questions
from dispatch.capture.control_flow.record.recording import Recorder
from dispatch.capture.control_flow.record.steps import Tape
from dispatch.capture.control_flow.record.symbols import Symbols


@dataclasses.dataclass
class Lessons:
    """What is known before an attempt starts.

    Attributes:
        decompositions: The operators that have no overload, with their decompositions.
        harmless, harmful: As in `capturing.Settings`.
        unmergeable: The regions whose paths cannot be joined.
        wasted: How many paths the present attempt has followed in vain.
        pinned: Conditions on sizes whose other answer cannot be joined with the example's.
        written: The positions of the weights and buffers that are not constants after all.
        flags: What `torch.jit.is_tracing` and its like say.
    """

    decompositions: Mapping[Any, Callable[..., Any]]
    harmless: Collection[str]
    harmful: Collection[str]
    unmergeable: dict[Any, Unmergeable] = dataclasses.field(default_factory=dict)
    last_failure: Unmergeable | None = None
    wasted: int = 0
    pinned: set[str] = dataclasses.field(default_factory=set)
    written: set[int] = dataclasses.field(default_factory=set)
    flags: Mapping[Any, bool] = dataclasses.field(default_factory=dict)
    has_read_flags: bool = False

    def after(self, failure: Unmergeable, context: str = "") -> Signal:
        """Return what to raise when nothing can join some paths. A guard may stand for a branch."""
        way_out = "give each variable that is used later one type, dtype and rank on every path"
        refusal = Refusal(context + failure.cause, way_out, failure.frames)
        if failure.on_sizes <= self.pinned:
            return refusal
        self.pinned |= failure.on_sizes
        self.unmergeable.clear()
        return Restart(refusal)

    def note(self, key: Any, failure: Unmergeable, paths: int) -> None:
        """Remember that a region's paths cannot be joined."""
        self.unmergeable[key] = self.last_failure = failure
        self.wasted += paths


class State:
    """All that changes as the model runs. Make it inside torch.export's call of the model."""

    def __init__(self, lessons: Lessons) -> None:
        self.lessons = lessons
        self.tracing = Tracing()
        self.facts = Facts(self.tracing.environment)
        self.journal = Journal()
        self.tape = Tape(self.tracing)
        self.symbols = Symbols(self.tape, self.facts)
        self.questions = Questions(
            self.tape, self.facts, self.symbols, lessons.harmless, lessons.harmful, lessons.pinned
        )
        self.aliases = Aliases(self.tape, self.journal)
        self.aliases.undo_join = self._undo_join
        parts = self.tracing, self.tape, self.symbols, self.questions, self.aliases
        self.recorder = Recorder(*parts, lessons.decompositions)

    def _undo_join(self, key: Any) -> None:
        cause = "a tensor that is another one on some paths is written to in place"
        self.lessons.unmergeable[key] = Unmergeable(cause)
