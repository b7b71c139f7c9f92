"""The options that decide how a model is translated, checked and put together."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, Self

import onnx

from dispatch.builtin.registry import Registry
from dispatch.legalising.legaliser import Legaliser
from dispatch.legalising.objections import Grade
from dispatch.legalising.pattern import Pattern
from dispatch.lowering.prover import Prover
from dispatch.matching.dispatcher import SilentDispatcher
from dispatch.matching.registry import DEFAULT_OPSET, Snapshot
from dispatch.targets import selection
from dispatch.targets.judge import Judge
from dispatch.targets.selection import TargetLike

Repair = Literal["safe", "lossy", "off"]
TranslationTable = Mapping[Any, Callable[..., Any] | Sequence[Callable[..., Any]]]

_GRADES = {"off": Grade.NATIVE, "safe": Grade.SAFE, "lossy": Grade.LOSSY}


@dataclasses.dataclass(frozen=True)
class Options:
    """What `export`, `check` and the command line have in common.

    Attributes:
        judge: The target, at the model's opset.
        allowed: The gravest repair that may be made.

    The others are `export`'s keywords of the same names.
    """

    opset: int
    dispatcher: SilentDispatcher
    judge: Judge
    allowed: Grade
    patterns: Sequence[Pattern] = ()
    optimize: bool = True
    guard_sizes: bool = False
    expose_state: bool = False
    assume_finite: bool = False
    contrib: bool = False

    @classmethod
    def of(
        cls,
        target: TargetLike = "onnx",
        registry: Registry | None = None,
        opset: int | None = None,
        repair: Repair = "safe",
        table: TranslationTable | None = None,
        **others: Any,
    ) -> Self:
        """Check the options. The caller's registry is copied, so later changes do not count."""
        chosen, newest = selection.select(target), onnx.defs.onnx_opset_version()
        newest = min(newest, getattr(chosen, "max_opset", None) or newest)
        if opset is None:
            opset = min(DEFAULT_OPSET if registry is None else registry.opset, newest)
        if not 1 <= opset <= newest:
            raise ValueError(f"the opset must be from 1 to {newest} for this target, not {opset}")
        if registry is None and not table:
            dispatcher = _builtin_dispatcher(opset)
        else:
            registry = (registry or Registry.from_torchlib()).copy(opset)
            for operator, functions in (table or {}).items():
                # Of two that fit equally well, the newer wins, and a list's first is meant to.
                for function in [functions] if callable(functions) else reversed(functions):
                    registry.register(operator, function)
            dispatcher = SilentDispatcher(registry)
        return cls(opset, dispatcher, Judge(chosen, opset), _GRADES[repair], **others)

    @property
    def snapshot(self) -> Snapshot:
        """The overloads in use."""
        return self.dispatcher.registry.snapshot

    def legaliser(self) -> Legaliser:
        """Return a legaliser for one graph."""
        return Legaliser(self.judge, self.allowed, self.patterns)

    def prover(self) -> Prover:
        """Return a prover for one graph."""
        return Prover(self.dispatcher, self.legaliser())


@functools.lru_cache(maxsize=4)
def _builtin_dispatcher(opset: int) -> SilentDispatcher:
    return SilentDispatcher(Registry.from_torchlib(opset))
