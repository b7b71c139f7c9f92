"""Uniform draws for a runtime whose only random operator is Dropout."""

import random
from typing import Any

import onnx_ir as ir

from dispatch.graph.values import op
from dispatch.legalising.pattern import pattern

_BITS = 24
# A generator's first bits may be the same in every run, so a few more are drawn than are needed.
_SPARE_BITS = 4


@pattern("RandomUniformLike", since=22)
def uniform_from_dropout(
    x: Any, *, dtype: int | None = None, high: float = 1.0, low: float = 0.0
) -> Any:
    """ONNX Runtime has no other random kernel from opset 22 on. Each mask element is a fair bit."""
    if (dtype or x.dtype) != ir.DataType.FLOAT:
        raise NotImplementedError("it draws only float32")
    # Odd multiples of each power of two give every sum once, and let all bits stir the leading one.
    keys = random.Random(0)
    powers = [0] * _SPARE_BITS + list(range(_BITS))
    weights = [keys.randrange(1, 2**_BITS, 2) * 2**power % 2**_BITS / 2**_BITS for power in powers]
    shape = op.Concat(op.Reshape(op.Size(x), [1]), [len(weights)], axis=0)
    _, bits = op.Dropout(op.ConstantOfShape(shape), 0.5, True)
    total = op.MatMul(op.Cast(bits, to=ir.DataType.DOUBLE), weights)
    unit = op.Cast(total - op.Floor(total), to=ir.DataType.FLOAT)
    return op.Reshape(unit * (high - low) + low, op.Shape(x), allowzero=True)
