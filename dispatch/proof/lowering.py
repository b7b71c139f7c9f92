"""Finds a translation of a call that holds on the target, by trying each in turn."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import onnx_ir as ir
import torch
from onnxscript._internal import evaluator
from torch.fx import Node

from dispatch import dtypes
from dispatch.diagnostics.record import describe_exception
from dispatch.diagnostics.report import DispatchError
from dispatch.graph.builder import Builder
from dispatch.graph.inference import InvalidNodeError
from dispatch.graph.recorder import Recorder
from dispatch.graph.values import array_of
from dispatch.matching import traits
from dispatch.matching.arguments import DTYPE, TENSOR, example_of, leaves
from dispatch.matching.calls import Call
from dispatch.matching.candidates import Candidate
from dispatch.matching.dispatcher import Dispatcher
from dispatch.matching.overload import Decomposition, NoRightTranslationError, Overload, Precedence
from dispatch.matching.ranking import Ranking
from dispatch.proof import decomposition, empty_tensors, operands, results
from dispatch.proof.invocation import Invocation, is_selection
from dispatch.proof.legality import Judge
from dispatch.proof.outcomes import Grade, Outcome
from dispatch.torch_internals import decomposition_of, pytree

GRADES = {"off": Grade.NATIVE, "safe": Grade.SAFE, "lossy": Grade.LOSSY}

_MAX_DEPTH = 16
_WIDE = (torch.float64, torch.complex128)
_SELF_EXPLANATORY = (InvalidNodeError, results.WrongResultError, NotImplementedError)
_CAST_BACK = "the function returns a wider type than eager does"

_Attempt = Callable[[], Outcome]


class Lowering:
    """Translates the calls of one graph."""

    def __init__(self, dispatcher: Dispatcher, judge: Judge, allowed: Grade) -> None:
        self.dispatcher, self.allowed = dispatcher, allowed
        self.builder = Builder(judge)
        self._recorder = Recorder(self.builder)
        self._traces: dict[object, torch.fx.GraphModule] = {}
        self._active: list[object] = []

    def lower(self, invocation: Invocation, nodes: list[ir.Node]) -> tuple[Ranking, Outcome]:
        """Append the best translation to `nodes`. Its results are values of their own."""
        builder = self.builder
        builder.start(nodes)
        with evaluator.default_as(self._recorder):
            ranking, outcome = self._best(invocation)
        if outcome.fault:
            outcome.results = results.stand_in(invocation.expected)
            return ranking, outcome
        made = {value for node in nodes if node.op_type != "Constant" for value in node.outputs}
        values = results.listed(outcome.results)
        for position, example in enumerate(results.listed(invocation.expected)):
            value = values[position]
            if value.type is not None:
                # The caller names and shapes its results, which must not affect another value.
                if value not in made:
                    (values[position],) = builder.emit("Identity", [value])
                made.discard(value)
                results.annotate(values[position], example)
        builder.prune(0, values)
        outcome.results = values if isinstance(outcome.results, list) else values[0]
        return ranking, outcome

    def _best(self, invocation: Invocation) -> tuple[Ranking, Outcome]:
        builder = self.builder
        ranking = self._decide(invocation)
        start = len(builder.nodes)
        failures: list[Outcome] = []
        reserve: tuple[Outcome, list[ir.Node]] | None = None
        for attempt in self._attempts(ranking, invocation, failures):
            outcome = attempt()
            is_custom = outcome.candidate is not None and outcome.candidate.overload.custom
            wanted = max(self.allowed, Grade.SAFE) if is_custom else Grade.SAFE
            if not outcome.fault and outcome.grade <= wanted:
                break
            failures.append(outcome)
            if not outcome.fault and (reserve is None or outcome.grade < reserve[0].grade):
                if reserve is not None:
                    builder.discard(reserve[1])
                reserve = outcome, builder.take(start)
            else:
                builder.discard(builder.take(start))
        else:
            if reserve is None:
                return ranking, Outcome("", fault="nothing holds", failures=failures)
            (outcome, kept), reserve = reserve, None
            builder.nodes += kept
        if reserve is not None:
            builder.discard(reserve[1])
        outcome.failures = [failure for failure in failures if failure is not outcome]
        return ranking, outcome

    def _decide(self, invocation: Invocation) -> Ranking:
        operator, arguments, keywords = invocation[:3]
        return self.dispatcher._rank(
            self.dispatcher._current_cache(), operator, arguments, keywords
        )

    def _attempts(
        self, ranking: Ranking, invocation: Invocation, failures: list[Outcome]
    ) -> Iterator[_Attempt]:
        call = ranking.call
        widens = _has_halves(call)
        tried = False
        if not any(candidate.overload.custom for candidate in ranking.viable):
            if (known := empty_tensors.known_results(invocation)) is not None:
                yield lambda: Outcome("a constant", results=empty_tensors.emit(self.builder, known))
        for candidate in self._candidates(ranking, invocation):
            tried = True
            if widens:
                yield functools.partial(self._call_or_widen, call, candidate, invocation)
            else:
                yield functools.partial(self._call, call, candidate, invocation)
            if failures[-1].is_final:
                return
        function = (call.operator.slots and decomposition_of(call.operator.overload)) or None
        if widens and (tried or ranking.rejected):
            yield lambda: self._widen(call, invocation, None, failures[0] if failures else None)
        if function is not None and not self._is_active(function, invocation):
            yield functools.partial(self._call, call, function, invocation)

    def _candidates(self, ranking: Ranking, invocation: Invocation) -> Iterator[Candidate]:
        superseded = False
        for candidate in ranking.judged(invocation.current_examples):
            overload = candidate.overload
            if candidate.score is None or self._is_active(overload.function, invocation):
                continue
            # Where a supplement applies, the function that it mends is wrong, however it traces.
            if not (superseded and overload.precedence is Precedence.TORCHLIB):
                superseded |= overload.precedence is Precedence.SUPPLEMENT
                yield candidate

    def _is_active(self, function: Any, invocation: Invocation) -> bool:
        """A decomposition that makes its own call again means the next candidate."""
        return bool(self._active) and _key(function, invocation) in self._active

    def _call_or_widen(self, call: Call, candidate: Candidate, invocation: Invocation) -> Outcome:
        """Prefer one float32 computation, as eager's, to rounding after each repaired node."""
        builder, start = self.builder, len(self.builder.nodes)
        outcome = self._call(call, candidate, invocation)
        if outcome.is_final or not (outcome.fault or outcome.illegal):
            return outcome
        nodes = builder.take(start)
        wide = self._widen(call, invocation, candidate.overload, outcome)
        if wide.fault or (not outcome.fault and wide.grade > outcome.grade):
            builder.discard(builder.take(start))
            builder.nodes += nodes
            return outcome
        builder.discard(nodes)
        return wide

    def _widen(
        self, call: Call, invocation: Invocation, overload: Overload | None, cause: Outcome | None
    ) -> Outcome:
        """Translate the call in float32, with one overload or with the best."""
        wide = operands.retyped(self.builder, call, invocation, widen=True)
        outcome = Outcome("in float32", fault="no translation holds either")
        if overload is None:
            found = self._best(wide)[1]
            outcome = outcome if found.fault else found
        else:
            ranking = self._decide(wide)
            for candidate in self._candidates(ranking, wide):
                if candidate.overload is overload:
                    outcome = self._call(ranking.call, candidate, wide)
                    break
                if candidate.overload.precedence is Precedence.SUPPLEMENT:
                    break
        if not outcome.fault:
            reason = cause and (cause.fault or cause.repairs[0])
            outcome.repair(False, torch.float32, reason or "no overload takes the narrow type")
            outcome.repairs = tuple(item for item in outcome.repairs if item != _CAST_BACK)
            outcome.illegal += cause.illegal if cause else ()
        return outcome

    def _call(
        self, call: Call, way: Candidate | Callable[..., Any], invocation: Invocation
    ) -> Outcome:
        """Trace one candidate or torch's decomposition, and prove what it emits."""
        builder, start = self.builder, len(self.builder.nodes)
        widened: frozenset[torch.dtype] = frozenset()
        if isinstance(way, Candidate):
            widened = frozenset(cast.target for cast in way.casts)
            origin = "custom" if way.overload.custom else "built-in"
            outcome = Outcome(f"{origin} {way.overload.name}", way, overloads=(way.overload,))
            for cast in way.casts:
                if not cast.promotion:
                    outcome.repair(cast.lossy, cast.target, f"{way.overload.name} needs {cast}")
        else:
            outcome = Outcome("torch's decomposition")
        try:
            if isinstance(way, Candidate) and not isinstance(way.overload.function, Decomposition):
                self._recorder.float_dtype = _float_dtype(call)
                returned = operands.invoke(builder, call, way, invocation.operands)
                first = start
            else:
                returned = self._decompose(call, way, invocation, outcome)
                first = len(builder.nodes)
            if outcome.fault:
                return outcome
            outcome.results, casts = results.conform(builder, returned, invocation, widened)
        except Exception as error:
            known = isinstance(error, _SELF_EXPLANATORY) and str(error)
            outcome.fault = known or f"it raised {describe_exception(error)}"
            outcome.is_final = isinstance(error, NoRightTranslationError)
            return outcome
        outcome.read(builder.prune(first, results.listed(outcome.results)), invocation.expected)
        for source, target in casts:
            if source.is_floating_point and not target.is_floating_point:
                outcome.repair(True, source, "an exact result is computed as a float")
            elif source not in widened and source not in call.promotion.operands.values():
                outcome.repair(False, source, _CAST_BACK)
        return outcome

    def _decompose(
        self,
        call: Call,
        way: Candidate | Callable[..., Any],
        invocation: Invocation,
        outcome: Outcome,
    ) -> Any:
        if len(self._active) >= _MAX_DEPTH:
            raise NotImplementedError("its decompositions do not end")
        function = way.overload.function if isinstance(way, Candidate) else way

        def run(values: list[Any]) -> Any:
            if isinstance(way, Candidate) and way.layout is not None:
                return way.layout.invoke(
                    function, way.overload.parameters, dict(enumerate(values)), call.operator
                )
            args, kwargs = call.operator.split(values, call.keywords)
            slots = {slot.name: slot for slot in call.operator.slots or ()}
            return function(*args, **{k: v for k, v in kwargs.items() if v is not slots[k].default})

        promoted = operands.retyped(self.builder, call, invocation, widen=False)
        examples, key = promoted.current_examples(), _key(function, promoted)
        if key not in self._traces:
            self._traces[key] = decomposition.trace(run, examples)
        traced = self._traces[key]
        pairs = zip(*map(pytree.tree_leaves, (examples, promoted.operands)), strict=True)
        inputs = [value for example, value in pairs if isinstance(example, decomposition.TRACED)]
        self._active.append(key)
        try:
            return self._replay(traced, inputs, invocation.used, outcome)
        finally:
            self._active.pop()

    def _replay(
        self,
        traced: torch.fx.GraphModule,
        inputs: list[ir.Value],
        used: frozenset[int] | None,
        outcome: Outcome,
    ) -> Any:
        values: dict[Node, Any] = dict(
            zip(traced.graph.find_nodes(op="placeholder"), inputs, strict=True)
        )
        returned = traced.graph.output_node().args[0]
        wanted = [item for i, item in enumerate(results.listed(returned)) if not used or i in used]
        needed = {item for item in wanted if type(item) is Node}
        for node in reversed(traced.graph.nodes):
            if node in needed:
                needed.update(node.all_input_nodes)
        for node in traced.graph.nodes:
            if node not in needed or node.op == "placeholder":
                continue
            if node.op == "get_attr":
                values[node] = empty_tensors.emit(self.builder, getattr(traced, node.target))
            elif is_selection(node):
                values[node] = values[node.args[0]][node.args[1]]
            else:
                invocation = Invocation.of(node, values.__getitem__)
                inner = self._inner(invocation, outcome)
                if outcome.fault:
                    return None
                pairs = map(results.listed, (inner.results, example_of(node)))
                for value, example in zip(*pairs, strict=True):
                    is_shared = array_of(value) is not None or value.graph is not None
                    if value.type is not None and value.producer() and not is_shared:
                        results.annotate(value, example, names_unknown_sizes=False)
                values[node] = inner.results
        return torch.fx.map_arg(returned, values.get)

    def _inner(self, invocation: Invocation, outcome: Outcome) -> Outcome:
        name = invocation.operator.name
        try:
            inner = self._best(invocation)[1]
        except DispatchError as error:
            raise NotImplementedError(error.diagnostics[0].headline) from None
        outcome.include(inner)
        if inner.fault:
            cause = inner.failures[0] if inner.failures else None
            outcome.fault = f"it calls {name}: {cause.fault if cause else 'no overload takes it'}"
            outcome.illegal += cause.illegal if cause else ()
        return inner


def _key(function: Any, invocation: Invocation) -> object:
    signature = decomposition.signature_of(invocation.examples)
    return function, invocation.operator.name, invocation.arguments, signature


def _has_halves(call: Call) -> bool:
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
