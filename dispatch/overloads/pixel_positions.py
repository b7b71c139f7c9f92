"""Resizing where float32 rounding, or a scale that eager ignores, picks other pixels."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from dispatch import dtypes
from dispatch._torch.internals import statically_known_true
from dispatch.matching.overload import Decomposition
from dispatch.overloads.registering import register
from dispatch.overloads.types import Float, FloatTensor, Real
from dispatch.overloads.vocabulary import (
    DOUBLE,
    FLOAT,
    INT64,
    Tensor,
    Value,
    by_torch,
    is_static,
    op,
    size_of,
)

# A dynamic size is judged by trying every size up to this one.
_LARGEST_SIZE = 2**14
# Up to this sum of height and width, eager resizes an image with another kernel.
_SMALL_IMAGE = 128
_UP_TO_FLOAT32 = [*dtypes.HALVES, torch.float32]
_LINEAR = ["aten::upsample_bilinear2d", "aten::upsample_linear1d", "aten::upsample_trilinear3d"]
_LINEAR_VECTOR_FORMS = [f"{name}.vec" for name in _LINEAR]
_SMOOTH_VECTOR_FORMS = [*_LINEAR_VECTOR_FORMS, "aten::upsample_bicubic2d.vec"]
_NEAREST = [
    "aten::upsample_nearest2d.vec",
    "aten::upsample_nearest2d",
    "aten::upsample_nearest1d.vec",
    "aten::upsample_nearest1d",
    "aten::upsample_nearest3d.vec",
    "aten::upsample_nearest3d",
]


def _scale_of_each_axis(rank: int, scales: Sequence[Any]) -> list[Any]:
    """The vector forms take one list of scales, and the others one argument for each."""
    if scales and not isinstance(scales[0], float):
        scales = scales[0] or ()
    return [*scales, *[None] * (rank - len(scales))]


def _axes(self: Tensor, output_size: Any, scales: Sequence[Any]) -> list[tuple[Any, Any, Any]]:
    """Return each resized axis's size, its size afterwards, and its scale or None."""
    sizes = self.shape[2:]
    scales = _scale_of_each_axis(len(sizes), scales)
    pairs = zip(sizes, scales, strict=True)
    counts = output_size or [torch.sym_int(size * scale) for size, scale in pairs]
    return list(zip(sizes, counts, scales, strict=True))


def _rounds_size_otherwise(size: Any, scale: float | None) -> bool:
    """Eager multiplies a size by its scale in float64, and Resize in float32."""
    if scale is None:
        return False
    sizes = np.array([size]) if is_static(size) else np.arange(_LARGEST_SIZE)
    return bool((np.floor(sizes * scale) != np.floor(np.float32(sizes) * np.float32(scale))).any())


def _picks_otherwise(size: Any, count: Any, scale: float | None) -> bool:
    """Eager multiplies a position by the step, and Resize divides it by the scale."""
    if _rounds_size_otherwise(size, scale):
        return True
    if scale is None and not is_static(size, count):
        return not any(statically_known_true(count == size * whole) for whole in (1, 2, 4, 8))
    scale, step = (scale, 1 / scale) if scale else (count / size, size / count)
    places = np.arange(count if is_static(count) else _LARGEST_SIZE, dtype=np.float32)
    return bool((np.floor(places * np.float32(step)) != np.floor(places / np.float32(scale))).any())


def _is_kept_or_doubled(size: Any, count: Any, scale: float | None) -> bool:
    """Resize, and eager's kernel for small images, may ignore the scale of such an axis."""
    if scale in (None, 1, 2):
        return False
    # Of all sizes that have a choice of pixels, 2 is the first to be kept or doubled.
    return count in (size, 2 * size) if is_static(size, count) else int(2 * scale) in (2, 4)


def _needs_indices(self: Tensor, output_size: Any, *scales: Any) -> bool:
    axes = _axes(self, output_size, scales)
    return self.dtype is torch.float64 or any(
        _picks_otherwise(*axis) or _is_kept_or_doubled(*axis) for axis in axes
    )


def _nearest_indices(x: Value, output_size: Any, scales: Sequence[Any]) -> list[Value]:
    """Return, for each resized axis, the pixels that eager picks."""
    sizes = [op.Squeeze(size_of(x, dim)) for dim in range(2, len(x.shape))]
    counts = [op.Cast(count, to=INT64) for count in output_size or ()] or [
        op.Cast(op.Cast(size, to=DOUBLE) * scale, to=INT64)
        for size, scale in zip(sizes, scales, strict=True)
    ]
    is_small = counts[0] + counts[1] <= _SMALL_IMAGE if len(sizes) == 2 else None

    def picked(size: Value, count: Value, scale: float | None, dtype: Any) -> Value:
        step = op.Cast(size, to=dtype) / op.Cast(count, to=dtype)
        if scale and is_small is not None:
            is_ignored = op.And(is_small, op.Or(op.Equal(count, size), op.Equal(count, size * 2)))
            step = op.Where(is_ignored, step, 1 / scale)
        elif scale:
            step = 1 / scale
        places = op.Cast(op.Cast(op.Range(0, count, 1), to=dtype) * step, to=FLOAT)
        return op.Min(op.Cast(places, to=INT64), size - 1)

    axes = list(zip(sizes, counts, scales, strict=True))
    if x.dtype is not DOUBLE:
        return [picked(*axis, FLOAT) for axis in axes]
    if is_small is None:
        return [picked(*axis, DOUBLE) for axis in axes]
    return [op.Where(is_small, picked(*axis, FLOAT), picked(*axis, DOUBLE)) for axis in axes]


def _gathered(x: Value, indices: Sequence[Value]) -> Value:
    """Pick along the last axis first: it is the slowest, and the tensor mostly grows."""
    for axis in reversed(range(len(indices))):
        x = op.Gather(x, indices[axis], axis=2 + axis)
    return x


@register(_NEAREST, when=_needs_indices)
def nearest_by_index(self: Real, output_size: Any, *scales: Any) -> Value:
    """Resize rounds some positions to another pixel than eager does."""
    each = _scale_of_each_axis(len(self.shape) - 2, scales)
    return _gathered(self, _nearest_indices(self, output_size, each))


def _resized(x: Value, counts: Sequence[Value]) -> Value:
    sizes = op.Concat(op.Shape(x, end=2), *counts, axis=0)
    return op.Resize(
        x, None, None, sizes, coordinate_transformation_mode="asymmetric", nearest_mode="floor"
    )


def _may_need_indices(self: Tensor, output_size: Any, *scales: Any) -> bool:
    is_dynamic = not is_static(*self.shape[2:], *(output_size or ()))
    return is_dynamic and _needs_indices(self, output_size, *scales)


@register(_NEAREST, when=_may_need_indices, dtypes=[torch.float32, torch.uint8])
def nearest_by_trial(self: Real, output_size: Any, *scales: Any) -> Value:
    """Resize is many times faster than Gather, and at most sizes it picks eager's pixels.

    Whether it does at these sizes shows when it resizes the pixels' own numbers.
    """
    each = _scale_of_each_axis(len(self.shape) - 2, scales)
    indices = _nearest_indices(self, output_size, each)
    counts = [op.Shape(index) for index in indices]
    errors = []
    for axis, index in enumerate(indices):
        numbers = op.Cast(op.Range(0, op.Squeeze(size_of(self, 2 + axis)), 1), to=FLOAT)
        found = _resized(op.Reshape(numbers, [1, 1, -1]), [counts[axis]])
        errors.append(op.ReduceSum(op.Abs(found - op.Cast(index, to=FLOAT)), keepdims=0))
    # Resize cannot tell the scale of an empty batch.
    is_right = op.And(op.Equal(op.Sum(*errors), 0), op.Size(self) > 0)
    return op.If(
        is_right,
        then_branch=lambda: [_resized(self, counts)],
        else_branch=lambda: [_gathered(self, indices)],
    )


def _may_keep_size(size: Any, count: Any, scale: float | None) -> bool:
    """Say whether a scale can leave an axis at its size, as 1.1 leaves 8 pixels."""
    if scale is None or scale == 1:
        return False
    return bool(size == count) if is_static(size, count) else 1 < scale < 1.5


def has_unsteady_scale(self: Tensor, output_size: Any, scales: Sequence[Any]) -> bool:
    """Say whether Resize, given these scales, can differ from eager at some size."""
    return any(
        _may_keep_size(size, count, scale) or _rounds_size_otherwise(size, scale)
        for size, count, scale in _axes(self, output_size, scales)
    )


def uses_scales(self: Tensor, output_size: Any, align_corners: bool, *scales: Any) -> bool:
    """Eager maps coordinates by the given scales, which need not be the ratios of the sizes."""
    return not align_corners and any(
        scale is not None and not statically_known_true(size * scale == count)
        for size, count, scale in _axes(self, output_size, scales)
    )


def _is_unsteady(input: Tensor, output_size: Any, scale_factors: Any) -> bool:
    return has_unsteady_scale(input, output_size, [scale_factors])


@register(_LINEAR, when=uses_scales)
@register(_LINEAR_VECTOR_FORMS, fallback=True)
@register(_LINEAR_VECTOR_FORMS, when=_is_unsteady)
@Decomposition
def linear_by_index(
    self: FloatTensor, output_size: Any, align_corners: bool, *scales: Any
) -> Tensor:
    """Resize takes a size or a scale, and eager both. Eager copies an axis whose size stays.

    torch's decomposition subtracts the two neighbours, which makes NaN of an infinity.
    """
    x = self.to(torch.promote_types(self.dtype, torch.float32))
    for dim, (size, count, scale) in enumerate(_axes(self, output_size, scales), 2):
        old, new = (x.new_full((), length) for length in (size, count))
        places = torch.arange(count, dtype=x.dtype, device=x.device)
        if align_corners:
            places = places * ((old - 1) / (new - 1).clamp_min(1))
        else:
            step = torch.where(old == new, 1, old.new_full((), 1 / scale) if scale else old / new)
            places = ((places + 0.5) * step - 0.5).clamp_min(0)
        below = places.floor().minimum(old - 1)
        share = (places - below)[(..., *[None] * (x.ndim - 1 - dim))]
        above = (below + (old != new)).minimum(old - 1)
        low, high = (x.index_select(dim, index.long()) for index in (below, above))
        x = low * (1 - share) + high * share
    return x.to(self.dtype)


@register("aten::upsample_bicubic2d", when=uses_scales)
@register("aten::upsample_bicubic2d.vec", when=_is_unsteady)
@Decomposition
def cubic_by_index(self: FloatTensor, *args: Any, aten_operator: Any) -> Any:
    """Resize takes a size or a scale, and eager both, which need not agree."""
    return by_torch(aten_operator, self, *args)


def _is_unsteady_and_dynamic(input: Tensor, output_size: Any, scale_factors: Any) -> bool:
    return not is_static(*input.shape) and _is_unsteady(input, output_size, scale_factors)


@register(_SMOOTH_VECTOR_FORMS, when=_is_unsteady_and_dynamic, dtypes=_UP_TO_FLOAT32)
def interpolate_and_trim(
    input: Float,
    output_size: None,
    align_corners: bool,
    scale_factors: Sequence[float],
    *,
    aten_operator: Any,
) -> Value:
    """Resize rounds the size in float32. With each scale rounded up, it has no pixel too few.

    Where an axis keeps its size, eager's linear kernels copy it and its cubic one does not.
    """
    axes = list(range(2, len(input.shape)))
    sizes = op.Shape(input, start=2)
    counts = op.Cast(op.Cast(sizes, to=DOUBLE) * np.array(scale_factors, np.float64), to=INT64)
    mode = "cubic" if "cubic" in aten_operator.name() else "linear"
    if align_corners:
        shape = op.Concat(op.Shape(input, end=2), counts, axis=0)
        return op.Resize(
            input, None, None, shape, mode=mode, coordinate_transformation_mode="align_corners"
        )
    scales: Value = np.array(scale_factors, np.float32)
    scales = np.where(scales < list(scale_factors), np.nextafter(scales, math.inf), scales)
    if mode == "linear":
        scales = op.Where(op.Equal(counts, sizes), np.ones_like(scales), scales)
    elif min(scale_factors) >= 1 and max(scale_factors) > 1:
        input = _padded_to_grow(input, scale_factors)
    resized = op.Resize(input, None, op.Concat(np.ones(2, np.float32), scales, axis=0), mode=mode)
    return op.Slice(resized, [0] * len(axes), counts, axes)


def _padded_to_grow(image: Value, scales: Sequence[float]) -> Value:
    """A Resize that keeps the shape may be taken for a copy. Beyond the edge, it reads the edge."""
    axis = 2 + int(np.argmax(scales))
    missing = op.Max(math.ceil(1 / (max(scales) - 1)) + 1 - size_of(image, axis), 0)
    return op.Pad(image, missing * [int(place == 4 + axis) for place in range(8)], mode="edge")
