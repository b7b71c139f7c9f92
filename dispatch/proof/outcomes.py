"""What became of a translation: the repairs in it, or why it failed."""

import dataclasses
import enum
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
import torch

from dispatch import dtypes
from dispatch.graph.builder import OBJECTION, REPAIR_CAST, with_subgraphs
from dispatch.matching.arguments import describe
from dispatch.matching.candidates import Candidate
from dispatch.matching.overload import Overload, Precedence
from dispatch.proof import results
from dispatch.targets.protocol import TypedNode


class Grade(enum.IntEnum):
    """The gravest repair in a translation."""

    NATIVE = 0
    SAFE = 1
    LOSSY = 2


@dataclasses.dataclass(slots=True)
class Outcome:
    """One attempt at a call. It failed if it has a `fault`.

    Attributes:
        source: Which candidate or decomposition was tried.
        candidate: The candidate, unless it was torch's decomposition.
        is_final: Whether the fault rules out every other translation too.
        repairs: What was repaired, and why.
        computed_in: The dtype of the gravest repair.
        illegal: The nodes that the target objected to, repaired or not.
        unproven: What the target could not judge.
        overloads: Every overload that took part, inside decompositions too.
        failures: The attempts before this one.
    """

    source: str
    candidate: Candidate | None = None
    results: Any = None
    fault: str = ""
    is_final: bool = False
    grade: Grade = Grade.NATIVE
    repairs: tuple[str, ...] = ()
    computed_in: torch.dtype | None = None
    illegal: tuple[TypedNode, ...] = ()
    unproven: tuple[str, ...] = ()
    overloads: tuple[Overload, ...] = ()
    failures: Sequence["Outcome"] = ()

    def repair(self, lossy: bool, dtype: torch.dtype | None, *reasons: str) -> None:
        """Record a repair. The gravest come first."""
        grade = Grade.LOSSY if lossy else Grade.SAFE
        if grade > self.grade:
            self.grade, self.computed_in, self.repairs = grade, dtype, (*reasons, *self.repairs)
        else:
            self.repairs += reasons

    def include(self, inner: "Outcome") -> None:
        """Take on what was found for one call inside a decomposition."""
        if inner.grade:
            self.repair(inner.grade is Grade.LOSSY, inner.computed_in, *inner.repairs)
        self.illegal += inner.illegal
        self.unproven += inner.unproven
        self.overloads += inner.overloads

    def read(self, nodes: Iterable[ir.Node], expected: Any) -> None:
        """Take on the target's verdicts on the nodes that a function emitted."""
        is_torchlib = self.candidate and self.candidate.overload.precedence is Precedence.TORCHLIB
        for node in with_subgraphs(nodes):
            if is_torchlib and (loss := _loss_in(node, expected)):
                self.repair(True, torch.float32, loss)
            if (objection := node.meta.get(OBJECTION)) is None:
                continue
            typed, verdict, widening = objection
            if verdict.legal is None:
                self.unproven += (verdict.reason,)
                continue
            self.illegal += (typed,)
            if widening is None:
                self.fault = self.fault or verdict.reason
            else:
                self.repair(widening.lossy, widening.target, verdict.reason)

    def __str__(self) -> str:
        return f"{self.source}: {self.fault or self.repairs[0]}"


def _loss_in(node: ir.Node, expected: Any) -> str | None:
    """Find where a built-in function itself rounds away what the call's dtypes hold."""
    given = node.inputs[0].dtype if node.inputs and node.inputs[0] else None
    if given is ir.DataType.DOUBLE:
        for name, attribute in node.attributes.items():
            # Rounding an epsilon is far below any tolerance, and a momentum acts only in training.
            if attribute.type is ir.AttributeType.FLOAT and name not in ("epsilon", "momentum"):
                if float(np.float32(attribute.value)) != attribute.value:
                    return f"{node.op_type} rounds its attribute `{name}` to float32"
    if node.op_type != "Cast" or given is None or REPAIR_CAST in node.meta:
        return None
    source, target = dtypes.FROM_ONNX[given], dtypes.FROM_ONNX[node.outputs[0].dtype]  # type: ignore[index]
    if not target.is_floating_point or dtypes.contains(target, source):
        return None
    found = (describe(item).dtype for item in results.listed(expected))
    wanted = {dtypes.REAL_PART.get(dtype, dtype) for dtype in found if dtype}
    if target in wanted or not (source is torch.float64 or wanted <= dtypes.EXACT):
        return None
    return f"the function casts {dtypes.name(source)} to {dtypes.name(target)}"
