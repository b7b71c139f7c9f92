"""The ways in which a capture stops or starts again."""

import re
import traceback

from dispatch.capture import failures

# What torch says when fake tensors or symbolic sizes cannot do what real ones can.
_LIMITS = re.compile(
    r"DataDependent|DynamicOutputShape|UnsupportedOperator|UnsupportedFakeTensor|RecursionError"
    r"|\.numpy\(\)|data pointer|data_ptr"
    r"|(?<!ints,but got )Sym(Int|Float|Bool)|symbolic sizes|FakeTensor|[Mm]eta "
    r"(tensor|kernel)|fake impl|'Many'|got Many"
)


class Signal(BaseException):
    """Not an Exception, so that the model's own handlers let it pass."""


class Refusal(Signal):
    """The model does something that no graph can do.

    Attributes:
        frames: The stack at the place that it is about.
    """

    def __init__(
        self, cause: str, way_out: str, frames: list[traceback.FrameSummary] | None = None
    ) -> None:
        super().__init__(cause)
        self.cause, self.way_out = cause, way_out
        self.frames = frames or traceback.extract_stack()


class Restart(Signal):
    """Something was learnt that bears on code that has run already.

    Attributes:
        otherwise: What to report if no attempt is left.
        irreversible: Why a statement could not be run again, if that is what was learnt.
    """

    def __init__(self, otherwise: Refusal, irreversible: "Unmergeable | None" = None) -> None:
        super().__init__(otherwise.cause)
        self.otherwise, self.irreversible = otherwise, irreversible


class Unmergeable(Signal):
    """The paths through some statements end in states that no If can join.

    Attributes:
        is_final: Whether running on to the end of the block cannot help.
        jumps: The ways in which the paths leave the statements.
        frames: The stack at the condition that parted them.
        on_sizes: The conditions among their forks that the example's sizes answer, as text.
    """

    def __init__(self, cause: str, is_final: bool = False) -> None:
        super().__init__(cause)
        self.cause, self.is_final, self.jumps = cause, is_final, frozenset[str]()
        self.frames: list[traceback.FrameSummary] = []
        self.on_sizes: set[str] = set()


def is_limit_of_capture(error: BaseException) -> bool:
    """Say whether eager would not have raised this, so that no handler may take it."""
    return not is_deliberate(error) and bool(_LIMITS.search(f"{type(error).__name__}: {error}"))


def refusal_of(error: BaseException) -> Refusal:
    """Return the refusal for one of torch's exceptions."""
    cause = f"{type(error).__name__}: {error}".strip().partition("\n")[0]
    frames = [*traceback.extract_stack(), *traceback.extract_tb(error.__traceback__)]
    refusal = Refusal(cause, failures.way_out(error), frames)
    refusal.__cause__ = error
    return refusal


def is_deliberate(error: BaseException) -> bool:
    """Say whether the model's own `raise` or `assert` made an exception."""
    return getattr(error, "raised_by_model", False)
