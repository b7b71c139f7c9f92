"""Comparisons and tests, where NaN or infinity decides."""

import torch

from dispatch import dtypes
from dispatch.overloads.registering import composes, emits
from dispatch.overloads.vocabulary import Tensor, Value, op


@emits("sign", dtypes=dtypes.FLOATS)
def sign(self: Value) -> Value:
    """Eager gives a NaN the sign 0."""
    return op.Where(op.IsNaN(self), 0, op.Sign(self))


@composes("fmax prims::fmax")
def fmax(self: Tensor, other: Tensor) -> Tensor:
    return torch.where((self >= other) | other.isnan(), self, other)


@composes("fmin prims::fmin")
def fmin(self: Tensor, other: Tensor) -> Tensor:
    return torch.where((self <= other) | other.isnan(), self, other)


@composes("isclose", dtypes=dtypes.EXACT)
def isclose(self: Tensor, other: Tensor, rtol: float, atol: float, equal_nan: bool) -> Tensor:
    """The tolerances are fractions even where the operands are not."""
    first, second = (item.to(torch.get_default_dtype()) for item in (self, other))
    return (self == other) | torch.isclose(first, second, rtol, atol)
