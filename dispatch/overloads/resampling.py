"""Resizing in fixed point or with antialiasing, where Resize means something else than eager."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from dispatch.matching.overload import Decomposition, NoRightTranslationError
from dispatch.overloads.pixel_positions import has_unsteady_scale, uses_scales
from dispatch.overloads.registering import register
from dispatch.overloads.types import Float, FloatTensor, Integer, Size
from dispatch.overloads.vocabulary import INT32, Tensor, Value, is_static, moved_last, op

_ANTIALIASED = ["aten::_upsample_bilinear2d_aa", "aten::_upsample_bicubic2d_aa"]


def _resample_axis(x: Value, weights: np.ndarray) -> Value:
    """Apply weights to the last axis as eager does: in the most bits that fit an int16."""
    bits = next((bits for bits in range(22) if 0.5 + weights.max() * 2 ** (bits + 1) >= 2**15), 22)
    whole = np.trunc(weights * 2**bits + np.copysign(0.5, weights)).astype(np.int32)
    return op.Clip(op.Div(op.MatMul(x, whole) + 2 ** (bits - 1), 2**bits), 0, 255)


@register(
    [
        "aten::upsample_bilinear2d.vec",
        "aten::upsample_bilinear2d",
        "aten::upsample_bicubic2d.vec",
        "aten::upsample_bicubic2d",
        *_ANTIALIASED,
    ],
    dtypes=[torch.uint8],
)
def resample_bytes(
    self: Integer, size: Any, align_corners: bool, *scales: Any, aten_operator: Any
) -> Value:
    """Eager resamples uint8 in fixed point, one axis at a time, which Resize does not match."""
    if len(scales) == 1:
        scales = scales[0] or (None, None)
    given = self.shape[2:]
    if not is_static(*given, *(size or ())):
        raise NoRightTranslationError("uint8 resizing does not work with dynamic shapes")
    size = size or [int(length * scale) for length, scale in zip(given, scales, strict=True)]
    resample, x = aten_operator.overloadpacket.default, op.Cast(self, to=INT32)
    for axis in (1, 0):
        if size[axis] != given[axis]:
            # Resampling each unit vector reads off the weights.
            units = torch.eye(given[axis], dtype=torch.float64)[:, None, None]
            weights = resample(units, [1, size[axis]], align_corners, None, scales[axis])
            x = _resample_axis(x, weights[:, 0, 0].numpy())
        x = moved_last(x, -2)
    return op.CastLike(x, self)


def _antialiasing_weights(
    size: Any, count: Any, scale: float | None, is_cubic: bool, like: Tensor, align_corners: bool
) -> Tensor:
    """Return the (size, count) matrix that resamples one axis."""
    one = like.new_ones((), dtype=torch.promote_types(like.dtype, torch.float32))
    old, new = one * size, one * count
    if align_corners:
        step = torch.where(new > 1, (old - 1) / (new - 1), 0)
    elif scale:
        # Eager leaves an axis alone if its size stays, whatever the scale.
        step = torch.where(old == new, one, one / scale)
    else:
        step = old / new
    width, device = step.clamp_min(1), like.device
    centres = step * (torch.arange(count, dtype=one.dtype, device=device) + 0.5)
    gap = ((torch.arange(size, device=device)[:, None] - centres + 0.5) / width).abs()
    weights = (1 - gap).clamp_min(0)
    if is_cubic:
        # Keys's kernel, with the parameter -0.5.
        far = (gap - 1) * (gap - 2).clamp_max(0) ** 2 * -0.5
        weights = torch.where(gap < 1, (1.5 * gap - 2.5) * gap * gap + 1, far)
    return (weights / weights.sum(0)).to(like.dtype)


def _is_beyond_resize(self: Tensor, output_size: Any, align_corners: bool, *scales: Any) -> bool:
    return align_corners or has_unsteady_scale(self, output_size, scales)


@register(_ANTIALIASED, when=_is_beyond_resize)
@register(_ANTIALIASED, fallback=True)
@Decomposition
def antialias_by_products(
    self: FloatTensor,
    output_size: Sequence[int],
    align_corners: bool,
    *scales: Any,
    aten_operator: Any,
) -> Tensor:
    """Resize places its filter otherwise with align_corners, or with a scale that eager ignores.

    It also serves targets whose Resize does not filter at all, or not in this dtype.
    """
    is_cubic = "cubic" in aten_operator.name()
    for count, scale in reversed([*itertools.zip_longest(output_size, scales)]):
        weights = _antialiasing_weights(self.shape[-1], count, scale, is_cubic, self, align_corners)
        self = (self @ weights).mT
    return self


def _resizes_by_scales(*args: Any) -> bool:
    return uses_scales(*args) and not _is_beyond_resize(*args)


@register(_ANTIALIASED, when=_resizes_by_scales)
def resize_by_scales(
    self: Float, size: Sequence[Size], align_corners: bool, *scales: float, aten_operator: Any
) -> Value:
    """torchlib resizes to the size, and so maps coordinates by another ratio than the scale."""
    mode = "cubic" if "cubic" in aten_operator.name() else "linear"
    factors = op.Constant(value_floats=[1.0, 1.0, *scales])
    return op.Resize(
        self, None, factors, mode=mode, antialias=1, exclude_outside=1, cubic_coeff_a=-0.5
    )
