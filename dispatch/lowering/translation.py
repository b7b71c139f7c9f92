"""A translation of one call: the repairs in it, or why it failed its proof."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
import torch

from dispatch import dtypes
from dispatch.graph.builder import REPAIR_CAST
from dispatch.graph.opset_changes import CHANGED
from dispatch.graph.reading import all_nodes
from dispatch.legalising import objections
from dispatch.legalising.objections import Grade, Objection
from dispatch.legalising.pattern import Pattern
from dispatch.legalising.widening import Widening
from dispatch.lowering import results
from dispatch.matching.arguments import describe
from dispatch.matching.candidates import Candidate
from dispatch.matching.overload import Overload, Precedence
from dispatch.targets import specification
from dispatch.targets.protocol import TypedNode


@dataclasses.dataclass(slots=True)
class Translation:
    """One attempt at a call. It failed if it has a `fault`.

    Attributes:
        source: Which candidate or decomposition was tried.
        candidate: The candidate, unless it was torch's decomposition.
        is_final: Whether the fault rules out every other translation too.
        is_declined: Whether the fault is that the overload declined the call.
        repairs: What was repaired, and why.
        computed_in: The dtype of the most lossy repair.
        illegal: The nodes that the target objected to, repaired or not.
        unproven: What the target could not judge.
        rewrites: The nodes that the target does not run and patterns replaced, and how.
        patterns: The names of all the patterns that took part.
        caveats: How its answers can differ from eager's.
        has_cost: Whether the target gave one of its nodes a cost.
        cost: The target's estimate of its time, where translations were compared.
        pattern_crashes: What the user's patterns raised.
        crashed_candidates: The candidates whose predicates raised.
        overloads: Every overload that took part, inside decompositions too.
        failures: The attempts before this one.
    """

    source: str
    candidate: Candidate | None = None
    results: Any = None
    fault: str = ""
    is_final: bool = False
    is_declined: bool = False
    grade: Grade = Grade.NATIVE
    repairs: tuple[str, ...] = ()
    computed_in: torch.dtype | None = None
    illegal: tuple[TypedNode, ...] = ()
    unproven: tuple[str, ...] = ()
    rewrites: tuple[str, ...] = ()
    patterns: tuple[str, ...] = ()
    caveats: tuple[str, ...] = ()
    has_cost: bool = False
    cost: float | None = None
    pattern_crashes: tuple[str, ...] = ()
    crashed_candidates: tuple[Candidate, ...] = ()
    overloads: tuple[Overload, ...] = ()
    failures: Sequence["Translation"] = ()

    @classmethod
    def of(cls, translator: Candidate | Callable[..., Any]) -> "Translation":
        """Start the translation by a candidate, or by torch's decomposition."""
        if not isinstance(translator, Candidate):
            return cls("torch's decomposition")
        overload = translator.overload
        origin = "custom" if overload.custom else "built-in"
        started = cls(f"{origin} {overload.name}", translator, overloads=(overload,))
        for cast in translator.casts:
            if not cast.promotion:
                started.repair(cast.lossy, cast.target, f"{overload.name} needs {cast}")
        return started

    def repair(self, lossy: bool, dtype: torch.dtype | None, *reasons: str) -> None:
        """Record a repair. The most lossy come first."""
        grade = Grade.LOSSY if lossy else Grade.SAFE
        if grade > self.grade:
            self.grade, self.computed_in, self.repairs = grade, dtype, (*reasons, *self.repairs)
        else:
            self.repairs += reasons

    def include(self, inner: "Translation") -> None:
        """Add what was found for one call inside a decomposition."""
        if inner.grade:
            self.repair(inner.grade is Grade.LOSSY, inner.computed_in, *inner.repairs)
        self.illegal += inner.illegal
        self.unproven += inner.unproven
        self.rewrites += inner.rewrites
        self.patterns += inner.patterns
        self.caveats += inner.caveats
        self.has_cost |= inner.has_cost
        self.pattern_crashes += inner.pattern_crashes
        self.overloads += inner.overloads

    def record_verdicts(self, nodes: Sequence[ir.Node], expected: Any) -> None:
        """Record the target's verdicts on the nodes that a function emitted."""
        if self.candidate and self.candidate.overload.precedence is Precedence.TORCHLIB:
            for node in all_nodes(nodes):
                if loss := _precision_loss(node, expected):
                    self.repair(True, torch.float32, loss)
        for objection in objections.on(nodes):
            self._record_objection(objection)

    def _record_objection(self, objection: Objection) -> None:
        node, verdict, answer, crashes = objection
        self.pattern_crashes += crashes
        self.patterns += (answer.name,) if isinstance(answer, Pattern) else ()
        if verdict.legal is None:
            self.unproven += (verdict.reason or f"the target cannot judge {node}",)
        elif verdict.legal:
            self.has_cost |= verdict.cost is not None
            self.caveats += (verdict.reason,) if verdict.reason and answer is None else ()
        elif answer is None:
            self.illegal += (node,)
            self.fault = self.fault or verdict.reason
        elif isinstance(answer, Widening):
            self.illegal += (node,)
            self.repair(answer.lossy, answer.target, verdict.reason)
        elif not verdict.wrong and _is_caused_by_target(objection):
            self.rewrites += (f"{verdict.reason}; the pattern {answer.name} replaces it",)

    def __str__(self) -> str:
        return f"{self.source}: {self.fault or (self.repairs or ('holds',))[0]}"


def _is_caused_by_target(objection: Objection) -> bool:
    """A rewrite that only adapts a node to the model's opset is not worth a note."""
    node, reason = objection.node, objection.verdict.reason
    return specification.judge(node).legal is not False and not reason.startswith(CHANGED)


def _precision_loss(node: ir.Node, expected: Any) -> str | None:
    """Describe how a node of a torchlib function loses precision, or return None."""
    given = node.inputs[0].dtype if node.inputs and node.inputs[0] else None
    if given is ir.DataType.DOUBLE:
        for name, attribute in node.attributes.items():
            # Rounding an epsilon is far below any tolerance, and a momentum acts only in training.
            if attribute.type is ir.AttributeType.FLOAT and name not in ("epsilon", "momentum"):
                if float(np.float32(attribute.value)) != attribute.value:
                    return f"{node.op_type} rounds its attribute `{name}` to float32"
    if node.op_type != "Cast" or given is None or REPAIR_CAST in node.meta or objections.on([node]):
        return None
    source, target = dtypes.FROM_ONNX[given], dtypes.FROM_ONNX[node.outputs[0].dtype]  # type: ignore[index]
    if not target.is_floating_point or dtypes.contains(target, source):
        return None
    found = (describe(item).dtype for item in results.listed(expected))
    wanted = {dtypes.REAL_PART.get(dtype, dtype) for dtype in found if dtype}
    if target in wanted or not (source is torch.float64 or wanted <= dtypes.EXACT):
        return None
    return f"the function casts {dtypes.name(source)} to {dtypes.name(target)}"
