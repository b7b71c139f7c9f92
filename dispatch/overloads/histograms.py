"""Counting into bins, and reducing over segments."""

import math
from typing import Any

import torch

from dispatch import dtypes
from dispatch.matching.overload import Decomposition
from dispatch.overloads.registering import register
from dispatch.overloads.types import FloatTensor, IntegerTensor, NumberTensor
from dispatch.overloads.vocabulary import Tensor, as_tensor


def _outer_edges(x: Tensor, given: Any) -> tuple[Tensor, Tensor]:
    """Return the given range, or else that of the data. Both ends are 0 if there is none."""
    if given:
        return as_tensor(given[0], x), as_tensor(given[1], x)
    low, high = (torch.cat([x, x.new_full([1], end)]) for end in (math.inf, -math.inf))
    low, high = low.min(), high.max()
    return low.masked_fill(low > high, 0), high.masked_fill(low > high, 0)


@register("aten::histc")
@Decomposition
def histc(self: NumberTensor, bins: int, min: float, max: float) -> Tensor:
    """torchlib compares every element with every edge, and cannot take its range from the data."""
    x = self.reshape(-1).to(torch.promote_types(self.dtype, torch.float32))
    low, high = _outer_edges(x, None if min == max else (min, max))
    low, high = low - (low == high).to(x.dtype), high + (low == high).to(x.dtype)
    inside = (x >= low) & (x <= high)

    def rounded(value: Tensor) -> Tensor:
        return value.to(self.dtype).to(x.dtype) if self.is_floating_point() else value

    # Eager finds the bin in the tensor's own dtype, and counts in it until adding 1 does nothing.
    shares = rounded(rounded(rounded(x - low) * bins) / rounded(high - low))
    places = torch.where(inside, shares, 0).long().clamp_max(bins - 1)
    counts = x.new_zeros(bins).scatter_add(0, places, inside.to(x.dtype))
    if self.dtype in dtypes.HALVES:
        counts = counts.clamp_max(2 / torch.finfo(self.dtype).eps)
    return counts.to(self.dtype)


def _even_edges(x: Tensor, bins: int, given: Any) -> Tensor:
    low, high = _outer_edges(x, given)
    margin = (low == high).to(x.dtype) / 2
    # With no data and no range, eager counts from 0 to 1.
    shift = 0 if given else (torch.ones_like(x).sum() == 0).to(x.dtype) / 2
    low, high = low - margin + shift, high + margin + shift
    index = torch.arange(bins + 1, device=x.device)
    step = (high - low) / bins
    return torch.where(index < (bins + 1) // 2, low + step * index, high - step * (bins - index))


def _counts(
    columns: list[Tensor], edges: list[Tensor], weight: Tensor | None, density: bool
) -> Tensor:
    """Count points, given by one column of coordinates for each dimension."""
    weights = torch.ones_like(columns[0]) if weight is None else weight.reshape(-1)
    places, volumes = torch.zeros_like(columns[0], dtype=torch.int64), weights.new_ones(())
    for column, edge in zip(columns, edges, strict=True):
        bins = edge.shape[0] - 1
        # The last bin includes its right edge.
        place = (torch.searchsorted(edge, column, right=True) - 1).clamp(0, bins - 1)
        weights = torch.where((column >= edge[0]) & (column <= edge[-1]), weights, 0)
        places, volumes = places * bins + place, volumes[..., None] * (edge[1:] - edge[:-1])
    counts = torch.zeros_like(volumes).reshape(-1).scatter_add(0, places, weights)
    counts = counts.reshape(volumes.shape)
    return counts / counts.sum() / volumes if density else counts


@register("aten::histogram.bins_tensor")
@Decomposition
def histogram_between_edges(
    self: FloatTensor, bins: FloatTensor, *, weight: FloatTensor | None, density: bool
) -> tuple[Tensor, Tensor]:
    """torchlib has no function, and torch no decomposition."""
    return _counts([self.reshape(-1)], [bins], weight, density), bins.clone()


@register("aten::histogram.bin_ct")
@Decomposition
def histogram(
    self: FloatTensor, bins: int, *, range: Any, weight: FloatTensor | None, density: bool
) -> tuple[Tensor, Tensor]:
    """torchlib has no function, and torch no decomposition."""
    x = self.reshape(-1)
    edges = _even_edges(x, bins, range)
    return _counts([x], [edges], weight, density), edges


def _columns(points: Tensor) -> list[Tensor]:
    return [points[..., axis].reshape(-1) for axis in range(points.shape[-1])]


@register("aten::_histogramdd_bin_edges")
@Decomposition
def edges_of_grid(self: FloatTensor, bins: list[int], *, range: Any, **_: Any) -> list[Tensor]:
    """torchlib has no function for this part of `histogramdd`."""
    return [
        _even_edges(column, bins[axis], range and range[2 * axis : 2 * axis + 2])
        for axis, column in enumerate(_columns(self))
    ]


@register("aten::_histogramdd_from_bin_cts")
@Decomposition
def histogram_on_grid(
    self: FloatTensor, bins: list[int], *, range: Any, weight: FloatTensor | None, density: bool
) -> Tensor:
    """torchlib has no function for this part of `histogramdd`."""
    return _counts(_columns(self), edges_of_grid(self, bins, range=range), weight, density)


@register("aten::_histogramdd_from_bin_tensors")
@Decomposition
def histogram_between_planes(
    self: FloatTensor, bins: list[FloatTensor], *, weight: FloatTensor | None, density: bool
) -> Tensor:
    """torchlib has no function for this part of `histogramdd`."""
    return _counts(_columns(self), bins, weight, density)


# Each reduction's name in `scatter_reduce`, and what it makes of an empty segment.
_SEGMENT_REDUCTIONS = {
    "sum": ("sum", 0.0),
    "mean": ("sum", 0.0),
    "prod": ("prod", 1.0),
    "max": ("amax", -math.inf),
    "min": ("amin", math.inf),
}


@register("aten::segment_reduce")
@Decomposition
def segment_reduce(
    data: FloatTensor,
    reduce: str,
    *,
    lengths: IntegerTensor | None,
    indices: IntegerTensor | None,
    offsets: IntegerTensor | None,
    axis: int,
    unsafe: bool,
    initial: float | None,
) -> Tensor:
    """torchlib has no function, and torch no decomposition.

    Each element is scattered into its segment. Two more, which are dropped, take the elements
    before the first offset and after the last.
    """
    if offsets is None:
        assert lengths is not None
        offsets = torch.constant_pad_nd(lengths.cumsum(-1), [1, 0])
    axis, count = axis % data.ndim, offsets.shape[-1] - 1
    trailing = (..., *[None] * (data.ndim - 1 - axis))
    places = torch.arange(data.shape[axis], device=data.device).expand(*offsets.shape[:-1], -1)
    found = torch.searchsorted(offsets.long(), places, right=True)
    segments = found[trailing].expand(*found.shape, *data.shape[axis + 1 :])
    name, neutral = _SEGMENT_REDUCTIONS[reduce]
    shape = [*data.shape[:axis], count + 2, *data.shape[axis + 1 :]]
    start = data.new_full(shape, neutral if initial is None else initial)
    result = start.scatter_reduce(axis, segments, data, name).narrow(axis, 1, count)
    if reduce != "mean":
        return result
    sizes = (offsets[..., 1:] - offsets[..., :-1])[trailing]
    return result / (sizes if initial is None else sizes.clamp_min(1))
