"""The legaliser: a builder that reaches legal nodes through patterns."""

import collections
import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import onnx_ir as ir
from onnxscript._internal import evaluator
from typing_extensions import override

from dispatch.diagnostics.record import describe_crash
from dispatch.graph import opset_changes
from dispatch.graph.builder import Builder, Draft
from dispatch.graph.recorder import Recorder
from dispatch.graph.typed_nodes import describe_parts
from dispatch.graph.values import Value, array_of
from dispatch.legalising import objections, widening
from dispatch.legalising.objections import Grade, Objection
from dispatch.legalising.pattern import LIBRARY, Pattern
from dispatch.legalising.widening import Widening
from dispatch.matching.overload import CRASHES
from dispatch.targets.judge import Judge
from dispatch.targets.protocol import LEGAL, TypedNode, Verdict

# The bounds on the search for one node: patterns inside patterns, and patterns tried in all.
MAX_DEPTH = 10
MAX_STEPS = 2000

_Way = Pattern | Widening


class _DeadEnd(Exception):
    """A pattern made a node that is illegal too, and that no pattern helps."""


class Legaliser(Builder):
    """Judges each node as it is emitted, and rewrites those that the target will not take.

    A node that nothing helps is made all the same, under an objection, for nothing may need it.
    """

    def __init__(
        self, judge: Judge, allowed: Grade = Grade.SAFE, patterns: Sequence[Pattern] = ()
    ) -> None:
        """`patterns` are the user's, and come before the library's."""
        super().__init__(judge.opset)
        self.judge, self.allowed = judge, allowed
        self.recorder = Recorder(self)
        self._custom: dict[str, list[Pattern]] = collections.defaultdict(list)
        for pattern in patterns:
            for op_type in pattern.op_types:
                self._custom[op_type].append(pattern)
        self._active: list[object] = []
        self._steps = 0

    def recording(self) -> contextlib.AbstractContextManager[Any]:
        """Send the operators that onnxscript functions call to this legaliser."""
        return evaluator.default_as(self.recorder)

    @override
    def place(self, draft: Draft) -> Sequence[ir.Value]:
        ready, node, verdict = self._judged(draft)
        if verdict is LEGAL:
            return super().place(ready)
        crashes: list[str] = []
        is_slow = verdict.legal and (verdict.cost or 0) > 1
        if verdict.legal is False or is_slow:
            self._steps = self._steps if self._active else 0
            if (outputs := self._rewrite(draft, node, verdict, crashes)) is not None:
                return outputs
            if self._active and not is_slow:
                raise _DeadEnd
        return self._keep(ready, Objection(node, verdict, None, tuple(crashes)))

    def _judged(self, draft: Draft) -> tuple[Draft, TypedNode, Verdict]:
        """Return the draft as the model's opset spells it, and the verdict on that."""
        domain, op_type, version, inputs, attributes, outputs = draft
        is_same = bool(domain) or opset_changes.is_same_version(op_type, version, self.opset)
        if not is_same:
            kept = opset_changes.without_idle_attributes(op_type, version, self.opset, attributes)
            draft = draft._replace(attributes=kept)
        identity = domain, op_type, version if domain else self.opset
        node = describe_parts(identity, inputs, draft.attributes, outputs)
        fault = None if is_same else opset_changes.fault(node, version)
        return draft, node, Verdict(False, fault) if fault else self.judge.verdict(node)

    def _keep(self, draft: Draft, objection: Objection) -> Sequence[ir.Value]:
        outputs = super().place(draft)
        objections.attach(objection, self.nodes[-1:])
        return outputs

    def _rewrite(
        self, draft: Draft, node: TypedNode, verdict: Verdict, crashes: list[str]
    ) -> Sequence[ir.Value] | None:
        """Take the first pattern that needs no forbidden repair, or else the least lossy."""
        start = len(self.nodes)
        best: tuple[Grade, list[ir.Node], list[ir.Value | None]] | None = None
        for way in self._ways(draft, node, verdict):
            outputs = self._try(way, draft, node, crashes)
            made = self.take(start)
            objections.attach(Objection(node, verdict, way, tuple(crashes)), made)
            grade = objections.grade_of(made)
            is_useless = outputs is None or (best is not None and grade >= best[0])
            if verdict.legal and not is_useless:
                is_graver = grade > (Grade.SAFE if isinstance(way, Widening) else Grade.NATIVE)
                is_useless = is_graver or self.judge.cost(made) >= self.judge.cost_of(node)
            if outputs is None or is_useless:
                self.discard(made)
                continue
            self.discard(best[1] if best else ())
            best = grade, made, outputs
            if grade <= min(self.allowed, Grade.SAFE):
                break
        if best is None:
            return None
        self.nodes += best[1]
        return self._completed(best[2], draft, Objection(node, verdict))

    def _completed(
        self, outputs: list[ir.Value | None], draft: Draft, objection: Objection
    ) -> list[ir.Value]:
        """Take the outputs that a pattern left out from the node itself. Most are never read."""
        padded = [*outputs, *[None] * (len(draft.outputs) - len(outputs))]
        if any(value is None for value in padded):
            self._keep(draft, objection)
        pairs = zip(padded, draft.outputs, strict=True)
        return [own if value is None else value for value, own in pairs]

    def _ways(self, draft: Draft, node: TypedNode, verdict: Verdict) -> Iterator[_Way]:
        name = f"{node.domain}::{node.op_type}" if node.domain else node.op_type
        custom, library = (
            [pattern for pattern in table.get(name, ()) if pattern.is_for(self.opset)]
            for table in (self._custom, LIBRARY)
        )
        yield from custom
        if verdict.legal:
            yield from library
            # Most patterns take no float16, and may yet be faster with two casts than the node.
            if library and self.allowed and node.inputs[:1] == ("tensor(float16)",):
                yield from itertools.islice(widening.options(node, draft.version), 1)
            return
        # A target that lacks an operator in float32 seldom lacks just the dtype, and float64 is
        # slow where it exists at all. For a narrower dtype, the same node is the plainest answer.
        is_float32 = "tensor(float)" in node.inputs[:1] and not verdict.wrong
        if is_float32:
            yield from library
        options = list(widening.options(node, draft.version))
        direct = (item for item in options if self._is_legal_widened(item, draft, node))
        if (first := next(direct, None)) is not None:
            yield first
        if not is_float32:
            yield from library
        if custom or library:
            yield from (item for item in options if item is not first)

    def _is_legal_widened(self, option: Widening, draft: Draft, node: TypedNode) -> bool:
        if not draft.domain and opset_changes.fault(node, draft.version):
            return False
        return bool(self.judge.verdict(option.of(node)).legal)

    def _try(
        self, way: _Way, draft: Draft, node: TypedNode, crashes: list[str]
    ) -> list[ir.Value | None] | None:
        """Emit a pattern or a widening. Return the outputs, or None if a node stays illegal."""
        is_widening = isinstance(way, Widening)
        # Meeting the same node again inside its own rewrite is a cycle. So is widening twice.
        key = (
            (Widening, node.op_type) if is_widening else (way, node.without_sizes(), draft.version)
        )
        self._steps += 1
        is_cycle = key in (self._active[-1:] if is_widening else self._active)
        if is_cycle or len(self._active) >= MAX_DEPTH or self._steps > MAX_STEPS:
            return None
        self._active.append(key)
        try:
            if isinstance(way, Widening):
                return way.apply(self, draft)
            return _conformed(way.apply(draft, node), draft)
        except (_DeadEnd, NotImplementedError):
            return None
        except Exception as error:
            if isinstance(way, Widening):
                raise
            description = f"the pattern {way.name} {describe_crash(error, way.function)}"
            if any(way in patterns for patterns in self._custom.values()):
                crashes.append(description)
            else:
                CRASHES.debug("%s, on %s", description, node, exc_info=error)
            return None
        finally:
            self._active.pop()


def _conformed(outputs: list[ir.Value | None], draft: Draft) -> list[ir.Value | None]:
    """Check a pattern's outputs against the node's, and give them what is known of their shapes."""
    if not outputs or outputs[0] is None or len(outputs) > len(draft.outputs):
        raise TypeError(
            f"{draft.op_type} has {len(draft.outputs)} outputs, and it returns {outputs}"
        )
    for value, own in zip(outputs, draft.outputs, strict=False):
        if value is None:
            continue
        if not isinstance(value, ir.Value):
            raise TypeError(f"it returns a {type(value).__name__}, and not an ONNX value")
        if own.type is not None and value.type is not None and value.type != own.type:
            raise TypeError(f"it returns {value.type} where {draft.op_type} gives {own.type}")
        is_own = isinstance(value, Value) and array_of(value) is None
        if is_own and all(value is not given for given in draft.inputs):
            value.type = value.type or own.type
            value.shape = _merged(value.shape, own.shape, draft.op_type)
    return outputs


def _merged(given: ir.Shape | None, wanted: ir.Shape | None, op_type: str) -> ir.Shape | None:
    if given is None or wanted is None:
        return wanted if given is None else given
    pairs = list(zip(given.dims, wanted.dims, strict=False))
    clashes = any(type(one) is type(other) is int and one != other for one, other in pairs)
    if len(given) != len(wanted) or clashes:
        raise TypeError(f"it returns the shape {given} where {op_type} gives {wanted}")
    return ir.Shape([one if type(one) is int else other for one, other in pairs])
