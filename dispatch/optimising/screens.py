"""Hides from a runtime what it would wrongly settle when it loads a model, as OpenVINO does.

The screen is an Elu, which changes no number from 0 up, and which OpenVINO does not fold.
"""

from collections.abc import Callable
from typing import Any

import onnx_ir as ir

from dispatch.targets.probing.graph_faults import GraphFault


def step_round(model: ir.Model, has_fault: Callable[[GraphFault], bool]) -> None:
    """Change the model in place. The target is asked only about faults that the model can meet."""
    for node in list(model.graph.all_nodes()):
        if node.domain:
            continue
        if node.op_type in ("RandomUniform", "RandomUniformLike"):
            if node.attributes.get_float("low", 0.0) >= 0 and has_fault(GraphFault.FOLDS_DRAWS):
                _screen_draw(node)
        elif node.op_type == "Loop" and has_fault(GraphFault.FIXES_LOOP_SHAPES):
            _screen_state(node)
        elif node.op_type == "IsNaN" and has_fault(GraphFault.SPOILS_TESTED_VALUES):
            _compare_with_itself(node)


def _compare_with_itself(test: ir.Node) -> None:
    """Only a NaN differs from itself."""
    test.prepend(equal := ir.node("Equal", [test.inputs[0]] * 2))
    equal.outputs[0].type, equal.outputs[0].shape = test.outputs[0].type, test.outputs[0].shape
    test.op_type = "Not"
    test.replace_input_with(0, equal.outputs[0])


def _screen_draw(node: ir.Node) -> None:
    (drawn,) = node.outputs
    if not drawn.is_graph_output() and all(user.op_type == "Elu" for user in drawn.consumers()):
        return
    screen = ir.node("Elu", [None])
    node.append(screen)
    (result,) = screen.outputs
    result.type, result.shape = drawn.type, drawn.shape
    result.name, drawn.name = drawn.name, None
    drawn.replace_all_uses_with(result, replace_graph_outputs=True)
    screen.replace_input_with(0, drawn)


def _screen_state(loop: ir.Node) -> None:
    """Reshape each tensor that the loop carries to its own shape plus a screened 0."""

    def emit(op_type: str, *inputs: ir.Value, **attributes: Any) -> ir.Value:
        loop.prepend(node := ir.node(op_type, inputs, attributes))
        return node.outputs[0]

    body = loop.attributes["body"].as_graph()
    for position, (start, following) in enumerate(
        zip(loop.inputs[2:], body.outputs[1:], strict=False), 2
    ):
        if start is None or not isinstance(start.type, ir.TensorType):
            continue
        if start.shape is not None and (not start.shape.rank() or start.shape == following.shape):
            continue
        # The cast makes this 0. Of a constant, it would be computed before any shape is known.
        zero = emit("Elu", emit("RandomUniform", shape=[1], high=0.5))
        shape = emit("Add", emit("Shape", start), emit("Cast", zero, to=ir.DataType.INT64))
        loop.replace_input_with(position, emit("Reshape", start, shape))
