"""What a target is asked, and what it answers."""

from typing import NamedTuple, Protocol, runtime_checkable


class TypedNode(NamedTuple):
    """An ONNX node reduced to what decides whether it can run.

    Attributes:
        opset: The version of the node's domain that the model imports.
        inputs: A type such as `tensor(float)` for each input, or None for an omitted one.
        outputs: The same for the outputs.
        attributes: Sorted (name, value) pairs; the value is None unless it is a number or text.
    """

    domain: str
    op_type: str
    opset: int
    inputs: tuple[str | None, ...]
    outputs: tuple[str | None, ...]
    attributes: tuple[tuple[str, int | float | str | None], ...] = ()

    def __str__(self) -> str:
        domain = f"{self.domain}::" if self.domain else ""
        return f"{domain}{self.op_type}({', '.join(short(kind) for kind in self.inputs if kind)})"


class Verdict(NamedTuple):
    """A target's answer. `legal` is None where it cannot tell."""

    legal: bool | None
    reason: str = ""


LEGAL = Verdict(True)


@runtime_checkable
class Target(Protocol):
    """Judges nodes that the ONNX specification already allows. Answers must not vary."""

    def judge(self, node: TypedNode) -> Verdict:
        """Say whether the target runs this node, and if not, why."""


def short(onnx_type: str) -> str:
    """Spell an ONNX type as torch names dtypes: `tensor(double)` is `float64`."""
    if onnx_type.startswith("seq("):
        return f"[{short(onnx_type[4:-1])}]"
    element = onnx_type.removeprefix("tensor(").removesuffix(")")
    return {"float": "float32", "double": "float64"}.get(element, element)
