"""The limits that JavaScript puts on any model in a browser."""

import onnx_ir as ir

from dispatch.diagnostics import rules
from dispatch.diagnostics.record import Diagnostic, Location
from dispatch.diagnostics.rules import Level
from dispatch.graph.typed_nodes import short
from dispatch.graph.values import tensor_type
from dispatch.matching.locations import LazyLocation

_TYPES = ir.DataType
# These have a typed array, or are packed into one.
_IN_JAVASCRIPT = {
    *(_TYPES.BOOL, _TYPES.STRING, _TYPES.FLOAT16, _TYPES.FLOAT, _TYPES.DOUBLE),
    *(dtype for dtype in ir.DataType if dtype.is_integer() and dtype.bitwidth >= 4),
}
# The WebGPU build leaves out the CPU's kernels for these, to be a smaller download.
_LEFT_OUT = (_TYPES.DOUBLE, _TYPES.INT16, _TYPES.UINT16)


def review_webgpu_build(model: ir.Model) -> list[Diagnostic]:
    """Report the first node of each dtype that the script `onnxruntime-web/webgpu` lacks."""
    found: dict[ir.DataType, Diagnostic] = {}
    for node in model.graph.all_nodes():
        for dtype in (x.dtype for x in node.inputs if x and x.dtype in _LEFT_OUT):
            if dtype is not None and dtype not in found and node.op_type != "Cast":
                name, origin = short(tensor_type(dtype)), node.meta.get("node")
                found[dtype] = Diagnostic(
                    rules.NOT_FOR_BROWSERS,
                    f"onnxruntime-web/webgpu has no {name} kernels, and {node.op_type} needs one",
                    location=LazyLocation.of(origin).location() if origin else Location(node.name),
                    help='native WebGPU runs it; for a browser, avoid that call or use "wasm"',
                )
    return list(found.values())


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
