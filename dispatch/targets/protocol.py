"""What a target is asked, and what it answers."""

import dataclasses
from typing import ClassVar, Literal, Protocol, runtime_checkable

from dispatch.graph.typed_nodes import TensorAttribute, TypedNode, Unpackable, short

__all__ = ["LEGAL", "Target", "TensorAttribute", "TypedNode", "Verdict", "short"]


@dataclasses.dataclass(frozen=True, slots=True)
class Verdict(Unpackable):
    """A target's answer about one node.

    Attributes:
        legal: Whether the node can be used. None where the target cannot tell.
        reason: Why not. On a legal verdict, how the node's answer can differ from the standard's.
        wrong: Whether the node loads but computes a wrong value, which also makes it not legal.
        cost: How many times as long it takes as an Add on its largest tensor. Without one, 1.
    """

    _fields: ClassVar = ("legal", "reason")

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

    A target may also have these attributes: `max_opset` and `max_ir_version`, the newest that it
    loads; `run`, which verification calls as `RuntimeTarget` does; and `loads_as_onnxruntime`,
    False if the rewrites that ONNX Runtime makes at load need not be stepped round.
    """

    def judge(self, node: TypedNode) -> Verdict:
        """Say whether the target runs this node, and if not, why."""
