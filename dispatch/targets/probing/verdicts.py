"""A table of what probes found, which is a target by itself and can be kept in a file."""

import dataclasses
import json
from typing import Any

from dispatch import files
from dispatch.files import field
from dispatch.graph import assumptions
from dispatch.graph.passes import Pass
from dispatch.targets import target_files
from dispatch.targets.base import BaseTarget
from dispatch.targets.judge import Judge
from dispatch.targets.probing import questions, workarounds
from dispatch.targets.probing.graph_faults import GraphFault
from dispatch.targets.protocol import LEGAL, TypedNode, Verdict

# A node that is wrong only on extreme values is given this cost, so that any pattern is preferred.
AVOIDED = 1000.0
NOT_FINITE = "NaN or infinity"


class RecordedTarget(BaseTarget):
    """Answers from a table of verdicts. A node that is not in it is unknown."""

    def __init__(
        self,
        name: str,
        max_opset: int | None,
        max_ir_version: int | None,
        verdicts: dict[str, Verdict],
    ) -> None:
        self.name, self.max_opset, self.max_ir_version = name, max_opset, max_ir_version
        self.verdicts = verdicts

    @classmethod
    def load(cls, path: files.PathLike) -> "RecordedTarget":
        """Read a file that `save` wrote. Raises a ValueError for any other."""
        with target_files.opened(path, target_files.VERDICTS) as document:
            return cls(
                field(document, "name", str),
                field(document, "max_opset", int | None),
                field(document, "max_ir_version", int | None),
                dict(map(from_record, field(document, "verdicts", list))),
            )

    def to_json(self) -> str:
        """Render as versioned JSON."""
        document = {
            "format": target_files.FORMAT,
            "version": target_files.VERDICTS,
            "name": self.name,
            "max_opset": self.max_opset,
            "max_ir_version": self.max_ir_version,
            "verdicts": [to_record(*item) for item in sorted(self.verdicts.items())],
        }
        return json.dumps(document, indent=1)

    def has_fault(self, fault: GraphFault) -> bool:
        """Say whether a fault that no single node shows was found."""
        return self.verdicts.get(fault.value, LEGAL).legal is False

    def passes(self, judge: Judge) -> list[Pass]:
        """Return the workarounds for the faults that were found."""
        return workarounds.passes(self.name, self.has_fault)

    def judge(self, node: TypedNode) -> Verdict:
        """Say what was found for this node."""
        if not node.domain and self.max_opset is not None and node.opset > self.max_opset:
            return Verdict(False, f"{self.name} loads no opset above {self.max_opset}")
        if node.op_type == "Constant" and not node.domain:
            return LEGAL
        found = []
        for question in questions.questions(node):
            verdict = self._answer(question, node)
            if verdict.legal is False:
                return verdict
            is_excluded = NOT_FINITE in verdict.reason and verdict.legal and assumptions.is_finite()
            found.append(LEGAL if is_excluded else verdict)
        # Report an unknown verdict first, and then one with a remark.
        return max(found, key=lambda verdict: (verdict.legal is None, bool(verdict.reason)))

    def _answer(self, question: TypedNode, node: TypedNode) -> Verdict:
        unknown = Verdict(None, f"{node} was not probed on {self.name} in this form")
        return self.verdicts.get(questions.key(question), unknown)


def to_record(key: str, verdict: Verdict) -> dict[str, Any]:
    """Spell one entry of the table for JSON."""
    return {"node": key, **dataclasses.asdict(verdict)}


def from_record(record: Any) -> tuple[str, Verdict]:
    """Read one entry of the table, or raise a ValueError."""
    key, reason = field(record, "node", str), field(record, "reason", str)
    if "legal" not in record:
        raise ValueError('"legal" is missing')
    legal, wrong = field(record, "legal", bool | None), field(record, "wrong", bool)
    verdict = Verdict(legal, reason, wrong, field(record, "cost", int | float | None))
    return key, LEGAL if verdict == LEGAL else verdict
