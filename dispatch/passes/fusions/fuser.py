"""Offers each node that can be the heart of a layer to the fusions that start from it."""

from collections.abc import Callable

import onnx_ir as ir

from dispatch.graph import reading
from dispatch.passes.fusions import (
    activations,
    attention,
    normalisation,
    quantised_products,
    rotation,
)
from dispatch.passes.fusions.replacement import Site
from dispatch.targets.judge import Judge

# Before this, Softmax and Squeeze differ, and a computed shape cannot hold a size of 0.
_OLDEST_OPSET = 14
# Each starts from one operator of its layer, so that the rest of a graph is only skimmed.
_FUSIONS: dict[str, Callable[[Site, ir.Node], bool]] = {
    "Sqrt": normalisation.fuse_spelled_out,
    "RMSNormalization": normalisation.fuse_skip,
    "Erf": activations.fuse_gelu,
    "Tanh": activations.fuse_gelu,
    "Neg": rotation.fuse,
    "Sub": quantised_products.fuse,
    "Softmax": attention.fuse_spelled_out,
    "Attention": attention.absorb_layout,
}


def fuse(model: ir.Model, judge: Judge, contrib: bool) -> bool:
    """Fuse the layers of an optimised model's main graph, and return whether there were any.

    A fusion leaves transposes that undo each other, and repeats what all layers share. Run the
    optimiser again to remove those.
    """
    if judge.opset < _OLDEST_OPSET:
        return False
    site, is_changed = Site(model, judge, contrib), False
    for node in [node for node in model.graph if node.op_type in _FUSIONS]:
        result = node.outputs[0]
        if node.graph is not None and result.dtype is ir.DataType.FLOAT:
            if reading.made_by(result, node.op_type):
                is_changed |= _FUSIONS[node.op_type](site, node)
    return is_changed
