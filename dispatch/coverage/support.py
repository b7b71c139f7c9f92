"""Proves one example call for a target, and says in a word how well it is supported."""

import enum
import warnings
from typing import Any, NamedTuple

import onnx_ir as ir
import torch

from dispatch._torch.internals import FakeTensorMode, ShapeEnv, pytree
from dispatch.coverage.literals import TensorSpec
from dispatch.diagnostics.record import Diagnostic, describe_exception
from dispatch.diagnostics.report import DispatchError
from dispatch.diagnostics.rules import Level
from dispatch.graph import assumptions
from dispatch.legalising.objections import Grade
from dispatch.lowering import findings, results
from dispatch.lowering.bound_calls import BoundCall
from dispatch.lowering.prover import Prover
from dispatch.lowering.translation import Translation
from dispatch.matching.locations import LazyLocation
from dispatch.matching.match import Match
from dispatch.matching.operators import Operator
from dispatch.options import Options


class Status(enum.StrEnum):
    """How a call would be exported."""

    NATIVE = "native"
    REPAIRED = "repaired"
    DECOMPOSABLE = "decomposable"
    LOSSY = "lossy"
    UNSUPPORTED = "unsupported"
    UNKNOWN = "unknown"
    BACKWARD = "backward"
    REMOVED = "removed"


class Support(NamedTuple):
    """A status, its reason, and the error that `export` would give, if any."""

    status: Status
    reason: str = ""
    error: Diagnostic | None = None


class Surveyor:
    """Judges calls whose tensors are `TensorSpec`s."""

    def __init__(self, options: Options) -> None:
        self._prover = Prover(options.dispatcher, options.legaliser())
        self._is_finite = options.assume_finite
        self._mode = FakeTensorMode(shape_env=ShapeEnv())

    def fakes(self, arguments: Any) -> Any:
        """Return arguments with fake tensors in place of their specifications."""
        with self._mode, warnings.catch_warnings(action="ignore"):
            return pytree.tree_map_only(
                TensorSpec, lambda spec: torch.empty(spec.shape, dtype=spec.dtype), arguments
            )

    def _bound(
        self, operator: Operator, args: Any, kwargs: dict[str, Any]
    ) -> tuple[Match, BoundCall]:
        kwargs = {name: "cpu" if name == "device" else value for name, value in kwargs.items()}
        args, kwargs = self.fakes((list(args), kwargs))
        match = self._prover.dispatcher.resolve(operator.overload, *args, **kwargs)
        with self._mode, self._mode.shape_env.ignore_fresh_unbacked_symbols():
            expected = operator.overload(*args, **kwargs)
        examples = operator.arrange(args, kwargs)
        operands = pytree.tree_map_only(torch.Tensor, results.stand_in, examples)
        # A model seldom reads more than the first result; the others mostly serve training.
        used = frozenset({0}) if isinstance(expected, tuple) else None
        return match, BoundCall(operator, (), examples, operands, expected, used)

    def translations(
        self, operator: Operator, args: Any, kwargs: dict[str, Any]
    ) -> tuple[Translation, list[Translation]]:
        """Return the translation that `export` takes, and each candidate's, with its cost."""
        match, bound = self._bound(operator, args, kwargs)
        with assumptions.finite(self._is_finite):
            chosen = self._prover.prove(match, bound, list[ir.Node]())
            return chosen, self._prover.survey(match, bound)

    def judge(
        self, operator: Operator, args: Any, kwargs: dict[str, Any], tell_decomposed: bool = False
    ) -> Support:
        """With `tell_decomposed`, an operator without a function of its own is `decomposable`."""
        try:
            match, bound = self._bound(operator, args, kwargs)
            with assumptions.finite(self._is_finite):
                translation = self._prover.prove(match, bound, list[ir.Node]())
        except DispatchError as error:
            return Support(Status.UNKNOWN, error.diagnostics[0].headline)
        except MemoryError:
            raise
        except Exception as error:
            return Support(Status.UNKNOWN, f"torch refuses the call: {describe_exception(error)}")
        found = findings.explain(self._prover, match, translation, LazyLocation())
        refusal = next((item for item in found if item.level is Level.ERROR), None)
        if translation.fault:
            reason = str(translation.failures[0]) if translation.failures else found[0].headline
            return Support(Status.UNSUPPORTED, reason, refusal)
        if translation.grade is Grade.LOSSY:
            return Support(Status.LOSSY, translation.repairs[0], refusal)
        if refusal is not None:
            return Support(Status.UNSUPPORTED, refusal.headline, refusal)
        if translation.unproven:
            return Support(Status.UNKNOWN, translation.unproven[0])
        if tell_decomposed and not match.ranking.snapshot.has(operator.name):
            return Support(Status.DECOMPOSABLE)
        if translation.grade:
            return Support(Status.REPAIRED, translation.repairs[0])
        return Support(Status.NATIVE)
