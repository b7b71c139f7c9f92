"""The passes that work around ONNX Runtime's faults, in order. Repeating them changes nothing."""

from collections.abc import Callable, Iterable

import onnx_ir as ir

from dispatch.graph import pruning, reading, sizes
from dispatch.graph.editing import Editor
from dispatch.graph.passes import Pass
from dispatch.targets.judge import Judge
from dispatch.targets.onnxruntime import (
    accuracy_quirks,
    half_rounding,
    kernel_faults,
    load_time,
    long_sums,
    older_releases,
)
from dispatch.targets.onnxruntime.sessions import CPU
from dispatch.targets.quirks import Quirks

# A key in a node's `meta`: the workarounds that are already around it.
_APPLIED = "dispatch.workarounds"
_INACCURACIES = {
    "tails of activations": accuracy_quirks.keep_tails,
    "casts to float8": accuracy_quirks.overflow_float8,
    "long sums": long_sums.widen,
}


def passes(judge: Judge, provider: str | None, quirks: Quirks) -> list[Pass]:
    """Return the workarounds for a provider, or for any provider if it is None."""

    def workaround(fault: str, change: Callable[[Editor], None]) -> Pass:
        return as_pass(f"the workaround for ONNX Runtime's {fault}", change, judge)

    def keep_roundings(editor: Editor) -> None:
        if provider in (CPU, None):
            half_rounding.keep(editor, in_layers=provider == CPU)

    centres = quirks.release >= older_releases.ACCURATE_LAYER_NORM
    return [
        workaround("fused kernels", kernel_faults.work_around),
        *[workaround("slow fused normalisation", kernel_faults.part_sums)] * (provider == CPU),
        workaround("dropped float16 roundings", keep_roundings),
        *(workaround(*pair) for pair in _INACCURACIES.items() if provider in (CPU, None)),
        workaround("faults on some inputs", lambda editor: wrap_nodes(editor, judge, quirks)),
        workaround("rewrites on loading", lambda editor: load_time.work_around(editor, centres)),
    ]


def fill_types(editor: Editor) -> None:
    """Infer the types that the model does not state."""
    for node in reading.all_nodes(editor.model.graph):
        if not node.domain and any(value.type is None for value in node.outputs):
            sizes.infer(editor, node)


def wrap_nodes(
    editor: Editor, judge: Judge, quirks: Quirks, nodes: Iterable[ir.Node] | None = None
) -> None:
    """Apply the workaround of each quirk of each node, and of the nodes that those add."""
    waiting = list(reading.all_nodes(editor.model.graph) if nodes is None else nodes)
    while waiting:
        node = waiting.pop()
        applied = node.meta.get(_APPLIED, ())
        for quirk in quirks.of(judge.describe(node)) if node in quirks else ():
            if quirk.workaround is None or quirk.workaround in applied:
                continue
            node.meta[_APPLIED] = applied = (*applied, quirk.workaround)
            steps = accuracy_quirks.Steps(editor, node)
            if (results := quirk.workaround(steps)) is not None:
                # The audit rewrites or reports any of these nodes that the target lacks.
                editor.insert(node, *steps.drafts, must=True)
                editor.replace(node, *results, must=True)
                waiting += steps.drafts
                break


def as_pass(name: str, change: Callable[[Editor], None], judge: Judge) -> Pass:
    """Return a change as a pass that first infers missing types, and prunes afterwards."""

    def apply(model: ir.Model) -> None:
        editor = Editor(model, judge.is_legal)
        fill_types(editor)
        change(editor)
        pruning.prune(model)

    return Pass(name, apply)
