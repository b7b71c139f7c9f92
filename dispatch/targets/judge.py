"""The specification and a target together, at one opset."""

import dataclasses
import functools
import math
from collections.abc import Iterable, Sequence

import onnx_ir as ir

from dispatch.graph import opset_changes, typed_nodes
from dispatch.graph.reading import all_nodes
from dispatch.graph.schemas import SOURCE_OPSET
from dispatch.targets import specification
from dispatch.targets.base import BaseTarget
from dispatch.targets.protocol import TypedNode, Verdict

# These read or relabel a tensor's shape, and do not touch its elements.
_FREE = frozenset("Constant Identity Shape Size Reshape Squeeze Unsqueeze Flatten".split())
# What a size counts as in a cost, when it is known only at run time.
_TYPICAL_SIZE = 64


class Judge:
    """Asks the specification and then the target, and remembers the answers."""

    def __init__(self, target: BaseTarget, opset: int) -> None:
        self.target, self.opset = target, opset
        self.verdict = functools.cache(self._verdict)

    def _verdict(self, node: TypedNode) -> Verdict:
        allowed = specification.judge(node)
        if allowed.legal is False:
            return allowed
        verdict = self.target.judge(node)
        if not isinstance(verdict, Verdict):
            raise TypeError(f"a target's judge must return a Verdict, not {verdict!r:.60}")
        if verdict.legal is False and not verdict.reason:
            does = "gets a wrong value from" if verdict.wrong else "does not run"
            return dataclasses.replace(verdict, reason=f"the target {does} {node}")
        return verdict

    def describe(self, node: ir.Node) -> TypedNode:
        """Reduce a node of the model to what a target is asked about."""
        return typed_nodes.describe(node, (node.version or 1) if node.domain else self.opset)

    def is_legal(self, node: ir.Node, if_unknown: bool = True) -> bool:
        """Say whether the target takes a node."""
        legal = self.verdict(self.describe(node)).legal
        return if_unknown if legal is None else legal

    def cost(self, nodes: Iterable[ir.Node]) -> float:
        """Estimate the time that nodes take, in additions of two numbers."""
        return sum(self.cost_of(self.describe(node)) for node in all_nodes(nodes))

    def cost_of(self, node: TypedNode) -> float:
        """Estimate the time that one node takes, in additions of two numbers."""
        passes = self.verdict(node).cost
        if passes is None:
            passes = 0 if node.op_type in _FREE else 1
        return passes * max(map(_elements, (*node.shapes, *node.output_shapes)), default=1)

    def first_legal_opset(self, nodes: Sequence[TypedNode]) -> int | None:
        """Return the lowest higher opset at which all these nodes are legal as they are."""
        for opset in range(self.opset + 1, self.target.newest_opset + 1) if nodes else ():
            moved = [node if node.domain else node._replace(opset=opset) for node in nodes]
            if any(opset_changes.fault(node, SOURCE_OPSET) for node in moved):
                continue
            # Asking a target may start a probe, and what it lacks is seldom a matter of opset.
            if any(specification.judge(node).legal is False for node in moved):
                continue
            if all(self.verdict(node).legal for node in moved):
                return opset
            if self.target.is_slow_to_ask:
                break
        return None


def _elements(shape: typed_nodes.Shape) -> int:
    return math.prod(size if isinstance(size, int) else _TYPICAL_SIZE for size in shape or ())
