"""The exact remainder of floats. OpenVINO rounds the quotient, and so has 0.5 % 0.1 = 0."""

import math
from typing import Any

import onnx_ir as ir

from dispatch.graph.values import op
from dispatch.legalising.pattern import pattern
from dispatch.legalising.patterns.vocabulary import require_full_precision


@pattern("Mod")
def remainder_by_long_division(left: Any, right: Any, *, fmod: int) -> Any:
    """Take away the divisor times a power of two while it fits. No step of that rounds."""
    require_full_precision(left)
    if not fmod:
        raise NotImplementedError("the specification has only fmod=1 for floats")
    size, divisor = op.Abs(left), op.Abs(right)
    start = op.Where((size < math.inf) & (divisor > 0), size, math.nan)

    def body(_: Any, __: Any, rest: Any, multiple: Any) -> list[Any]:
        doubled, is_open = multiple + multiple, rest >= divisor
        grows, fits = doubled <= rest, multiple <= rest
        rest = op.Where(is_open & fits & op.Not(grows), rest - multiple, rest)
        multiple = op.Where(grows, doubled, op.Where(is_open, multiple * 0.5, multiple))
        return [_any(rest >= divisor), rest, multiple]

    multiples = op.Where(start >= 0, divisor, math.nan)
    rest, _ = op.Loop(None, True, start, multiples, body=body)
    # Only a division shows the sign of a zero.
    is_negative = (left < 0) | (op.Div(1, left) < 0)
    return rest * (1 - 2 * op.CastLike(is_negative, left))


def _any(mask: Any) -> Any:
    return op.ReduceSum(op.Cast(mask, to=ir.DataType.FLOAT), keepdims=0) > 0
