"""Patterns for quantisation, which opset 13 gave a scale for each channel."""

from typing import Any

import numpy as np
import onnx_ir as ir

from dispatch.graph.values import op
from dispatch.legalising.pattern import pattern
from dispatch.legalising.patterns.vocabulary import FLOAT, rank_of


def _along(vector: Any, x: Any, axis: int) -> Any:
    vector = op.Cast(vector, to=FLOAT)
    if rank_of(vector) == 0 or vector.shape[0] == 1:
        return op.Reshape(vector, np.zeros(0, np.int64))
    return op.Reshape(vector, [-1] + [1] * (rank_of(x) - 1 - axis % rank_of(x)))


def _require_plain_types(quantised: ir.DataType, scale: Any) -> None:
    if not quantised.is_integer() or quantised.bitwidth < 8 or scale.dtype is not FLOAT:
        raise NotImplementedError("it takes whole bytes and a float32 scale")


@pattern("QuantizeLinear")
def quantisation_by_rounding(x: Any, scale: Any, zero_point: Any = None, *, axis: int = 1) -> Any:
    """The operator is defined as these steps."""
    dtype = ir.DataType.UINT8 if zero_point is None else zero_point.dtype
    _require_plain_types(dtype, scale)
    steps = op.Round(op.Cast(x, to=FLOAT) / _along(scale, x, axis))
    if zero_point is not None:
        steps = steps + _along(zero_point, x, axis)
    return op.Cast(op.Clip(steps, dtype.min, dtype.max), to=dtype)


@pattern("DequantizeLinear")
def dequantisation_by_product(x: Any, scale: Any, zero_point: Any = None, *, axis: int = 1) -> Any:
    """The operator is defined as these steps."""
    _require_plain_types(x.dtype, scale)
    steps = op.Cast(x, to=FLOAT)
    if zero_point is not None:
        steps = steps - _along(zero_point, x, axis)
    return steps * _along(scale, x, axis)
