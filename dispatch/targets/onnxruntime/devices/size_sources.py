"""Reads each size from one tensor on the device.

The runtime keeps arithmetic on the CPU only where it follows from a Shape on the device. A device
has no Shape for token ids, so what follows from theirs would cross over at each comparison. And the
Shape of a mask on the device would copy the whole mask back.
"""

import onnx_ir as ir

from dispatch.graph import reading
from dispatch.graph.editing import Editor
from dispatch.graph.reading import attribute
from dispatch.targets.onnxruntime.accuracy_quirks import Steps, typed
from dispatch.targets.onnxruntime.devices.placement import READING_SIZES, Device, Placement

_WITH_A_SHAPE_KERNEL = (ir.DataType.FLOAT, ir.DataType.FLOAT16)
# A key in a node's `meta`. It is a source of sizes already.
_SOURCE = "dispatch.size_source"


def gather(editor: Editor, device: Device) -> None:
    """Change the main graph in place."""
    graph = editor.model.graph
    placed, sources = Placement(graph, device), _sources(graph, device)
    shapes: dict[ir.Value, ir.Value] = {}
    for node in list(graph):
        if node.graph is None or reading.made_by(node.outputs[0], "Shape") is None:
            continue
        if node in placed.folded or _SOURCE in node.meta:
            continue
        start, end = attribute(node, "start"), attribute(node, "end")
        wanted = (reading.sizes_of(node.inputs[0]) or ())[start:end]
        source = next((x for sizes, x in sources.items() if {*wanted} <= {*sizes}), None)
        if source is None or not wanted or None in wanted:
            continue
        steps, sizes = Steps(editor, node), reading.sizes_of(source) or ()
        if source not in shapes:
            like = typed(ir.DataType.INT64, ir.Shape([len(sizes)]))
            shapes[source] = steps("Shape", source, like=like)
            steps.drafts[-1].meta[_SOURCE] = True
        axes = editor.integers([sizes.index(size) for size in wanted])
        result = steps("Gather", shapes[source], axes, like=node.outputs[0])
        editor.insert(node, *steps.drafts, must=True)
        editor.replace(node, result, must=True)
    if shapes:
        graph.sort()


def _sources(graph: ir.Graph, device: Device) -> dict[reading.Sizes, ir.Value]:
    """Return, by shape, the first float tensors that depend on no size that is read."""
    free, found = {*graph.inputs, *graph.initializers.values()}, list(graph.inputs)
    for node in graph:
        is_free = node.op_type not in READING_SIZES and not reading.bodies(node)
        if is_free and all(value is None or value in free for value in node.inputs):
            free.update(node.outputs)
            found += node.outputs if device.runs(node) else ()
    sources: dict[reading.Sizes, ir.Value] = {}
    named: set[reading.Size] = set()
    for value in found:
        sizes = reading.sizes_of(value) or ()
        names = {size for size in sizes if isinstance(size, str)}
        # A Shape in the middle of a layer would keep the runtime from fusing it.
        is_new = not names <= named and (value.uses() or value.producer())
        if value.dtype in _WITH_A_SHAPE_KERNEL and is_new:
            sources[sizes] = value
            named |= names
    return sources
