"""Comparisons and tests, where NaN, infinity or a dtype's range decides."""

import math

import torch

from dispatch import dtypes
from dispatch.overloads.registering import composes, emits
from dispatch.overloads.vocabulary import FLOAT64, Tensor, Value, is_infinite, op


@emits("isinf", dtypes=FLOAT64)
def isinf(self: Value) -> Value:
    return is_infinite(self)


@emits("isposinf", dtypes=FLOAT64)
def isposinf(self: Value) -> Value:
    return op.Equal(self, math.inf)


@emits("isneginf", dtypes=FLOAT64)
def isneginf(self: Value) -> Value:
    return op.Equal(self, -math.inf)


@emits("isinf isposinf isneginf isnan", dtypes=dtypes.EXACT)
def never(self: Value) -> Value:
    return op.Expand(False, op.Shape(self))


@emits("isfinite", dtypes=dtypes.EXACT)
def always(self: Value) -> Value:
    return op.Expand(True, op.Shape(self))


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


@composes("isclose")
def isclose(self: Tensor, other: Tensor, rtol: float, atol: float, equal_nan: bool) -> Tensor:
    close = self == other
    if not self.is_floating_point():
        self, other = self.to(torch.get_default_dtype()), other.to(torch.get_default_dtype())
    elif equal_nan:
        close = close | (self.isnan() & other.isnan())
    error = (self - other).abs()
    return close | (error.isfinite() & (error <= atol + (rtol * other).abs()))
