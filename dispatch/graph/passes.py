"""A pass over a model, in onnx_ir's interface, with a name that a diagnostic can use."""

from collections.abc import Callable

import onnx_ir as ir


class Pass(ir.passes.InPlacePass):
    """Applies a function that changes a model in place.

    Attributes:
        name: What a sentence calls the pass, such as "fusions".
        is_optional: Whether the model is right without it, so that its failure is only a warning.
    """

    def __init__(
        self, name: str, change: Callable[[ir.Model], object], is_optional: bool = False
    ) -> None:
        self.name, self.is_optional, self._change = name, is_optional, change

    def __repr__(self) -> str:
        return f"Pass({self.name!r})"

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        """Change the model."""
        self._change(model)
        return ir.passes.PassResult(model, modified=True)


def named(given: ir.passes.PassBase) -> Pass:
    """Name any other pass after its class."""
    if isinstance(given, Pass):
        return given
    if not isinstance(given, ir.passes.PassBase) or not given.in_place:
        raise TypeError(f"a pass must be an onnx_ir.passes.InPlacePass, not {given!r:.60}")
    return Pass(type(given).__name__, given)
