"""Nodes that exercise the patterns: one module for each family.

Each module has `CASES`, which maps the name of a pattern's function to a list of `Case`. Every
operator that a pattern is for needs one.
"""

import numpy as np


class Case:
    """One ONNX node. An array among its inputs is fed at run time, and anything else is constant.

    Args:
        opset: The model's opset.
        written: The opset whose form the node has.
        outputs: How many results the node has.
        truth: A function of the inputs that gives the results. By default ONNX Runtime runs the
            node, or ONNX's reference if that cannot. "reference" asks the latter at once.
        signed_zeros: Whether the sign of a zero is compared.
        declines: Whether the pattern must decline the node.
    """

    def __init__(
        self,
        op_type,
        *inputs,
        opset=18,
        written=18,
        outputs=1,
        truth=None,
        signed_zeros=True,
        declines=False,
        **attributes,
    ):
        self.op_type, self.inputs, self.attributes = op_type, inputs, attributes
        self.opset, self.written, self.outputs = opset, written, outputs
        self.truth, self.signed_zeros, self.declines = truth, signed_zeros, declines


class Constant:
    """An input that is constant, and not of the dtype int64 or float32."""

    def __init__(self, numbers, dtype):
        self.array = np.array(numbers, dtype)


def normal(*shape, dtype=np.float32):
    """Return seeded numbers around 0."""
    return np.array(np.random.default_rng(shape or 0).normal(size=shape) * 3).astype(dtype)


def edges(dtype=np.float32):
    """Return a dtype's limits and special values, among ordinary ones."""
    if dtype is bool:
        return np.array([False, True])
    if np.issubdtype(dtype, np.integer):
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        numbers = [low, low + 1, -7, -2, -1, 0, 1, 2, 7, 100, high // 3, high - 1, high]
        return np.array([number for number in numbers if number >= low], dtype)
    sizes = [0, 1e-30, 1e-6, 0.49999997, 0.5, 1, 1.5, 2.5, 3, 30, 200, 8388609, 1e30, np.inf]
    return np.array([*sizes, *(-float(size) for size in sizes), np.nan], dtype)


def pairs(dtype=np.float32):
    """Return two operands that broadcast to each pair of edge values."""
    return edges(dtype)[:, None], edges(dtype)
