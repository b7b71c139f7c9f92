"""Comparisons, tests and bounds, where NaN or infinity decides."""

import math
from typing import Any

import torch

from dispatch.graph.assumptions import is_finite
from dispatch.graph.values import array_of
from dispatch.matching.overload import Decomposition
from dispatch.overloads.registering import register
from dispatch.overloads.types import BoolTensor, ExactTensor, Float, RealTensor, Scalar
from dispatch.overloads.vocabulary import Tensor, Value, aten, op


@register("aten::sign")
def sign(self: Float) -> Value:
    """Eager gives a NaN the sign 0, and Sign leaves that open."""
    if is_finite():
        return op.Sign(self)
    return op.CastLike(self > 0, self) - op.CastLike(self < 0, self)


@register("aten::clamp")
def clamp(self: Float, min: Scalar | None = None, max: Scalar | None = None) -> Value:
    """Clip takes a missing bound for the largest finite number, and a NaN bound for none."""
    bounds = [-math.inf if min is None else min, math.inf if max is None else max]
    low, high = (op.CastLike(bound, self) for bound in bounds)
    if all(
        (known := array_of(bound)) is not None and not math.isnan(known) for bound in (low, high)
    ):
        return op.Clip(self, low, high)
    raised = self if min is None else op.Max(self, low)
    return raised if max is None else op.Min(raised, high)


@register("aten::clamp_min")
def clamp_min(self: Float, min: Scalar) -> Value:
    """torchlib's Clip turns infinity into the largest finite number."""
    return clamp(self, min, None)


@register("aten::clamp_max")
def clamp_max(self: Float, max: Scalar) -> Value:
    """torchlib's Clip turns minus infinity into the lowest finite number."""
    return clamp(self, None, max)


@register(["aten::fmax", "prims::fmax"])
@Decomposition
def fmax(self: RealTensor, other: RealTensor) -> Tensor:
    """torchlib has no maximum that passes over a NaN."""
    return torch.where((self >= other) | other.isnan(), self, other)


@register(["aten::fmin", "prims::fmin"])
@Decomposition
def fmin(self: RealTensor, other: RealTensor) -> Tensor:
    """torchlib has no minimum that passes over a NaN."""
    return torch.where((self <= other) | other.isnan(), self, other)


@register("aten::isclose")
@Decomposition
def isclose(
    self: ExactTensor, other: ExactTensor, rtol: float, atol: float, equal_nan: bool
) -> Tensor:
    """torchlib casts the tolerances to the operands' dtype, but they are fractions."""
    first, second = (item.to(torch.get_default_dtype()) for item in (self, other))
    return (self == other) | torch.isclose(first, second, rtol, atol)


@register("aten::where.Scalar")
@Decomposition
def choose_between_numbers(condition: BoolTensor, self: Any, other: Any) -> Tensor:
    """torchlib chooses in float64, the type of Python's floats, and the result is cast back."""
    dtype = aten.where.Scalar(condition, self, other).dtype
    first, second = (
        torch.scalar_tensor(number, dtype=dtype, device=condition.device)
        for number in (self, other)
    )
    return torch.where(condition, first, second)
