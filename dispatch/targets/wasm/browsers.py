"""The limits that JavaScript puts on any model in a browser."""

import onnx_ir as ir

from dispatch.diagnostics import rules
from dispatch.diagnostics.record import Diagnostic, Location
from dispatch.diagnostics.rules import Level

_TYPES = ir.DataType
# These have a typed array, or are packed into one.
_IN_JAVASCRIPT = {
    *(_TYPES.BOOL, _TYPES.STRING, _TYPES.FLOAT16, _TYPES.FLOAT, _TYPES.DOUBLE),
    *(_TYPES[f"{sign}INT{bits}"] for sign in ("", "U") for bits in (4, 8, 16, 32, 64)),
}


def review(model: ir.Model, is_browser_only: bool) -> list[Diagnostic]:
    """Report an input or output that a page cannot pass. Native code can."""
    given = [value for value in model.graph.inputs if not value.is_initializer()]
    return [
        Diagnostic(
            rules.NOT_FOR_BROWSERS,
            f"onnxruntime-web has no tensors of {value.dtype.name.lower()}",
            location=Location(value.name),
            help="take and return float32 or float16, and convert inside the model",
            level=Level.ERROR if is_browser_only else Level.WARNING,
        )
        for value in (*given, *model.graph.outputs)
        if value.dtype is not None and value.dtype not in _IN_JAVASCRIPT
    ]
