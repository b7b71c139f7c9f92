"""Reading and writing by index or by mask."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from onnxscript.function_libs.torch_lib.ops import core

from dispatch.overloads.division import floor_divide
from dispatch.overloads.registering import composes, emits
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
from dispatch.torch_internals import statically_known_true, sym_eq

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


@emits("index.Tensor", when=lambda indices: len(indices) > 1 and _has_mask(indices))
def index_with_masks(self: Value, indices: Sequence[Value]) -> Value:
    return core.aten_index(self, _as_positions(indices))


@emits("index_put _unsafe_index_put", when=_has_mask)
def index_put_with_masks(
    self: Value, indices: Sequence[Value], values: Value, accumulate: bool
) -> Value:
    if len(indices) > 1 or len(values.shape) or accumulate:
        return core.aten_index_put(self, _as_positions(indices), values, accumulate)
    (mask,) = indices
    trailing = range(len(mask.shape), len(self.shape))
    return op.Where(op.Unsqueeze(mask, list(trailing)) if trailing else mask, values, self)


@composes("_index_put_impl")
def index_put_unchecked(
    self: Tensor, indices: list[Tensor | None], values: Tensor, accumulate: bool, unsafe: bool
) -> Any:
    return aten.index_put(self, indices, values, accumulate)


@emits("masked_select")
def masked_select(self: Value, mask: Value) -> Value:
    self = op.Expand(self, op.Shape(mask))
    mask = op.Expand(mask, op.Shape(self))
    return op.Compress(op.Reshape(self, [-1]), op.Reshape(mask, [-1]), axis=0)


@emits("nonzero", when=lambda self: self.dtype is torch.float64 or not self.ndim)
def nonzero(self: Value) -> Value:
    rank, mask = len(self.shape), op.Cast(self, to=BOOL)
    if rank:
        return op.Transpose(op.NonZero(mask), perm=[1, 0])
    return op.Expand(0, op.Pad(op.Cast(op.Reshape(mask, [1]), to=INT64), [0, 1]))


@emits("nonzero_static")
def nonzero_static(self: Value, *, size: Value, fill_value: int = -1) -> Value:
    size = op.Reshape(size, [1])
    filler = op.Expand(fill_value, op.Concat(size, [len(self.shape)], axis=0))
    return op.Slice(op.Concat(nonzero(self), filler, axis=0), [0], size)


@emits("take")
def take(self: Value, index: Value) -> Value:
    return op.Gather(op.Reshape(self, [-1]), index)


@composes("put")
def put(self: Tensor, index: Tensor, source: Tensor, accumulate: bool) -> Tensor:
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
    if reduce != "mean":
        return result
    count = scatter(filled(include_self, self), filled(1, index), "add")
    count = op.Where(op.Equal(count, 0), 1, count)
    return floor_divide(result, count) if self.dtype.is_integer() else result / count


@emits("scatter.reduce")
@emits("scatter.src", when=_is_irregular)
def scatter(self: Value, dim: int, index: Value, src: Value, *, reduce: str | None = None) -> Value:
    return _scatter(self, dim, index, src, reduce)


@emits("scatter.value_reduce")
@emits("scatter.value", when=lambda self: not self.ndim)
def scatter_value(
    self: Value, dim: int, index: Value, value: Value, *, reduce: str | None = None
) -> Value:
    return _scatter(self, dim, index, value, reduce)


@emits("scatter_add", when=_is_irregular)
def scatter_add(self: Value, dim: int, index: Value, src: Value) -> Value:
    return _scatter(self, dim, index, src, "add")


def _reduces_wrongly(
    self: Tensor, index: Tensor, src: Tensor, reduce: str, include_self: bool
) -> bool:
    return reduce == "mean" or not include_self or _is_irregular(self, index, src)


@emits("scatter_reduce.two", when=_reduces_wrongly)
def scatter_reduce(
    self: Value, dim: int, index: Value, src: Value, reduce: str, *, include_self: bool
) -> Value:
    return _scatter(self, dim, index, src, reduce, include_self)


@emits("index_reduce")
def index_reduce(
    self: Value, dim: int, index: Value, source: Value, reduce: str, *, include_self: bool
) -> Value:
    rank = len(source.shape)
    if rank:
        index = op.Reshape(index, [-1 if axis == dim % rank else 1 for axis in range(rank)])
        index = op.Expand(index, op.Shape(source))
    return _scatter(self, dim, index, source, reduce, include_self)


def _written_through(x: Tensor, src: Tensor, view: Any) -> Tensor:
    """Write through a view, by taking the same view of the elements' numbers."""
    numbers = torch.arange(math.prod(x.shape), device=x.device).reshape(x.shape)
    return put(x, view(numbers), src, False)


@composes("diagonal_scatter")
def diagonal_scatter(self: Tensor, src: Tensor, offset: int, dim1: int, dim2: int) -> Tensor:
    return _written_through(self, src, lambda numbers: numbers.diagonal(offset, dim1, dim2))


def is_whole_storage(self: Tensor) -> bool:
    """Say whether strides count the tensor's own elements in order, as they do in ONNX."""
    return self.is_contiguous() and statically_known_true(self.storage_offset() == 0)


@composes("as_strided_scatter", when=is_whole_storage)
def as_strided_scatter(
    self: Tensor, src: Tensor, size: list[int], stride: list[int], storage_offset: int | None
) -> Tensor:
    return _written_through(self, src, lambda x: aten.as_strided(x, size, stride, storage_offset))


@emits("repeat_interleave.Tensor")
def repeat_positions(repeats: Value, *, output_size: Value = None) -> Value:
    """Mark where each run ends, and count the marks up to each place."""
    ends = op.CumSum(op.Cast(repeats, to=INT64), 0)
    total = op.Slice(op.Pad(ends, [1, 0]), [-1], size_of(ends, 0) + 1)
    ones = op.Expand(1, op.Shape(ends))
    marks = op.ScatterElements(op.Expand(0, total + 1), ends, ones, reduction="add")
    return op.CastLike(op.Slice(op.CumSum(marks, 0), [0], [-1]), repeats)


@emits("bincount", when=lambda weights: weights is not None)
def weighted_bincount(self: Value, weights: Value, minlength: Value = 0) -> Value:
    if weights.dtype is not FLOAT:
        weights = op.Cast(weights, to=DOUBLE)
    bins = op.Cast(self, to=INT64)
    length = op.Max(op.ReduceMax(op.Pad(bins + 1, [1, 0])), minlength)
    zeros = op.Expand(op.CastLike(0, weights), length)
    return op.ScatterElements(zeros, bins, weights, reduction="add")
