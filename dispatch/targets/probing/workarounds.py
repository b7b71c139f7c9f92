"""Hides values that a runtime would wrongly fold when it loads a model, as OpenVINO does.

The barrier is an Elu, which changes no number from 0 up, and which OpenVINO does not fold.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from dispatch.graph.passes import Pass
from dispatch.targets.probing.graph_faults import GraphFault

_SIGNS = ("negative", "positive")


def passes(name: str, has_fault: Callable[[GraphFault], bool]) -> list[Pass]:
    """Return the workarounds. The target is asked only about faults that the model can meet."""
    return [Pass(f"the workarounds for {name}", lambda model: _work_around(model, has_fault))]


def _work_around(model: ir.Model, has_fault: Callable[[GraphFault], bool]) -> None:
    for node in list(model.graph.all_nodes()):
        if node.domain:
            continue
        if node.op_type in ("RandomUniform", "RandomUniformLike"):
            if node.attributes.get_float("low", 0.0) >= 0 and has_fault(GraphFault.FOLDS_DRAWS):
                _hide_draw(node)
        elif node.op_type == "Loop" and has_fault(GraphFault.FIXES_LOOP_SHAPES):
            _hide_state(node)
        elif node.op_type in ("IsNaN", "IsInf") and has_fault(GraphFault.SPOILS_TESTED_VALUES):
            _test_by_comparing(node)


def _test_by_comparing(test: ir.Node) -> None:
    """Only a NaN differs from itself, and only an infinity equals one."""
    (x,), (result,) = test.inputs, test.outputs
    assert x is not None and x.dtype is not None

    def emit(op_type: str, *inputs: ir.Value, like: ir.Value = result) -> ir.Value:
        test.prepend(node := ir.node(op_type, inputs))
        node.outputs[0].type, node.outputs[0].shape = like.type, like.shape
        return node.outputs[0]

    if test.op_type == "IsNaN":
        test.op_type = "Not"
        test.replace_input_with(0, emit("Equal", x, x))
        return
    negative, positive = (test.attributes.get_int(f"detect_{sign}", 1) for sign in _SIGNS)
    if negative or positive:
        infinity = np.array(math.inf if positive else -math.inf, x.dtype.numpy())
        test.prepend(constant := ir.node("Constant", [], {"value": ir.tensor(infinity)}))
        test.op_type = "Equal"
        test.attributes.clear()
        test.resize_inputs(2)
        test.replace_input_with(0, emit("Abs", x, like=x) if negative and positive else x)
        test.replace_input_with(1, constant.outputs[0])


def _hide_draw(node: ir.Node) -> None:
    (drawn,) = node.outputs
    if not drawn.is_graph_output() and all(user.op_type == "Elu" for user in drawn.consumers()):
        return
    barrier = ir.node("Elu", [None])
    node.append(barrier)
    (result,) = barrier.outputs
    result.type, result.shape = drawn.type, drawn.shape
    result.name, drawn.name = drawn.name, None
    drawn.replace_all_uses_with(result, replace_graph_outputs=True)
    barrier.replace_input_with(0, drawn)


def _hide_state(loop: ir.Node) -> None:
    """Reshape each tensor that the loop carries to its own shape plus a hidden 0."""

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
