"""The legaliser's record of each node that the target did not simply take."""

import enum
from collections.abc import Iterable
from typing import NamedTuple

import onnx_ir as ir

from dispatch.graph.reading import all_nodes
from dispatch.legalising.pattern import Pattern
from dispatch.legalising.widening import Widening
from dispatch.targets.protocol import TypedNode, Verdict

# Records sit in the `meta` of the nodes that were made, so they go when those are pruned.
_KEY = "dispatch.objections"


class Grade(enum.IntEnum):
    """The gravest repair in a translation. A pattern that changes no dtype is no repair."""

    NATIVE = 0
    SAFE = 1
    LOSSY = 2


class Objection(NamedTuple):
    """A verdict other than a bare legal one, and what was done about it.

    Attributes:
        answer: The widening or pattern that replaced the node, if one did.
        crashes: What was raised by each of the user's patterns that crashed on the node.
    """

    node: TypedNode
    verdict: Verdict
    answer: Widening | Pattern | None = None
    crashes: tuple[str, ...] = ()

    @property
    def is_unanswered(self) -> bool:
        """Whether the node is still there, although the target will not take it."""
        return self.verdict.legal is False and self.answer is None

    @property
    def grade(self) -> Grade:
        """The kind of repair that the legaliser made for it."""
        if isinstance(self.answer, Widening):
            return Grade.LOSSY if self.answer.lossy else Grade.SAFE
        return Grade.NATIVE


def attach(objection: Objection, nodes: Iterable[ir.Node]) -> None:
    """Record an objection on the nodes that stand for its node, ahead of their own."""
    for node in nodes:
        # Constants are shared with other calls.
        if node.op_type != "Constant":
            node.meta[_KEY] = (objection, *node.meta.get(_KEY, ()))


def on(nodes: Iterable[ir.Node]) -> list[Objection]:
    """Return the objections that these nodes and their subgraphs answer or stand under."""
    found = {id(item): item for node in all_nodes(nodes) for item in node.meta.get(_KEY, ())}
    return list(found.values())


def grade_of(nodes: Iterable[ir.Node]) -> Grade:
    """Return the gravest repair among the nodes."""
    return max((objection.grade for objection in on(nodes)), default=Grade.NATIVE)
