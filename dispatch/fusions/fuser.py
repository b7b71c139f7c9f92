"""Tries the fusions on each node that they can start from."""

from collections.abc import Collection, Sequence

import onnx_ir as ir

from dispatch.fusions import activations, attention, normalisation, rotation
from dispatch.fusions.replacement import Costs, Fusion, Site
from dispatch.graph import reading

# Before this, Softmax and Squeeze differ, and a computed shape cannot hold a size of 0.
_OLDEST_OPSET = 14
_STANDARD: list[Fusion] = [
    ("Sqrt", normalisation.fuse_spelled_out),
    ("Erf", activations.fuse_gelu),
    ("Tanh", activations.fuse_gelu),
    ("Neg", rotation.fuse),
    ("Softmax", attention.fuse_spelled_out),
    ("Attention", attention.absorb_layout),
]


def fuse(
    model: ir.Model,
    judge: Costs,
    own: Sequence[Fusion] = (),
    dtypes: Collection[ir.DataType] = (ir.DataType.FLOAT,),
) -> bool:
    """Fuse the layers of an optimised model's main graph, and return whether there were any.

    The target's `own` fusions are tried before the standard ones.
    A fusion leaves transposes that undo each other, and repeats what all layers share. Run the
    optimiser again to remove those.
    """
    if judge.opset < _OLDEST_OPSET:
        return False
    site, is_changed = Site(model, judge, dtypes), False
    fusions = [("Softmax", attention.drop_idle_mask), *own, *_STANDARD]
    for node in list(model.graph):
        for op_type, fusion in fusions:
            # An earlier fusion may have removed the node.
            if node.op_type == op_type and node.graph is not None:
                result = node.outputs[0]
                if result.dtype in dtypes and reading.made_by(result):
                    is_changed |= fusion(site, node)
    return is_changed
