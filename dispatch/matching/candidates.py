"""What matching finds out about one overload, as data."""

import enum
from typing import Any, NamedTuple

import torch

from dispatch import dtypes
from dispatch.matching.overload import Layout, Overload

LOSSY, SAFE, PERFECT = 1, 2, 3


class Score(NamedTuple):
    """A candidate's rank. Fields are compared in order, and higher is better in each.

    Attributes:
        fit: 3 with no cast, 2 with safe casts, 1 with a lossy one.
        casts: Minus the number of casts.
        width: Minus the total bytes of the types cast to.
        precedence: 3 custom, 2 this package's supplements, 1 torchlib, 0 fallbacks.
        opset: How near `since_opset` is to the registry's opset; 0 without one.
        exactness: Minus how far Python numbers are from their own types.
        specificity: Higher for narrower constraints.
        order: Higher for a newer registration.
    """

    fit: int
    casts: int
    width: int
    precedence: int
    opset: int
    exactness: int
    specificity: int
    order: int


class Cast(NamedTuple):
    """A conversion of one tensor before the function is called.

    Attributes:
        lossy: Whether it can change the answer by more than rounding.
        promotion: Whether eager PyTorch makes this same cast, which is safe by definition.
    """

    parameter: str
    source: torch.dtype
    target: torch.dtype
    lossy: bool
    promotion: bool

    def __str__(self) -> str:
        text = f"`{self.parameter}` from {dtypes.name(self.source)} to {dtypes.name(self.target)}"
        return f"{text} (lossy)" if self.lossy else text


class Fault(enum.StrEnum):
    """Why a candidate was rejected."""

    TYPE = "type"
    DROPPED = "dropped"
    MISSING = "missing"
    COMPLEX = "complex"
    OPSET = "opset"
    PREDICATE = "predicate"
    CRASH = "crash"


class Reason(NamedTuple):
    """One cause of a rejection."""

    fault: Fault
    parameter: str = ""
    given: str = ""
    wanted: tuple[str, ...] = ()

    def __str__(self) -> str:
        wanted = ", ".join(self.wanted)
        return {
            Fault.TYPE: f"`{self.parameter}` is {self.given}, but it takes {wanted}",
            Fault.DROPPED: f"it has no parameter for `{self.parameter}`, which changes the result",
            Fault.MISSING: f"it requires `{self.parameter}`, which the call does not give",
            Fault.COMPLEX: f"it is for {wanted} arguments, and these are {self.given}",
            Fault.OPSET: f"it is for opset {wanted}, and the registry's is {self.given}",
            Fault.PREDICATE: f"its when= predicate {self.given}",
            Fault.CRASH: f"its when= predicate {self.given}",
        }[self.fault]


class Candidate(NamedTuple):
    """How well one overload fits one call. It can take the call if it has a score.

    Attributes:
        overload: Its `function` is the object that was registered.
        score: Its rank, or None if it is rejected.
        casts: The casts that it needs.
        reasons: Why it cannot take the call.
        bindings: The dtype of each type variable, by name.
        unknowns: Parameters whose argument could not be checked.
        conversions: The dtype to pass, by argument position and index within a list.
    """

    overload: Overload
    score: Score | None
    casts: tuple[Cast, ...] = ()
    reasons: tuple[Reason, ...] = ()
    bindings: tuple[tuple[str, torch.dtype], ...] = ()
    unknowns: tuple[str, ...] = ()
    conversions: Any = None
    layout: Layout | None = None

    @property
    def has_crashed(self) -> bool:
        """Whether it is rejected because its predicate raised."""
        return bool(self.reasons) and self.reasons[0].fault is Fault.CRASH

    def __str__(self) -> str:
        origin = "custom" if self.overload.custom else "built-in"
        if self.score is None:
            verdict = "; ".join(map(str, self.reasons))
        elif self.casts:
            verdict = "fits after casting " + ", ".join(map(str, self.casts))
        else:
            verdict = "fits, unchecked" if self.unknowns else "fits"
        return f"{origin} {self.overload.name}: {verdict}"
