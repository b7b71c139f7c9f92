"""The operators that a model's Python branches and loops become, and their ONNX nodes.

Unlike `torch.cond` and `torch.while_loop`, these let sizes differ between arms and iterations.
Their graphs are functional and return tensors only.
"""

import contextvars
import itertools
from collections.abc import Sequence
from typing import Any

import onnx_ir as ir
import torch

from dispatch._torch import internals
from dispatch._torch.interception import higher_order
from dispatch.overloads.registering import register

# While a program runs in torch, this set takes the graph of each arm and loop body that is run.
REACHED = contextvars.ContextVar[set[Any] | None]("reached", default=None)
_NAMES = itertools.count()


def _run(graph: Any, *args: Any) -> Any:
    if (reached := REACHED.get()) is not None:
        reached.add(graph)
    return graph(*args)


@higher_order
def branch(condition: Any, then: Any, otherwise: Any, operands: Sequence[Any]) -> Any:
    """Return the results of one of two graphs."""
    return _run(then if condition else otherwise, *operands)


@higher_order
def loop(count: Any, body: Any, carried: Sequence[Any], operands: Sequence[Any]) -> Any:
    """Run a graph until it says to stop, and at most `count` times unless that is None.

    The graph takes the number of the iteration, the carried tensors and the operands. It returns
    whether to go on, the carried tensors, and any further tensors, which are stacked over the
    iterations. After no iteration, such a stack is empty and has no defined shape.
    """
    size, rows = len(carried), []
    for number in itertools.count() if count is None else range(count):
        goes_on, *results = _run(body, torch.tensor(number), *carried, *operands)
        carried = results[:size]
        rows.append(results[size:])
        if not goes_on:
            break
    empty = [
        torch.empty(0, dtype=node.meta["val"].dtype)
        for node in body.graph.output_node().args[0][size + 1 :]
    ]
    return [*carried, *([torch.stack(column) for column in zip(*rows, strict=True)] or empty)]


@register(branch)
@register(branch, complex=True)
def branch_node(condition: Any, then: Any, otherwise: Any, operands: Sequence[Any]) -> Any:
    """Each arm calls its function, which is inlined later."""
    arms = {
        "then_branch": _graph(then, [], operands),
        "else_branch": _graph(otherwise, [], operands),
    }
    return _node("If", [_value(condition)], arms, len(then.outputs))


@register(loop)
@register(loop, complex=True)
def loop_node(count: Any, body: Any, carried: Sequence[Any], operands: Sequence[Any]) -> Any:
    """The body calls its function, which is inlined later."""
    graph = _graph(body, body.inputs[: len(carried) + 1], operands)
    truth = ir.TensorType(ir.DataType.BOOL)
    graph.inputs.insert(1, ir.Value(name=_name(), type=truth, shape=ir.Shape([])))
    inputs = [_value(count), _value(True), *carried]
    return _node("Loop", inputs, {"body": graph}, len(body.outputs) - 1)


def _value(item: Any) -> Any:
    """A size or a condition arrives as a plain number where capture could work it out."""
    if not isinstance(item, int):
        return item
    dtype = ir.DataType.BOOL if isinstance(item, bool) else ir.DataType.INT64
    return _node("Constant", [], {"value": ir.tensor(item, dtype)}, 1)[0]


def _graph(function: Any, parameters: Sequence[ir.Value], operands: Sequence[Any]) -> ir.Graph:
    inputs, outputs = (
        [ir.Value(name=_name(), type=value.type, shape=value.shape) for value in values]
        for values in (parameters, function.outputs)
    )
    call = ir.Node(
        function.domain, function.name, [*inputs, *map(_value, operands)], outputs=outputs
    )
    return ir.Graph(inputs, outputs, nodes=[call], name=function.name)


def _node(op_type: str, inputs: Sequence[Any], attributes: dict[str, Any], count: int) -> Any:
    converted = ir.convenience.convert_attributes(attributes)
    node = ir.Node("", op_type, inputs, converted, num_outputs=count)
    internals.tracer.nodes.append(node)
    return list(node.outputs)


def _name() -> str:
    return f"inner_flow_{next(_NAMES)}"
