"""Pooling by gathering each window, one axis at a time, where ONNX's pools do not fit."""

from collections.abc import Sequence
from typing import Any

import torch

from dispatch.overloads.registering import adapts, composes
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
    return index * size // count, ((index + 1) * size + count - 1) // count, size // count + 2


def _widened(x: Tensor) -> Tensor:
    return x.float() if x.element_size() == 2 else x


def _is_uneven(self: Tensor, output_size: Sequence[int]) -> bool:
    pairs = zip(self.shape[-len(output_size) :], output_size, strict=True)
    return any(not is_static(size, count) or size % count for size, count in pairs)


@composes("_adaptive_avg_pool3d")
@composes("_adaptive_avg_pool2d", when=_is_uneven)
def adaptive_average(self: Tensor, output_size: Sequence[int]) -> Tensor:
    x = _widened(self)
    for dim, count in enumerate(output_size, -len(output_size)):
        starts, ends, length = _adaptive_bounds(x, dim, count)
        x = _window_sums(x, dim, starts, ends, length) / _along(ends - starts, dim)
    return x.to(self.dtype)


@composes("adaptive_max_pool3d adaptive_max_pool2d", when=_is_uneven)
def adaptive_maximum(self: Tensor, output_size: Sequence[int]) -> tuple[Tensor, Tensor]:
    x, stride = self, 1
    places = torch.zeros_like(self, dtype=torch.int64)
    # The last axis goes first, so that of equal maxima the first in memory wins.
    for dim in range(-1, -1 - len(output_size), -1):
        bounds = _adaptive_bounds(x, dim, output_size[dim])
        places = _windows(places + positions(x, dim) * stride, dim, *bounds)[0]
        stride *= x.shape[dim]
        x, best = _windows(x, dim, *bounds)[0].max(dim)
        places = places.gather(dim, best.unsqueeze(dim)).squeeze(dim)
    return x, places


def average(
    overload: Any,
    x: Tensor,
    kernel: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None = None,
) -> Tensor:
    rank, total, divisor = int(overload.name()[-2]), _widened(x), 1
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


def _is_beyond_onnx(self: Tensor, divisor_override: int | None = None) -> bool:
    return bool(divisor_override) or not self.is_floating_point()


_AVERAGE_POOLS = "avg_pool1d avg_pool2d avg_pool3d"
adapts(_AVERAGE_POOLS, when=_is_beyond_onnx)(average)
# torchlib does not repeat a list of one size for each axis.
adapts(
    "avg_pool2d avg_pool3d", when=lambda kernel_size, stride: 1 in (len(kernel_size), len(stride))
)(average)
adapts(_AVERAGE_POOLS, dtypes=[torch.float64], fallback=True)(average)
