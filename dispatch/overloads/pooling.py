"""Pooling by gathering each window, one axis at a time, where ONNX's pools do not fit."""

from collections.abc import Sequence
from typing import Any

import torch

from dispatch.matching.overload import Decomposition
from dispatch.overloads.registering import register
from dispatch.overloads.types import FloatTensor, NumberTensor
from dispatch.overloads.vocabulary import Tensor, aten, is_static, positions


def _windows(x: Tensor, dim: int, starts: Tensor, ends: Tensor, length: int) -> Any:
    """Replace an axis with (window, element). Return that, and which elements are inside."""
    index = starts[:, None] + torch.arange(length, device=x.device)
    inside = index < ends[:, None]
    index = torch.minimum(index, ends[:, None] - 1)
    trailing = (..., *[None] * (-1 - dim))
    return aten.index(x, [*[None] * (x.ndim + dim), index]), inside[trailing]


def _window_sums(x: Tensor, dim: int, starts: Tensor, ends: Tensor, length: int) -> Tensor:
    windows, inside = _windows(x, dim, starts, ends, length)
    return torch.where(inside, windows, 0).sum(dim)


def _along(counts: Tensor, dim: int) -> Tensor:
    return counts[(..., *[None] * (-1 - dim))]


def _adaptive_bounds(x: Tensor, dim: int, count: int) -> tuple[Tensor, Tensor, int]:
    size, index = x.shape[dim], torch.arange(count, device=x.device)
    # A dynamic count may be 0.
    parts = torch.sym_max(count, 1)
    return index * size // parts, ((index + 1) * size + parts - 1) // parts, size // parts + 2


def _widened(x: Tensor) -> Tensor:
    return x.float() if x.element_size() == 2 else x


def _is_uneven(self: Tensor, output_size: Sequence[int]) -> bool:
    pairs = zip(self.shape[-len(output_size) :], output_size, strict=True)
    return any(not is_static(size, count) or size % count for size, count in pairs)


def _is_beyond_a_pool(self: Tensor, output_size: Sequence[int]) -> bool:
    """Without a batch, eager takes an empty first axis. To a pool that is no channel at all."""
    return _is_uneven(self, output_size) or (self.ndim == 3 and not is_static(self.shape[0]))


@register("aten::_adaptive_avg_pool3d")
@register("aten::_adaptive_avg_pool2d", when=_is_beyond_a_pool)
@Decomposition
def adaptive_average(self: FloatTensor, output_size: Sequence[int]) -> Tensor:
    """ONNX's windows all have one size, and torch's decomposition fixes dynamic sizes."""
    x = _widened(self)
    for dim, count in enumerate(output_size, -len(output_size)):
        starts, ends, length = _adaptive_bounds(x, dim, count)
        x = _window_sums(x, dim, starts, ends, length) / _along(ends - starts, dim)
    return x.to(self.dtype)


def _maximum(x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """Like `max`, but a pool points to the last of several NaNs."""
    values, best = x.max(dim)
    last_nan = (x.isnan() * positions(x, dim)).amax(dim)
    return values, torch.where(values.isnan(), last_nan, best)


def _is_global(output_size: Sequence[int]) -> bool:
    return is_static(*output_size) and all(count == 1 for count in output_size)


@register(["aten::adaptive_max_pool2d", "aten::adaptive_max_pool3d"], when=_is_global)
@Decomposition
def global_maximum(self: FloatTensor, output_size: Sequence[int]) -> list[Tensor]:
    """One reduction is much faster than a pool that also finds positions."""
    kept = self.shape[: -len(output_size)]
    places = _maximum(self.flatten(len(kept)), -1)[1].reshape(*kept, *output_size)
    return [self.amax(list(range(len(kept), self.ndim)), keepdim=True), places]


@register(
    ["aten::adaptive_max_pool2d", "aten::adaptive_max_pool3d"],
    when=lambda self, output_size: _is_uneven(self, output_size) and not _is_global(output_size),
)
@Decomposition
def adaptive_maximum(self: FloatTensor, output_size: Sequence[int]) -> tuple[Tensor, Tensor]:
    """ONNX's windows all have one size, and torch decomposes only into those."""
    x, stride = self, 1
    places = torch.zeros_like(self, dtype=torch.int64)
    # The last axis goes first, so that of equal maxima the first in memory wins.
    for dim in range(-1, -1 - len(output_size), -1):
        bounds = _adaptive_bounds(x, dim, output_size[dim])
        places = _windows(places + positions(x, dim) * stride, dim, *bounds)[0]
        stride *= x.shape[dim]
        x, best = _maximum(_windows(x, dim, *bounds)[0], dim)
        places = places.gather(dim, best.unsqueeze(dim)).squeeze(dim)
    return x, places


def _is_beyond_onnx(self: Tensor, divisor_override: int | None = None) -> bool:
    return bool(divisor_override) or not self.is_floating_point()


def _has_one_size_for_all(kernel_size: Sequence[int], stride: Sequence[int]) -> bool:
    return 1 in (len(kernel_size), len(stride))


def _may_need_fallback(self: Tensor, ceil_mode: bool) -> bool:
    """Before opset 22, `ceil_mode` adds a window that starts in the padding. Eager drops it."""
    return self.dtype is torch.float64 or ceil_mode


_AVERAGE_POOLS = ["aten::avg_pool2d", "aten::avg_pool3d", "aten::avg_pool1d"]


@register(_AVERAGE_POOLS, when=_may_need_fallback, fallback=True)
@register(["aten::avg_pool2d", "aten::avg_pool3d"], when=_has_one_size_for_all)
@register(_AVERAGE_POOLS, when=_is_beyond_onnx)
@Decomposition
def average(
    x: NumberTensor,
    kernel: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None = None,
    *,
    aten_operator: Any,
) -> Tensor:
    """AveragePool has no divisor of one's own and no integers, and on some targets no float64.

    Nor does torchlib repeat a list of one size for each axis.
    """
    rank, total, divisor = int(aten_operator.name()[-2]), _widened(x), 1
    for dim in range(-rank, 0):
        width, step, pad = (
            items[dim % len(items)] for items in (kernel, stride or kernel, padding)
        )
        size = x.shape[dim]
        last = (size + 2 * pad - width + (step - 1) * ceil_mode) // step
        # A window must start inside the input or its left padding.
        last = torch.sym_min(last, (size + pad - 1) // step) if ceil_mode else last
        first = torch.arange(last + 1, device=x.device) * step - pad
        starts, ends = first.clamp_min(0), (first + width).clamp_max(size)
        total = _window_sums(total, dim, starts, ends, width)
        counts = (
            (first + width).clamp_max(size + pad) - first if count_include_pad else ends - starts
        )
        divisor = divisor * _along(counts, dim)  # type: ignore[assignment]
    rounding = None if x.is_floating_point() else "trunc"
    return torch.div(total, divisor_override or divisor, rounding_mode=rounding).to(x.dtype)
