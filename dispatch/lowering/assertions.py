"""Turns a program's assertions on the data into guards."""

from typing import Any

import onnx_ir as ir
import torch
from torch.fx import Node

from dispatch._torch import assertions
from dispatch.graph.reading import KEEP
from dispatch.graph.values import op
from dispatch.legalising.legaliser import Legaliser
from dispatch.options import Options
from dispatch.sizes import guarding


def translate(node: Node, claim: Any, legaliser: Legaliser, nodes: list[ir.Node]) -> ir.Value:
    """Append the guard for an assertion. Nothing reads its result until `connect`."""
    legaliser.start(nodes)
    with legaliser.recording():
        if claim is None:
            claim = legaliser.constant(False, ir.DataType.BOOL)
        holds = legaliser.cast(claim, ir.DataType.BOOL)
        # torch renames the node that gives the result, and the guard must keep its name.
        result = legaliser.copy(guarding.check(holds, assertions.message(node), legaliser))
    for made in legaliser.prune(0, [result]):
        if made.op_type != "Constant":
            made.meta[KEEP] = True
    return result


def is_read_for_a_guard(node: Node) -> bool:
    """Say whether a node reads a size that an assertion compares directly."""
    return node.target is torch.ops.aten.sym_size.int and any(
        assertions.is_assertion(second) for first in node.users for second in first.users
    )


def measure(node: Node, tensor: ir.Value, legaliser: Legaliser, nodes: list[ir.Node]) -> ir.Value:
    """Append a reading of a size that no pass can answer from the declared shapes.

    Capture has used the assertion to settle those shapes, so by them it always holds.
    """
    twin = guarding.without_sizes(tensor)
    legaliser.start(nodes)
    with legaliser.recording():
        size: ir.Value = op.Gather(op.Shape(twin), node.args[1])
    for made in legaliser.prune(0, [size]):
        if made.op_type != "Constant":
            made.meta[KEEP] = True
    twin.replace_all_uses_with(tensor)
    return size


def connect(model: ir.Model, options: Options) -> None:
    """Make an output of each graph wait for the guards in that graph."""
    for graph in (model.graph, *(function.graph for function in model.functions.values())):
        checks = []
        for node in graph:
            origin = node.meta.get("node")
            if origin is None or KEEP not in node.meta:
                continue
            if assertions.is_assertion(origin) and not node.outputs[0].uses():
                checks.append(node.outputs[0])
            elif node.op_type == "Shape":
                _forget_fixed_size(node.inputs[0], origin.args[1])
        if checks and graph.outputs:
            guarding.delay(graph, list(graph.outputs), checks, options.legaliser())


def _forget_fixed_size(tensor: Any, axis: int) -> None:
    """A runtime folds the Shape of a tensor whose sizes the file declares as numbers."""
    if tensor.shape is not None and tensor.producer() and isinstance(tensor.shape[axis], int):
        sizes = list(tensor.shape)
        sizes[axis] = None
        tensor.shape = ir.Shape(sizes)
