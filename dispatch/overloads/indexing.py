"""Reading and writing by index or by mask."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from onnxscript.function_libs.torch_lib.ops import core

from dispatch._torch.internals import statically_known_true, sym_eq
from dispatch.graph.assumptions import is_finite
from dispatch.matching.overload import Decomposition
from dispatch.overloads.division import floor_divide
from dispatch.overloads.registering import register
from dispatch.overloads.strides import is_whole_storage
from dispatch.overloads.types import (
    AnyTensor,
    AnyValue,
    Bool,
    Exact,
    ExactTensor,
    Integer,
    IntegerTensor,
    Real,
    Scalar,
    Size,
)
from dispatch.overloads.vocabulary import (
    BOOL,
    DOUBLE,
    FLOAT,
    INT64,
    Tensor,
    Value,
    aten,
    op,
    size_of,
)

_MASKS = (torch.bool, torch.uint8)
_REDUCTIONS = {
    "sum": "add",
    "add": "add",
    "mean": "add",
    "prod": "mul",
    "multiply": "mul",
    "amax": "max",
    "amin": "min",
}


def _has_mask(indices: Sequence[Tensor | None]) -> bool:
    return any(index is not None and index.dtype in _MASKS for index in indices)


def _as_positions(indices: Sequence[Value]) -> list[Value]:
    """Replace each mask with the positions of its true elements, and broadcast all indices."""
    found: list[Value] = []
    for index in indices:
        if index is None or index.dtype is not BOOL:
            found.append(index)
        else:
            found += [op.Gather(op.NonZero(index), axis) for axis in range(len(index.shape))]
    zeros = functools.reduce(op.Add, [index * 0 for index in found if index is not None])
    return [None if index is None else index + zeros for index in found]


@register("aten::index.Tensor", when=lambda indices: len(indices) > 1 and _has_mask(indices))
def index_with_masks(self: AnyValue, indices: Sequence[Exact | None]) -> Value:
    """torchlib does not broadcast a mask's positions with the other indices."""
    return core.aten_index(self, _as_positions(indices))


@register(["aten::index_put", "aten::_unsafe_index_put"], when=_has_mask)
def index_put_with_masks(
    self: AnyValue, indices: Sequence[Exact | None], values: AnyValue, accumulate: bool
) -> Value:
    """torchlib takes a mask only alone, and only with values that broadcast to the tensor."""
    if len(indices) > 1 or len(values.shape) or accumulate:
        return core.aten_index_put(self, _as_positions(indices), values, accumulate)
    mask: Value = indices[0]
    trailing = range(len(mask.shape), len(self.shape))
    return op.Where(op.Unsqueeze(mask, list(trailing)) if trailing else mask, values, self)


def _may_broadcast_to_nothing(indices: Sequence[Tensor | None]) -> bool:
    first, *rest = shapes = [tuple(index.shape) for index in indices if index is not None] or [()]
    is_same = all(len(s) == len(first) and statically_known_true(sym_eq(s, first)) for s in rest)
    has_elements = all(type(size) is int and size for shape in shapes for size in shape)
    return not (is_same or has_elements or _has_mask(indices))


@register(["aten::index_put", "aten::_unsafe_index_put"], when=_may_broadcast_to_nothing)
def index_put_with_empty_indices(
    self: AnyValue, indices: Sequence[Integer | None], values: AnyValue, accumulate: bool
) -> Value:
    """torchlib broadcasts the sizes 0 and 1 to 1, and so writes where eager does not."""
    return core.aten_index_put(self, _as_positions(indices), values, accumulate)


@register("aten::_index_put_impl")
@Decomposition
def index_put_unchecked(
    self: AnyTensor,
    indices: list[ExactTensor | None],
    values: AnyTensor,
    accumulate: bool,
    unsafe: bool,
) -> Any:
    """torchlib has no function for this private spelling of `index_put`."""
    return aten.index_put(self, indices, values, accumulate)


@register("aten::masked_select")
def masked_select(self: AnyValue, mask: Bool) -> Value:
    """torchlib has no function, and torch no decomposition."""
    self = op.Expand(self, op.Shape(mask))
    mask = op.Expand(mask, op.Shape(self))
    return op.Compress(op.Reshape(self, [-1]), op.Reshape(mask, [-1]), axis=0)


@register("aten::nonzero", when=lambda self: self.dtype is torch.float64 or not self.ndim)
def nonzero(self: Real) -> Value:
    """torchlib has the wrong shape for a 0-d tensor, and a narrowing cast loses tiny float64s."""
    rank, mask = len(self.shape), op.Cast(self, to=BOOL)
    if rank:
        return op.Transpose(op.NonZero(mask), perm=[1, 0])
    return op.Expand(0, op.Pad(op.Cast(op.Reshape(mask, [1]), to=INT64), [0, 1]))


@register("aten::nonzero_static")
def nonzero_static(self: Real, *, size: Integer, fill_value: int = -1) -> Value:
    """torchlib has no function, and torch no decomposition."""
    size = op.Reshape(size, [1])
    filler = op.Expand(fill_value, op.Concat(size, [len(self.shape)], axis=0))
    return op.Slice(op.Concat(nonzero(self), filler, axis=0), [0], size)


@register("aten::take")
def take(self: AnyValue, index: Integer) -> Value:
    """torch 2.13's decomposition fails on a 0-d index."""
    return op.Gather(op.Reshape(self, [-1]), index)


@register("aten::put")
@Decomposition
def put(self: AnyTensor, index: IntegerTensor, source: AnyTensor, accumulate: bool) -> Tensor:
    """torchlib has no function. It is `index_put` on the flattened tensor."""
    flat = self.reshape(-1).index_put((index.reshape(-1),), source.reshape(-1), accumulate)
    return flat.reshape(self.shape)


def _is_irregular(self: Tensor, index: Tensor, src: Tensor) -> bool:
    """ScatterElements takes no 0-d tensor, and no source that is larger than the index."""
    if not (self.ndim and index.ndim == src.ndim):
        return True
    return not statically_known_true(sym_eq(tuple(index.shape), tuple(src.shape)))


def _scatter(
    self: Value, dim: int, index: Value, src: Value, reduce: str | None, include_self: bool = True
) -> Value:
    if not len(self.shape):
        return op.Squeeze(_scatter(op.Reshape(self, [1]), 0, index, src, reduce, include_self))
    index = index if len(index.shape) else op.Reshape(index, [1])
    if isinstance(src, int | float) or not len(src.shape):
        src = op.Expand(op.CastLike(src, self), op.Shape(index))
    else:
        src = op.Slice(src, [0] * len(src.shape), op.Shape(index))

    def scatter(data: Value, updates: Value, reduction: str | None) -> Value:
        return op.ScatterElements(data, index, updates, axis=dim, reduction=reduction)

    def filled(number: int, like: Value) -> Value:
        return op.Expand(op.CastLike(number, self), op.Shape(like))

    reduction = _REDUCTIONS[reduce] if reduce else None
    if not include_self:
        neutral = {"add": 0, "mul": 1}.get(reduction or "")
        self = scatter(self, src if neutral is None else filled(neutral, index), None)
    result = scatter(self, src, reduction)
    if reduction in ("max", "min") and self.dtype.is_floating_point() and not is_finite():
        old, new = (op.Cast(op.IsNaN(item), to=FLOAT) for item in (self, src))
        return op.Where(scatter(old, new, "add") > 0, math.nan, result)
    if reduce != "mean":
        return result
    count = scatter(filled(include_self, self), filled(1, index), "add")
    count = op.Where(op.Equal(count, 0), 1, count)
    return floor_divide(result, count) if self.dtype.is_integer() else result / count


@register("aten::scatter.reduce")
@register("aten::scatter.src", when=_is_irregular)
def scatter(self: Real, dim: int, index: Integer, src: Real, *, reduce: str | None = None) -> Value:
    """torchlib has no reducing form, and takes no source that is larger than the index."""
    return _scatter(self, dim, index, src, reduce)


@register("aten::scatter.value_reduce")
@register("aten::scatter.value", when=lambda self: not self.ndim)
def scatter_value(
    self: Real, dim: int, index: Integer, value: Scalar, *, reduce: str | None = None
) -> Value:
    """torchlib has no reducing form, and takes no 0-d tensor."""
    return _scatter(self, dim, index, value, reduce)


@register("aten::scatter_add", when=_is_irregular)
def scatter_add(self: Real, dim: int, index: Integer, src: Real) -> Value:
    """torchlib takes no 0-d tensor, and no source that is larger than the index."""
    return _scatter(self, dim, index, src, "add")


def _reduces_wrongly(
    self: Tensor, index: Tensor, src: Tensor, reduce: str, include_self: bool
) -> bool:
    is_special = reduce == "mean" or (reduce in ("amax", "amin") and self.is_floating_point())
    return is_special or not include_self or _is_irregular(self, index, src)


@register("aten::scatter_reduce.two", when=_reduces_wrongly)
def scatter_reduce(
    self: Real, dim: int, index: Integer, src: Real, reduce: str, *, include_self: bool
) -> Value:
    """torchlib has no mean, may drop a NaN, and starts from finite limits without `self`."""
    return _scatter(self, dim, index, src, reduce, include_self)


@register("aten::index_reduce")
def index_reduce(
    self: Real, dim: int, index: Integer, source: Real, reduce: str, *, include_self: bool
) -> Value:
    """torchlib has no function. It is `scatter_reduce` with the index spread over the source."""
    rank = len(source.shape)
    if rank:
        index = op.Reshape(index, [-1 if axis == dim % rank else 1 for axis in range(rank)])
        index = op.Expand(index, op.Shape(source))
    return _scatter(self, dim, index, source, reduce, include_self)


def _written_through(x: Tensor, src: Tensor, view: Any) -> Tensor:
    """Write through a view, by taking the same view of the elements' numbers."""
    numbers = torch.arange(math.prod(x.shape), device=x.device).reshape(x.shape)
    written: Tensor = put(x, view(numbers), src, False)
    return written


@register("aten::slice_scatter", when=lambda self, dim, step: step == 1 and dim % self.ndim > 0)
def slice_scatter(
    self: AnyValue, src: AnyValue, dim: int, start: Size | None, end: Size | None, step: int
) -> Value:
    """torchlib transposes three tensors in order to scatter, where joining the parts will do."""
    parts, length = [src], size_of(src, dim)
    if start is not None and not (isinstance(start, int) and start == 0):
        parts.insert(0, op.Slice(self, [0], op.Reshape(start, [1]), [dim]))
        length = size_of(parts[0], dim) + length
    if end is not None and not (isinstance(end, int) and end >= INT64.max):
        parts.append(op.Slice(self, length, [INT64.max], [dim]))
    return op.Concat(*parts, axis=dim)


@register("aten::diagonal_scatter")
@Decomposition
def diagonal_scatter(self: AnyTensor, src: AnyTensor, offset: int, dim1: int, dim2: int) -> Tensor:
    """torch's decomposition goes through `as_strided_scatter`, which fixes the sizes."""
    return _written_through(self, src, lambda numbers: numbers.diagonal(offset, dim1, dim2))


@register("aten::as_strided_scatter", when=is_whole_storage)
@Decomposition
def as_strided_scatter(
    self: AnyTensor, src: AnyTensor, size: list[int], stride: list[int], storage_offset: int | None
) -> Tensor:
    """torchlib has no function, and torch's decomposition ends in a primitive without one."""
    return _written_through(self, src, lambda x: aten.as_strided(x, size, stride, storage_offset))


@register("aten::repeat_interleave.Tensor")
def repeat_positions(repeats: Integer, *, output_size: Size | None = None) -> Value:
    """torchlib compares every place with every run, which takes quadratic memory.

    This marks where each run ends, and counts the marks up to each place.
    """
    ends = op.CumSum(op.Cast(repeats, to=INT64), 0)
    total = op.Slice(op.Pad(ends, [1, 0]), [-1], size_of(ends, 0) + 1)
    ones = op.Expand(1, op.Shape(ends))
    marks = op.ScatterElements(op.Expand(0, total + 1), ends, ones, reduction="add")
    return op.CastLike(op.Slice(op.CumSum(marks, 0), [0], [-1]), repeats)


@register("aten::bincount", when=lambda weights: weights is not None)
def weighted_bincount(self: Integer, weights: Real, minlength: Size = 0) -> Value:
    """torchlib takes no weights."""
    if weights.dtype is not FLOAT:
        weights = op.Cast(weights, to=DOUBLE)
    bins = op.Cast(self, to=INT64)
    length = op.Max(op.ReduceMax(op.Pad(bins + 1, [1, 0])), minlength)
    zeros = op.Expand(op.CastLike(0, weights), length)
    return op.ScatterElements(zeros, bins, weights, reduction="add")
