"""The public registry, which can fill itself with the built-in overloads."""

from dispatch.diagnostics.rules import checked
from dispatch.matching.registry import DEFAULT_OPSET, BaseRegistry


class Registry(BaseRegistry):
    """Maps operator names to onnxscript functions. `Registry(opset)` is empty."""

    @classmethod
    @checked
    def from_torchlib(cls, opset: int = DEFAULT_OPSET, *, supplements: bool = True) -> "Registry":
        """Return a new registry with onnxscript's functions, torch's and this package's.

        Args:
            opset: The ONNX opset to select overloads for.
            supplements: Whether to include this package's own, which mend and extend torchlib.
        """
        # Imported here, so that an empty registry does not wait for torchlib.
        from dispatch.builtin import torchlib

        registry = cls(opset)
        builtin = torchlib.supplemented() if supplements else torchlib.plain()
        registry.snapshot = registry.snapshot._replace(builtin=builtin)
        return registry
