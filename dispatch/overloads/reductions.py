"""Reductions: missing dimensions, empty ones, and degrees of freedom."""

import math
from collections.abc import Sequence
from typing import Any

import onnx_ir as ir
import torch

from dispatch.matching.overload import Decomposition
from dispatch.overloads.registering import register
from dispatch.overloads.types import FloatTensor, Real, RealTensor
from dispatch.overloads.vocabulary import BOOL, INT32, Tensor, Value, aten, by_torch, is_static, op

_WITH_FLOAT32_RANGE = [torch.float32, torch.bfloat16]


@register(
    [
        "aten::topk",
        "aten::all.dim",
        "aten::all.dims",
        "aten::any.dim",
        "aten::any.dims",
        "aten::linalg_vector_norm",
        "aten::logsumexp",
        "aten::prod.dim_int",
    ],
    when=lambda self: not self.ndim,
)
@Decomposition
def as_one_dimensional(self: RealTensor, *args: Any, aten_operator: Any, **kwargs: Any) -> Any:
    """Eager lets a 0-d tensor be reduced along a dimension that it lacks. ONNX does not."""
    result = aten_operator(self[None], *args, **kwargs)
    if isinstance(result, Tensor):
        return result.reshape(())
    return [item.reshape(()) for item in result]


@register("prims::var")
@Decomposition
def variance(
    inp: FloatTensor, dims: list[int] | None, correction: float | None, **_: Any
) -> Tensor:
    """With no degree of freedom left eager divides by zero, and torchlib by a negative number."""
    deviation = inp - inp.mean(dims, keepdim=True)
    count = math.prod(_reduced_sizes(inp, dims))
    divisor = torch.scalar_tensor(count, dtype=inp.dtype, device=inp.device)
    freedom = (divisor - (correction or 0)).clamp_min(0)
    if (correction or 0) < 0:
        freedom = freedom * divisor.sign()
    return (deviation * deviation).sum(dims) / freedom


@register(["aten::var.correction", "aten::std.correction"], dtypes=_WITH_FLOAT32_RANGE)
@register(["aten::var_mean.correction", "aten::std_mean.correction"], dtypes=_WITH_FLOAT32_RANGE)
@Decomposition
def spread_in_float64(self: FloatTensor, *args: Any, aten_operator: Any, **kwargs: Any) -> Any:
    """Eager sums the squares in float64. In float32 they overflow long before their root does."""
    results = by_torch(aten_operator, self.double(), *args, **kwargs)
    if isinstance(results, Tensor):
        return results.to(self.dtype)
    return [item.to(self.dtype) for item in results]


@register(
    "aten::linalg_vector_norm", when=lambda self, dim, keepdim: self.ndim and keepdim and not dim
)
@Decomposition
def norm_of_all(self: FloatTensor, ord: float, dim: Any, keepdim: bool, *, dtype: Any) -> Any:
    """torchlib flattens the tensor, and so keeps none of its dimensions."""
    return torch.linalg.vector_norm(self, ord, dtype=dtype).reshape([1] * self.ndim)


def _may_have_one_term(self: Tensor, ord: float, dim: Any) -> bool:
    static = filter(is_static, _reduced_sizes(self, dim))
    return bool(self.ndim) and ord not in (0, 1, math.inf, -math.inf) and math.prod(static) == 1


@register("aten::linalg_vector_norm", when=_may_have_one_term)
@Decomposition
def norm_of_one(
    self: FloatTensor, ord: float, dim: Any, keepdim: bool, *, dtype: Any, aten_operator: Any
) -> Any:
    """Eager takes no power of a single term, so that cannot overflow."""
    single = self.abs().sum(dim or None, keepdim, dtype=dtype)
    if is_static(count := math.prod(_reduced_sizes(self, dim))):
        return single
    norm = by_torch(aten_operator, self, ord, dim, keepdim, dtype=dtype)
    return torch.where(torch.scalar_tensor(count, dtype=torch.int64) == 1, single, norm)


@register("aten::linalg_vector_norm", when=lambda self, ord: self.ndim and abs(ord) == math.inf)
@Decomposition
def extreme_norm(self: FloatTensor, ord: float, dim: Any, keepdim: bool, *, dtype: Any) -> Any:
    """torchlib's bare ReduceMax may drop a NaN."""
    reduce = torch.amax if ord > 0 else torch.amin
    return reduce(self.to(dtype or self.dtype).abs(), dim or (), keepdim)


def _sums_half_powers(self: Tensor, ord: float, dtype: torch.dtype | None) -> bool:
    return dtype is None and self.element_size() == 2 and ord not in (1, 2, math.inf, -math.inf)


@register("aten::linalg_vector_norm", when=_sums_half_powers)
@Decomposition
def norm_of_halves(self: FloatTensor, ord: float, dim: Any, keepdim: bool, *, dtype: Any) -> Any:
    """Eager sums the powers in float32. In float16 they overflow long before their root does."""
    return torch.linalg.vector_norm(self.float(), ord, dim, keepdim).to(self.dtype)


def _reduced_sizes(x: Tensor, dim: int | Sequence[int] | None) -> list[Any]:
    shape = x.shape
    if type(dim) is int:
        return [shape[dim]] if shape else []
    return [*map(shape.__getitem__, dim)] if dim and shape else [*shape]  # type: ignore[arg-type]


def _may_overflow_float16(self: Tensor, dim: Sequence[int]) -> bool:
    count = math.prod(_reduced_sizes(self, dim))
    return not is_static(count) or count > torch.finfo(torch.float16).max


@register("aten::logsumexp", dtypes=[torch.float16], when=_may_overflow_float16)
@Decomposition
def logsumexp_of_many_halves(self: FloatTensor, dim: list[int], keepdim: bool = False) -> Tensor:
    """Eager rounds the sum of the exponentials to float16, where it can overflow."""
    wide = self.float()
    result = wide.logsumexp(dim, keepdim)
    total = (wide - wide.amax(dim, keepdim=True)).exp().sum(dim, keepdim)
    return result.masked_fill(total.half().float() == math.inf, math.inf).half()


def _may_reduce_nothing(self: Tensor, dim: int | Sequence[int] | None = None) -> bool:
    sizes = _reduced_sizes(self, dim)
    return not is_static(*sizes) or 0 in sizes


@register(["aten::any", "aten::any.dim", "aten::any.dims"], when=_may_reduce_nothing)
def any_of_dynamic_size(self: Real, dim: Any = None, keepdim: bool = False) -> Value:
    """ReduceMax of nothing is the lowest integer, which torchlib counts as true."""
    found = op.Cast(self, to=BOOL)
    if dim != []:
        axes = [dim] if isinstance(dim, int) else dim
        found = op.ReduceMax(op.Cast(found, to=INT32), axes, keepdims=keepdim) > 0
    return op.CastLike(found, self) if self.dtype is ir.DataType.UINT8 else found


def _may_average_nothing(self: Tensor, dim: Sequence[int] | None = None) -> bool:
    """A plain loop, since every normalisation that a model spells out is asked."""
    shape = self.shape
    if not dim:
        return not is_static(*shape) or 0 in shape or not shape
    for axis in dim:  # noqa: SIM110
        if not shape or type(shape[axis]) is not int or not shape[axis]:
            return True
    return False


@register("aten::mse_loss", when=lambda self, reduction: reduction and _may_average_nothing(self))
@Decomposition
def loss_of_dynamic_size(self: FloatTensor, *args: Any, aten_operator: Any) -> Any:
    """The mean of nothing is NaN, which torchlib's ReduceMean leaves open."""
    return by_torch(aten_operator, self, *args)


@register(["aten::mean", "aten::mean.dim"], when=_may_average_nothing)
@Decomposition
def mean_of_dynamic_size(
    self: FloatTensor, dim: list[int] | None = None, keepdim: bool = False, *, dtype: Any = None
) -> Tensor:
    """The mean of nothing is NaN, which ReduceMean leaves open. Nor has a 0-d tensor an axis."""
    total = self.to(torch.promote_types(self.dtype, torch.float32)).sum(dim, keepdim)
    return (total / math.prod(_reduced_sizes(self, dim))).to(self.dtype)


@register(["aten::trapezoid.dx", "aten::trapz.dx"], when=lambda y, dim: not is_static(y.shape[dim]))
@Decomposition
def trapezoid(y: FloatTensor, *, dx: float, dim: int) -> Tensor:
    """torch's form selects the first and the last element, which an empty axis lacks."""
    first, last = (aten.slice(y, dim, *bounds).sum(dim) for bounds in [(0, 1), (-1, None)])
    result: Tensor = (y.sum(dim) - (first + last) * 0.5) * dx
    return result
