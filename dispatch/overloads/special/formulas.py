"""Short formulas whose built-in functions are wrong in a corner of their domain."""

import math

from dispatch.overloads.registering import register
from dispatch.overloads.types import Double, Float
from dispatch.overloads.vocabulary import in_full_precision, op


@register(["aten::sinc", "aten::special_sinc"])
def sinc(self: Double) -> Double:
    """The built-in function has pi in float32."""
    angle = self * math.pi
    return op.Where(op.Equal(self, 0), 1, op.Sin(angle) / angle)


@register(["aten::xlogy.Tensor", "aten::xlogy.Scalar_Self", "aten::xlogy.Scalar_Other"])
@in_full_precision
def xlogy(self: Float, other: Float) -> Float:
    """The built-in function gives 0 for xlogy(0, NaN)."""
    is_zero = op.Equal(self, 0) & op.Equal(other, other)
    return op.Where(is_zero, 0, self * op.Log(other))
