"""Finds the newest opset and IR version that a runtime loads, which runtimes do not publish."""

from collections.abc import Callable

import onnx
import onnx.parser


def find(loads: Callable[[bytes], bool], body: str, opset: int) -> tuple[int, int] | None:
    """Return both, or None if not even `opset` loads. `body` computes y from x, as ONNX text."""

    def accepts(opset: int, ir_version: int) -> bool:
        text = f"""<ir_version: {ir_version}, opset_import: ["": {opset}]>
            probe (float[2, 3] x) => (float[2, 3] y) {{ y = {body} }}"""
        return loads(onnx.parser.parse_model(text).SerializeToString())

    oldest = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", opset)])
    if not accepts(opset, oldest):
        return None
    ir_versions = range(onnx.IR_VERSION, oldest, -1)
    ir_version = next((item for item in ir_versions if accepts(opset, item)), oldest)
    opsets = range(onnx.defs.onnx_opset_version(), opset, -1)
    return next((item for item in opsets if accepts(item, ir_version)), opset), ir_version
