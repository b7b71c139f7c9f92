"""Tries a match's candidates in the dispatcher's order, until one passes its proof.

The proof traces the overload. The target must run every node, and the results must have eager's
dtypes and shapes.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import onnx_ir as ir
import torch

from dispatch import dtypes
from dispatch._torch.internals import decomposition_of
from dispatch.diagnostics.record import describe_exception
from dispatch.graph.inference import InvalidNodeError
from dispatch.legalising.legaliser import Legaliser
from dispatch.legalising.objections import Grade
from dispatch.lowering import empty_tensors, operands, results
from dispatch.lowering.bound_calls import BoundCall
from dispatch.lowering.replay import Replayer
from dispatch.lowering.translation import Translation
from dispatch.matching import traits
from dispatch.matching.arguments import DTYPE, TENSOR, leaves
from dispatch.matching.calls import Call
from dispatch.matching.candidates import Candidate
from dispatch.matching.dispatcher import SilentDispatcher
from dispatch.matching.match import Match
from dispatch.matching.overload import NoRightTranslationError, Overload, Precedence

_WIDE = (torch.float64, torch.complex128)
_FAILED_PROOFS = (InvalidNodeError, results.WrongResultError)
_CAST_BACK = "the function returns a wider type than eager does"

_Attempt = Callable[[], Translation]


class Prover:
    """Translates the calls of one graph."""

    def __init__(self, dispatcher: SilentDispatcher, legaliser: Legaliser) -> None:
        self.dispatcher, self.legaliser = dispatcher, legaliser
        self._replayer = Replayer(legaliser, dispatcher, self._best)

    def resolve(self, bound: BoundCall) -> Match:
        """Dispatch a call that has no FX node, such as one whose dtypes were widened."""
        args, kwargs = bound.operator.split(bound.examples, bound.keywords)
        return self.dispatcher.resolve(bound.operator.overload, *args, **kwargs)

    def prove(self, match: Match, bound: BoundCall, nodes: list[ir.Node]) -> Translation:
        """Append the best translation to `nodes`. Each result is a new value, never an input."""
        legaliser = self.legaliser
        legaliser.start(nodes)
        with legaliser.recording():
            translation = self._best(match, bound)
            if translation.fault:
                translation.results = results.stand_in(bound.expected)
                return translation
            made = {value for node in nodes if node.op_type != "Constant" for value in node.outputs}
            values = results.listed(translation.results)
            for position, example in enumerate(results.listed(bound.expected)):
                value = values[position]
                if value.type is not None:
                    # The caller names and shapes its results, which must not affect another value.
                    if value not in made:
                        values[position] = legaliser.copy(value)
                    made.discard(value)
                    results.annotate(values[position], example)
        legaliser.prune(0, values)
        translation.results = values if isinstance(translation.results, list) else values[0]
        return translation

    def survey(self, match: Match, bound: BoundCall) -> list[Translation]:
        """For `explain`: translate with every candidate and estimate its cost, keeping no node."""
        legaliser, found = self.legaliser, []
        legaliser.start([])
        match, bound = self._with_result_dtype(match, bound)
        with legaliser.recording():
            for candidate in self._candidates(match, bound, []):
                translation = self._call_or_widen(match.ranking.call, candidate, bound)
                nodes = legaliser.take(0)
                translation.cost = None if translation.fault else legaliser.judge.cost(nodes)
                legaliser.discard(nodes)
                found.append(translation)
        return found

    def _with_result_dtype(self, match: Match, bound: BoundCall) -> tuple[Match, BoundCall]:
        explicit = bound.with_result_dtype()
        return (match, bound) if explicit is bound else (self.resolve(explicit), explicit)

    def _best(self, match: Match, bound: BoundCall) -> Translation:
        """Return the first translation that needs no lossy repair, or else the least lossy."""
        legaliser, start = self.legaliser, len(self.legaliser.nodes)
        match, bound = self._with_result_dtype(match, bound)
        crashed = [candidate for candidate in match.declined if candidate.has_crashed]
        candidates = self._candidates(match, bound, crashed)
        failures: list[Translation] = []
        best: Translation | None = None
        best_nodes: list[ir.Node] = []
        for attempt in self._attempts(match, bound, candidates, failures):
            translation, nodes = attempt(), legaliser.take(start)
            if not translation.fault and (best is None or translation.grade < best.grade):
                legaliser.discard(best_nodes)
                best, best_nodes = translation, nodes
            else:
                legaliser.discard(nodes)
            if best is translation and self._is_good_enough(translation):
                break
            failures.append(translation)
        if best is None:
            best = Translation("", fault="nothing holds")
        elif best.has_cost and self._is_good_enough(best):
            best, best_nodes = self._cheapest(match, bound, candidates, best, best_nodes)
        legaliser.nodes += best_nodes
        best.failures = [failure for failure in failures if failure is not best]
        best.crashed_candidates = tuple(crashed)
        return best

    def _is_good_enough(self, translation: Translation) -> bool:
        is_custom = translation.candidate is not None and translation.candidate.overload.custom
        limit = max(self.legaliser.allowed, Grade.SAFE) if is_custom else Grade.SAFE
        return translation.grade <= limit

    def _cheapest(
        self,
        match: Match,
        bound: BoundCall,
        others: Iterator[Candidate],
        best: Translation,
        best_nodes: list[ir.Node],
    ) -> tuple[Translation, list[ir.Node]]:
        """Among built-in candidates of equal fit, let the target's cost decide."""
        legaliser, start, first = self.legaliser, len(self.legaliser.nodes), best.candidate
        if first is None or first.overload.custom:
            return best, best_nodes
        for candidate in others:
            if _fit(candidate) != _fit(first):
                break
            if best.cost is None:
                best.cost = legaliser.judge.cost(best_nodes)
            other = self._call_or_widen(match.ranking.call, candidate, bound)
            nodes = legaliser.take(start)
            if not other.fault and other.grade <= best.grade:
                other.cost = legaliser.judge.cost(nodes)
            if other.cost is not None and other.cost < best.cost:
                legaliser.discard(best_nodes)
                best, best_nodes = other, nodes
            else:
                legaliser.discard(nodes)
        return best, best_nodes

    def _attempts(
        self,
        match: Match,
        bound: BoundCall,
        candidates: Iterator[Candidate],
        failures: list[Translation],
    ) -> Iterator[_Attempt]:
        ranking, call = match.ranking, match.ranking.call
        if not any(candidate.overload.custom for candidate in ranking.viable):
            if (known := empty_tensors.known_results(bound)) is not None:
                emit = functools.partial(empty_tensors.emit, self.legaliser, known)
                yield lambda: Translation("a constant", results=emit())
            elif shapes := empty_tensors.dynamic_shapes(bound):
                fill = functools.partial(empty_tensors.emit_dynamic, self.legaliser, shapes)
                yield lambda: Translation("an empty tensor", results=fill(bound.expected))
        for candidate in candidates:
            yield functools.partial(self._call_or_widen, call, candidate, bound)
            if failures[-1].is_final:
                return
        if _has_half_floats(call) and (failures or ranking.rejected):
            yield lambda: self._widen(call, bound, None, failures[0] if failures else None)
        function = (call.operator.slots and decomposition_of(call.operator.overload)) or None
        if function is not None and not self._replayer.is_active(function, bound):
            yield functools.partial(self._call, call, function, bound)

    def _candidates(
        self, match: Match, bound: BoundCall, crashed: list[Candidate]
    ) -> Iterator[Candidate]:
        is_active = functools.partial(self._replayer.is_active, bound=bound)
        for candidate in match.in_order(lambda: bound.examples, is_active):
            if candidate.has_crashed:
                crashed.append(candidate)
            else:
                yield candidate

    def _call_or_widen(self, call: Call, candidate: Candidate, bound: BoundCall) -> Translation:
        """Trace a candidate. If half floats need repair, use float32 throughout, as eager does."""
        legaliser, start = self.legaliser, len(self.legaliser.nodes)
        narrow = self._call(call, candidate, bound)
        if narrow.is_final or not (narrow.fault or narrow.illegal) or not _has_half_floats(call):
            return narrow
        nodes = legaliser.take(start)
        wide = self._widen(call, bound, candidate.overload, narrow)
        if wide.fault or (not narrow.fault and wide.grade > narrow.grade):
            legaliser.discard(legaliser.take(start))
            legaliser.nodes += nodes
            return narrow
        legaliser.discard(nodes)
        return wide

    def _widen(
        self, call: Call, bound: BoundCall, overload: Overload | None, cause: Translation | None
    ) -> Translation:
        """Translate the call in float32, with one overload or with the best."""
        wide = operands.retyped(self.legaliser, call, bound, widen=True)
        match = self.resolve(wide)
        translation = Translation("in float32", fault="no translation holds either")
        if overload is None:
            found = self._best(match, wide)
            translation = translation if found.fault else found
        else:
            for candidate in self._candidates(match, wide, []):
                if candidate.overload is overload:
                    translation = self._call(match.ranking.call, candidate, wide)
                    break
                if candidate.overload.precedence is Precedence.SUPPLEMENT:
                    break
        if not translation.fault:
            reason = cause and (cause.fault or cause.repairs[0])
            translation.repair(False, torch.float32, reason or "no overload takes the narrow type")
            translation.repairs = tuple(item for item in translation.repairs if item != _CAST_BACK)
            translation.illegal += cause.illegal if cause else ()
        return translation

    def _call(
        self, call: Call, translator: Candidate | Callable[..., Any], bound: BoundCall
    ) -> Translation:
        """Trace one candidate or torch's decomposition, and prove what it emits."""
        legaliser, start = self.legaliser, len(self.legaliser.nodes)
        translation = Translation.of(translator)
        widened = frozenset(cast.target for cast in getattr(translator, "casts", ()))
        try:
            if isinstance(translator, Candidate) and not translator.overload.is_decomposition:
                legaliser.recorder.float_dtype = _float_dtype(call)
                returned = operands.invoke(legaliser, call, translator, bound.operands)
            else:
                returned = self._replayer.decompose(call, translator, bound, translation)
                # The inner calls are already proved, so only the casts of the results are checked.
                start = len(legaliser.nodes)
            if translation.fault:
                return translation
            translation.results, casts = results.conform(legaliser, returned, bound, widened)
        except Exception as error:
            _record_failure(translation, error)
            return translation
        nodes = legaliser.prune(start, results.listed(translation.results))
        translation.record_verdicts(nodes, bound.expected)
        for source, target in casts:
            if source.is_floating_point and not target.is_floating_point:
                translation.repair(True, source, "an exact result is computed as a float")
            elif source not in widened and source not in call.promotion.operands.values():
                translation.repair(False, source, _CAST_BACK)
        return translation


def _record_failure(translation: Translation, error: Exception) -> None:
    """Tell an overload that declines from one that fails its proof, and from one that crashes."""
    if isinstance(error, NotImplementedError):
        translation.fault = str(error) or "it declines the call"
        translation.is_declined = True
        translation.is_final = isinstance(error, NoRightTranslationError)
    elif isinstance(error, _FAILED_PROOFS):
        translation.fault = str(error)
    elif translation.candidate is None:
        translation.fault = f"it raised {describe_exception(error)}"
    else:
        overload = translation.candidate.overload
        translation.fault = f"it {overload.describe_crash(error, overload.function)}"


def _fit(candidate: Candidate) -> tuple[int, ...]:
    assert candidate.score is not None
    return candidate.score.fit, candidate.score.casts, candidate.score.width


def _has_half_floats(call: Call) -> bool:
    if not traits.of(call.operator).may_widen:
        return False
    return any(
        (leaf.value if leaf.kind is DTYPE else leaf.dtype) in dtypes.HALVES
        for argument in call.promoted
        for leaf in leaves(argument)
    )


def _float_dtype(call: Call) -> ir.DataType:
    """Python floats that no tensor binds keep their precision in a float64 call."""
    for argument in call.promoted:
        for kind, dtype, value in leaves(argument):
            if (kind is TENSOR and dtype in _WIDE) or (kind is DTYPE and value in _WIDE):
                return ir.DataType.DOUBLE
    return ir.DataType.FLOAT
