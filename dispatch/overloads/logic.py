"""Truth values of numbers, and selections by a threshold."""

from typing import Any

import torch

from dispatch.matching.overload import Decomposition
from dispatch.overloads.registering import register
from dispatch.overloads.types import IntegerTensor, RealTensor
from dispatch.overloads.vocabulary import Tensor


@register(
    ["aten::logical_or", "aten::logical_xor"],
    when=lambda self, other: self.dtype is not other.dtype,
)
@Decomposition
def logic_of_mixed_dtypes(self: RealTensor, other: RealTensor, *, aten_operator: Any) -> Any:
    """torchlib casts one operand to the other's dtype, where only its truth is needed."""
    return aten_operator(self.bool(), other.bool())


@register("aten::signbit")
@Decomposition
def is_negative(self: IntegerTensor) -> Tensor:
    """torchlib gives a 0-d tensor a dimension."""
    return self < 0


@register("aten::threshold")
@Decomposition
def threshold_of_integers(self: IntegerTensor, threshold: float, value: float) -> Tensor:
    """Eager truncates both numbers to the tensor's dtype. Its decomposition compares floats."""
    return torch.where(self <= int(threshold), int(value), self)
