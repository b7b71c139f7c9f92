"""Works around what ONNX Runtime's fused kernels get wrong on some values only."""

import numpy as np
import onnx_ir as ir

from dispatch.graph.editing import Editor
from dispatch.graph.reading import made_by, optional, sizes_of

# A key in a value's `meta`. The mask no longer holds its dtype's lowest number.
_RAISED = "dispatch.raised_mask"
_MASK_TYPES = (ir.DataType.FLOAT, ir.DataType.FLOAT16)


def work_around(editor: Editor) -> None:
    """Change the model in place."""
    nodes = [node for node in editor.model.graph.all_nodes() if node.op_type == "Attention"]
    raised: dict[tuple[ir.Graph | None, ir.Value], ir.Value] = {}
    for node in nodes:
        if node.domain:
            continue
        if (mask := optional(node, 3)) and mask.dtype in _MASK_TYPES and _RAISED not in mask.meta:
            if (node.graph, mask) not in raised:
                raised[node.graph, mask] = _raise_lowest(editor, node, mask)
            node.replace_input_with(3, raised[node.graph, mask])


def part_sums(editor: Editor) -> None:
    """The runtime merges an Add into the LayerNormalization after it, but leaves a Sum alone.

    On the CPU the merged kernel takes three times as long.
    """
    for node in list(editor.model.graph.all_nodes()):
        is_normalisation = node.op_type == "LayerNormalization" and not node.domain
        total = made_by(node.inputs[0], "Add") if is_normalisation else None
        if total is not None and all(len(sizes_of(term) or ()) == 3 for term in total.inputs):
            editor.substitute(total, "Sum", total.inputs)


def _raise_lowest(editor: Editor, node: ir.Node, mask: ir.Value) -> ir.Value:
    """Attention takes the lowest finite number for minus infinity. The next one up is safe.

    Models mask with that number so that a fully masked query attends to all keys alike.
    """
    assert mask.dtype is not None
    lowest = np.array(np.finfo(mask.dtype.numpy()).min)
    above = editor.constant(np.nextafter(lowest, np.zeros_like(lowest)))
    flags = ir.Value(type=ir.TensorType(ir.DataType.BOOL), shape=mask.shape)
    is_lowest = editor.draft(node, "Equal", [mask, editor.constant(lowest)], {}, [flags])
    choice = editor.draft(node, "Where", [is_lowest.outputs[0], above, mask], {}, [mask])
    if not editor.insert(node, is_lowest, choice):
        return mask
    choice.outputs[0].meta[_RAISED] = True
    return choice.outputs[0]
