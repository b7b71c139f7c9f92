"""Gives each branch and loop body its own copy of the constants that it reads.

The runtime stores a constant where its own graph needs it. If that is the device, a body that reads
it on the CPU, as an axis or a bound, takes the device's address for its numbers.
"""

import onnx_ir as ir

from dispatch.graph import reading
from dispatch.graph.editing import Editor
from dispatch.targets.onnxruntime.devices import placement
from dispatch.targets.onnxruntime.devices.placement import Device


def copy(editor: Editor, device: Device) -> None:
    """Change the model in place. A large weight is copied only if the CPU reads it."""
    for placed in placement.of_model(editor.model, device)[1:]:
        body, own = placed.graph, dict[ir.Value, ir.Value]()
        for node in list(body):
            for position, value in enumerate(node.inputs):
                tensor = reading.stored(value)
                if value is None or tensor is None or value.graph is body:
                    continue
                if value not in own:
                    if tensor.size > reading.MAX_SIZE and not placed.readers(value, False):
                        continue
                    constant = editor.draft(node, "Constant", [], {"value": tensor}, [value])
                    editor.insert(node, constant, must=True)
                    own[value] = constant.outputs[0]
                node.replace_input_with(position, own[value])
