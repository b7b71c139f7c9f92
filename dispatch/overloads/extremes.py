"""Maxima, minima and their positions. In eager a NaN wins, which ONNX leaves open."""

import math
from collections.abc import Sequence
from typing import Any

from dispatch import dtypes
from dispatch.graph.assumptions import is_finite
from dispatch.matching.overload import Decomposition
from dispatch.overloads.branching import is_large, mended_unless_finite
from dispatch.overloads.registering import register
from dispatch.overloads.types import Float, FloatTensor, Real
from dispatch.overloads.vocabulary import INT32, Tensor, Value, op


def _is_maximum(operator: Any) -> bool:
    return "max" in operator.name()


def _may_hold_nan(x: Value) -> bool:
    return x.dtype.is_floating_point() and not is_finite()


def _reduce(x: Value, dim: Sequence[int], keepdim: bool, operator: Any) -> Value:
    reduce = op.ReduceMax if _is_maximum(operator) else op.ReduceMin
    return reduce(x, dim or None, keepdims=keepdim)


def _has_nan(x: Value, dim: Sequence[int], keepdim: bool) -> Value:
    """A sum of magnitudes is NaN exactly if one of them is."""
    if not dim:
        return op.IsNaN(op.ReduceL1(x, keepdims=keepdim))
    return op.IsNaN(op.ReduceSum(op.Abs(x), dim, keepdims=keepdim))


def _is_beyond_torchlib(self: Tensor, dim: Sequence[int]) -> bool:
    return self.is_floating_point() or not dim or not self.ndim


@register(["aten::max", "aten::min"], dtypes=dtypes.FLOATS)
@register(["aten::amax", "aten::amin"], when=_is_beyond_torchlib)
def extreme(
    self: Real, dim: Sequence[int] = (), keepdim: bool = False, *, aten_operator: Any
) -> Value:
    """torchlib may drop a NaN, and takes neither a 0-d tensor nor an empty list of dimensions."""
    if not len(self.shape):
        return self
    result = _reduce(self, dim, keepdim, aten_operator)
    if not _may_hold_nan(self):
        return result
    return op.Where(_has_nan(self, dim, keepdim), math.nan, result)


@register(["aten::amax", "aten::amin"], when=lambda self, dim: dim and is_large(self))
def extreme_of_many(self: Float, dim: Sequence[int], keepdim: bool, *, aten_operator: Any) -> Value:
    """Looking for a NaN in each slice takes several times as long as the extreme itself."""
    result = _reduce(self, dim, keepdim, aten_operator)
    if is_finite():
        return result
    return mended_unless_finite(
        self, [result], lambda: [op.Where(_has_nan(self, dim, keepdim), math.nan, result)]
    )[0]


def _locate(x: Value, dim: int, keepdim: bool, operator: Any) -> Value:
    locate = op.ArgMax if _is_maximum(operator) else op.ArgMin
    return locate(x, axis=dim, keepdims=keepdim)


def _first_nan_or(found: Value, x: Value, dim: int, keepdim: bool) -> Value:
    first_nan = op.ArgMax(op.Cast(op.IsNaN(x), to=INT32), axis=dim, keepdims=keepdim)
    return op.Where(_has_nan(x, [dim], keepdim), first_nan, found)


def _position(x: Value, dim: int | None, keepdim: bool, operator: Any, branches: bool) -> Value:
    rank = len(x.shape)
    if dim is None or not rank:
        found = _position(op.Reshape(x, [-1]), 0, False, operator, branches)
        return op.Reshape(found, [1] * rank) if keepdim and rank else found
    found = _locate(x, dim, keepdim, operator)
    if not _may_hold_nan(x):
        return found
    if not branches:
        return _first_nan_or(found, x, dim, keepdim)
    return mended_unless_finite(x, [found], lambda: [_first_nan_or(found, x, dim, keepdim)])[0]


@register(
    ["aten::argmax", "aten::argmin"], when=lambda self, dim: self.is_floating_point() or dim is None
)
def position(self: Real, dim: int | None, keepdim: bool, *, aten_operator: Any) -> Value:
    """torchlib may pass over a NaN, and keeps too few dimensions where none is named."""
    return _position(self, dim, keepdim, aten_operator, branches=False)


@register(["aten::argmax", "aten::argmin"], when=is_large)
def position_among_many(
    self: Float, dim: int | None, keepdim: bool, *, aten_operator: Any
) -> Value:
    """Looking for the first NaN takes longer than looking for the extreme."""
    return _position(self, dim, keepdim, aten_operator, branches=True)


@register(["aten::max.dim", "aten::min.dim"])
@Decomposition
def extreme_and_position(
    self: FloatTensor, dim: int, keepdim: bool, *, aten_operator: Any
) -> tuple[Tensor, Tensor]:
    """torchlib may drop a NaN from either result."""
    if _is_maximum(aten_operator):
        return self.amax(dim, keepdim), self.argmax(dim, keepdim)
    return self.amin(dim, keepdim), self.argmin(dim, keepdim)
