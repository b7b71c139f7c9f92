"""Resizing where float32 rounding, or a scale that eager ignores, picks other pixels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from dispatch.overloads.registering import adapts, composes, decomposed
from dispatch.overloads.vocabulary import Tensor, is_static
from dispatch.torch_internals import statically_known_true

# A dynamic size is judged by trying every size up to this one.
_LARGEST_SIZE = 2**14
# Up to this sum of height and width, eager resizes an image with another kernel.
_SMALL_IMAGE = 128
_LINEAR = ("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d")
_NEAREST = ("upsample_nearest1d", "upsample_nearest2d", "upsample_nearest3d")


def _vector_forms(*names: str) -> str:
    return " ".join(f"{name}.vec" for name in names)


def _axes(self: Tensor, output_size: Any, scales: Sequence[Any]) -> list[tuple[Any, Any, Any]]:
    """Return each resized axis's size, its size afterwards, and its scale or None."""
    sizes = self.shape[2:]
    if scales and not isinstance(scales[0], float):
        scales = scales[0] or ()
    scales = [*scales, *[None] * (len(sizes) - len(scales))]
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


def _is_small(axes: list[tuple[Any, Any, Any]]) -> bool:
    return len(axes) == 2 and statically_known_true(axes[0][1] + axes[1][1] <= _SMALL_IMAGE)


def _is_kept_or_doubled(size: Any, count: Any, scale: float | None) -> bool:
    """Resize, and eager's kernel for small images, may ignore the scale of such an axis."""
    return scale not in (None, 1, 2) and is_static(size, count) and count in (size, 2 * size)


def _needs_indices(self: Tensor, output_size: Any, *scales: Any) -> bool:
    axes = _axes(self, output_size, scales)
    return self.dtype is torch.float64 or any(
        _picks_otherwise(*axis) or _is_kept_or_doubled(*axis) for axis in axes
    )


@composes(f"{' '.join(_NEAREST)} {_vector_forms(*_NEAREST)}", when=_needs_indices)
def nearest_by_index(self: Tensor, output_size: Any, *scales: Any) -> Tensor:
    axes = _axes(self, output_size, scales)
    is_small = _is_small(axes)
    dtype = torch.float64 if self.dtype is torch.float64 and not is_small else torch.float32
    for dim, (size, count, scale) in enumerate(axes, 2):
        is_ignored = is_small and _is_kept_or_doubled(size, count, scale)
        step = 1 / scale if scale and not is_ignored else size / count
        places = torch.arange(count, device=self.device).to(dtype) * step
        self = self.index_select(dim, places.float().long().clamp(max=size - 1))
    return self


def _keeps_size(size: Any, count: Any, scale: float | None) -> bool:
    return scale not in (None, 1) and statically_known_true(size == count)


def _has_idle_scale(input: Tensor, output_size: Any, scale_factors: Any) -> bool:
    return any(_keeps_size(*axis) for axis in _axes(input, output_size, [scale_factors]))


@adapts(_vector_forms(*_LINEAR), when=_has_idle_scale)
def without_idle_scales(
    overload: Any, input: Tensor, output_size: Any, align_corners: bool, scale_factors: Any
) -> Any:
    """Eager copies an axis whose size stays, whatever its scale."""
    axes = _axes(input, output_size, [scale_factors])
    scales = [1.0 if _keeps_size(size, count, scale) else scale for size, count, scale in axes]
    return overload(input, None, align_corners, scales)


def _has_unsteady_size(input: Tensor, output_size: Any, scale_factors: Any) -> bool:
    axes = _axes(input, output_size, [scale_factors])
    return not any(_keeps_size(*axis) for axis in axes) and any(
        _rounds_size_otherwise(size, scale) for size, _, scale in axes
    )


def uses_scales(self: Tensor, output_size: Any, align_corners: bool, *scales: Any) -> bool:
    """Eager maps coordinates by the given scales, which need not be the ratios of the sizes."""
    return not align_corners and any(
        scale is not None and not statically_known_true(size * scale == count)
        for size, count, scale in _axes(self, output_size, scales)
    )


adapts(_vector_forms(*_LINEAR, "upsample_bicubic2d"), when=_has_unsteady_size)(decomposed)
adapts(f"{' '.join(_LINEAR)} upsample_bicubic2d", when=uses_scales)(decomposed)
