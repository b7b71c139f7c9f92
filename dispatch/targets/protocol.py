"""What a target is asked, and what it answers."""

import dataclasses
from typing import Literal, Protocol, runtime_checkable

from dispatch.graph.typed_nodes import TensorAttribute, TypedNode, short

__all__ = ["LEGAL", "Target", "TensorAttribute", "TypedNode", "Verdict", "short"]


@dataclasses.dataclass(frozen=True, slots=True)
class Verdict:
    """A target's answer about one node.

    Attributes:
        legal: Whether the node can be used. None where the target cannot tell.
        reason: Why not. On a legal verdict, how the node's answer can differ from the standard's.
        wrong: Whether the node loads but computes a wrong value, which also makes it not legal.
        cost: How many times as long it takes as an Add on its largest tensor. Without one, 1.
    """

    legal: bool | None
    reason: str = ""
    wrong: bool = False
    cost: float | None = None

    def __post_init__(self) -> None:
        if self.legal is not None or self.wrong:
            object.__setattr__(self, "legal", bool(self.legal) and not self.wrong)
        if self.cost is not None and not self.cost >= 0:
            raise ValueError(f"a cost is a number from 0 up, not {self.cost}")

    @property
    def status(self) -> Literal["legal", "illegal", "wrong", "unknown"]:
        """The verdict in one word."""
        if self.legal is None:
            return "unknown"
        return "legal" if self.legal else "wrong" if self.wrong else "illegal"


LEGAL = Verdict(True)


@runtime_checkable
class Target(Protocol):
    """Judges nodes that the ONNX specification already allows. Answers must not vary.

    It may also have `max_opset`, `max_ir_version`, and a `run` like a `RuntimeTarget`'s. For passes
    of your own, or more, subclass `BaseTarget`.
    """

    def judge(self, node: TypedNode) -> Verdict:
        """Say whether the target runs this node, and if not, why."""
