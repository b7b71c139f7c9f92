"""The passes that work around ONNX Runtime's faults, in order. Repeating them changes nothing."""

from collections.abc import Callable

import onnx_ir as ir

from dispatch.graph import pruning, reading, sizes
from dispatch.graph.editing import Editor
from dispatch.graph.passes import Pass
from dispatch.targets.judge import Judge
from dispatch.targets.onnxruntime import half_rounding, kernel_faults, load_time
from dispatch.targets.onnxruntime.sessions import CPU


def passes(judge: Judge, provider: str | None) -> list[Pass]:
    """Return the workarounds for a provider, or for any provider if it is None."""

    def workaround(fault: str, change: Callable[[Editor], None]) -> Pass:
        def apply(model: ir.Model) -> None:
            change(editor := Editor(model, judge.is_legal))
            pruning.prune(editor.model)

        return Pass(f"the workaround for ONNX Runtime's {fault}", apply)

    def keep_roundings(editor: Editor) -> None:
        for node in reading.all_nodes(editor.model.graph):
            if not node.domain and any(value.type is None for value in node.outputs):
                sizes.infer(editor, node)
        if provider in (CPU, None):
            half_rounding.keep(editor, in_layers=provider == CPU)

    return [
        workaround("fused kernels", kernel_faults.work_around),
        workaround("dropped float16 roundings", keep_roundings),
        workaround("rewrites on loading", load_time.work_around),
    ]
