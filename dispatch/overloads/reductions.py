"""Reductions: NaN in extremes, missing dimensions, and degrees of freedom."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from dispatch import dtypes
from dispatch.overloads.registering import adapts, composes, decomposed, emits
from dispatch.overloads.vocabulary import INT32, Tensor, Value, as_tensor, aten, op


def _has_nan(x: Value, axes: Sequence[int] | None, keepdim: bool) -> Value:
    return op.ReduceMax(op.Cast(op.IsNaN(x), to=INT32), axes, keepdims=keepdim) > 0


def _register_extreme(name: str, reduce: Any, locate: Any) -> None:
    """ONNX leaves open what a NaN does to an extreme. In eager, it wins."""

    def is_needed(self: Tensor, dim: Sequence[int]) -> bool:
        return self.is_floating_point() or not dim or not self.ndim

    @emits(name, dtypes=dtypes.FLOATS)
    @emits(f"a{name}", when=is_needed)
    def extreme(self: Value, dim: Sequence[int] = (), keepdim: bool = False) -> Value:
        if not len(self.shape):
            return self
        result = reduce(self, dim or None, keepdims=keepdim)
        if not self.dtype.is_floating_point():
            return result
        return op.Where(_has_nan(self, dim or None, keepdim), math.nan, result)

    @emits(f"arg{name}", when=lambda self, dim: self.is_floating_point() or dim is None)
    def position(self: Value, dim: int | None = None, keepdim: bool = False) -> Value:
        rank = len(self.shape)
        if dim is None or not rank:
            found = position(op.Reshape(self, [-1]), 0)
            return op.Reshape(found, [1] * rank) if keepdim and rank else found
        found = locate(self, axis=dim, keepdims=keepdim)
        if not self.dtype.is_floating_point():
            return found
        first_nan = op.ArgMax(op.Cast(op.IsNaN(self), to=INT32), axis=dim, keepdims=keepdim)
        return op.Where(_has_nan(self, [dim], keepdim), first_nan, found)

    @emits(f"{name}.dim", dtypes=dtypes.FLOATS)
    def extreme_and_position(self: Value, dim: int, keepdim: bool = False) -> tuple[Value, Value]:
        return extreme(self, [dim], keepdim), position(self, dim, keepdim)


_register_extreme("max", op.ReduceMax, op.ArgMax)
_register_extreme("min", op.ReduceMin, op.ArgMin)


@adapts(
    """all.dim any.dim all.dims any.dims prod.dim_int topk logsumexp mean.dim
    linalg_vector_norm""",
    when=lambda self: not self.ndim,
)
def as_one_dimensional(overload: Any, self: Tensor, *args: Any, **kwargs: Any) -> Any:
    """Eager lets a 0-d tensor be reduced along a dimension that it lacks."""
    result = overload(self[None], *args, **kwargs)
    if isinstance(result, Tensor):
        return result.reshape(())
    return [item.reshape(()) for item in result]


@composes("prims::var")
def variance(inp: Tensor, dims: list[int] | None, correction: float | None, **_: Any) -> Tensor:
    """With no degree of freedom left, eager divides by zero."""
    deviation = inp - inp.mean(dims, keepdim=True)
    count = math.prod(inp.shape[dim] for dim in dims or range(inp.ndim))
    divisor = torch.scalar_tensor(count, dtype=inp.dtype, device=inp.device)
    return (deviation * deviation).sum(dims) / (divisor - (correction or 0)).clamp_min(0)


adapts("linalg_vector_norm", when=lambda self, dim, keepdim: self.ndim and keepdim and not dim)(
    decomposed
)


@composes("histc")
def histc(self: Tensor, bins: int, min: float, max: float) -> Tensor:
    x = self.reshape(-1).to(torch.promote_types(self.dtype, torch.float32))
    low, high = (x.min(), x.max()) if min == max else (as_tensor(min, x), as_tensor(max, x))
    low, high = low - (low == high).to(x.dtype), high + (low == high).to(x.dtype)
    inside = (x >= low) & (x <= high)
    places = torch.where(inside, (x - low) * bins / (high - low), 0).long().clamp_max(bins - 1)
    return x.new_zeros(bins).scatter_add(0, places, inside.to(x.dtype)).to(self.dtype)


def _may_be_empty(self: Tensor) -> bool:
    """Say whether a size depends on the data, as that of a masked selection does."""
    count: Any = self.numel()
    return type(count) is torch.SymInt and not count.node.has_hint()


@adapts("any any.dim any.dims", when=_may_be_empty)
def any_of_selection(overload: Any, self: Tensor, *args: Any) -> Any:
    """ReduceMax of nothing is the lowest integer, which would count as true."""
    missed = getattr(aten.all, overload._overloadname)(self == 0, *args)
    return (~missed).to(torch.uint8 if self.dtype is torch.uint8 else torch.bool)


@composes("mean mean.dim", when=_may_be_empty)
def mean_of_selection(
    self: Tensor, dim: list[int] | None = None, keepdim: bool = False, *, dtype: Any = None
) -> Tensor:
    """The mean of nothing is NaN, which ReduceMean leaves open."""
    count = math.prod(self.shape[axis] for axis in dim or range(self.ndim))
    total = self.to(torch.promote_types(self.dtype, torch.float32)).sum(dim, keepdim)
    return (total / count).to(self.dtype)
