"""Products of eight-bit integers."""

from typing import Any

import onnx_ir as ir

from dispatch.graph.values import op
from dispatch.legalising.pattern import pattern


@pattern("MatMulInteger")
def product_of_unsigned(a: Any, b: Any) -> Any:
    """A signed operand is an unsigned one whose zero point is 128."""
    if ir.DataType.INT8 not in (a.dtype, b.dtype):
        raise NotImplementedError("both operands are unsigned")
    (a, a_zero), (b, b_zero) = _unsigned(a), _unsigned(b)
    return op.MatMulInteger(a, b, a_zero, b_zero)


def _unsigned(x: Any) -> tuple[Any, Any]:
    if x.dtype is ir.DataType.UINT8:
        return x, op.Cast(0, to=ir.DataType.UINT8)
    shifted = op.Add(op.Cast(x, to=ir.DataType.INT32), 128)
    return op.Cast(shifted, to=ir.DataType.UINT8), op.Cast(128, to=ir.DataType.UINT8)
