"""The options that decide how a model is translated, checked and put together."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, Self

import onnx

from dispatch.builtin.registry import Registry
from dispatch.graph.schemas import SOURCE_OPSET
from dispatch.matching.dispatcher import Dispatcher
from dispatch.matching.registry import DEFAULT_OPSET, Snapshot
from dispatch.proof.legality import Judge
from dispatch.proof.lowering import GRADES, Lowering
from dispatch.proof.outcomes import Grade
from dispatch.targets import selection
from dispatch.targets.selection import TargetLike

Repair = Literal["safe", "lossy", "off"]
TranslationTable = Mapping[Any, Callable[..., Any] | Sequence[Callable[..., Any]]]


@dataclasses.dataclass(frozen=True)
class Options:
    """What `export`, `check` and the command line have in common.

    Attributes:
        opset: The model's opset. Below torchlib's, it is reached by converting the finished model.
        judge: The target, at the opset that nodes are emitted for.
    """

    opset: int
    dispatcher: Dispatcher
    judge: Judge
    allowed: Grade

    @classmethod
    def of(
        cls,
        target: TargetLike = "onnx",
        registry: Registry | None = None,
        opset: int | None = None,
        repair: Repair = "safe",
        table: TranslationTable | None = None,
    ) -> Self:
        """Check the options. The caller's registry is copied, so later changes do not count."""
        if opset is None:
            opset = DEFAULT_OPSET if registry is None else registry.opset
        chosen = selection.select(target)
        newest = min(onnx.defs.onnx_opset_version(), getattr(chosen, "max_opset", opset))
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
            dispatcher = Dispatcher(registry)
        return cls(opset, dispatcher, Judge(chosen, max(opset, SOURCE_OPSET)), GRADES[repair])

    @property
    def snapshot(self) -> Snapshot:
        """The overloads in use."""
        return self.dispatcher.registry.snapshot

    def lowering(self) -> Lowering:
        """Return a lowering for one graph."""
        return Lowering(self.dispatcher, self.judge, self.allowed)


@functools.lru_cache(maxsize=4)
def _builtin_dispatcher(opset: int) -> Dispatcher:
    return Dispatcher(Registry.from_torchlib(opset))
