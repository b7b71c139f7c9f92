"""Resizing, and transposed convolution, where ONNX's operators mean something else than eager's."""

from typing import Any

import numpy as np
import torch

from dispatch.matching.overload import NoRightTranslationError
from dispatch.overloads.pixel_positions import uses_scales
from dispatch.overloads.registering import composes, emits
from dispatch.overloads.vocabulary import INT32, Tensor, Value, aten, is_static, moved_last, op

_ANTIALIASED = "_upsample_bilinear2d_aa _upsample_bicubic2d_aa"


def _resample_axis(x: Value, weights: np.ndarray) -> Value:
    """Apply weights to the last axis as eager does: in the most bits that fit an int16."""
    bits = next((bits for bits in range(22) if 0.5 + weights.max() * 2 ** (bits + 1) >= 2**15), 22)
    whole = np.trunc(weights * 2**bits + np.copysign(0.5, weights)).astype(np.int32)
    return op.Clip(op.Div(op.MatMul(x, whole) + 2 ** (bits - 1), 2**bits), 0, 255)


def _register_for_bytes(names: str, resample: Any) -> None:
    @emits(names, dtypes=[torch.uint8])
    def resample_bytes(self: Value, size: Any, align_corners: bool, *scales: Any) -> Value:
        """Eager resamples uint8 in fixed point, one axis at a time, which Resize does not match."""
        if len(scales) == 1:
            scales = scales[0] or (None, None)
        given = self.shape[2:]
        if not is_static(*given, *(size or ())):
            raise NoRightTranslationError("uint8 resizing does not work with dynamic shapes")
        size = size or [int(length * scale) for length, scale in zip(given, scales, strict=True)]
        x = op.Cast(self, to=INT32)
        for axis in (1, 0):
            if size[axis] != given[axis]:
                # Resampling each unit vector reads off the weights.
                units = torch.eye(given[axis], dtype=torch.float64)[:, None, None]
                weights = resample(units, [1, size[axis]], align_corners, None, scales[axis])
                x = _resample_axis(x, weights[:, 0, 0].numpy())
            x = moved_last(x, -2)
        return op.CastLike(x, self)


for _mode in ("bilinear2d", "bicubic2d"):
    _register_for_bytes(
        f"upsample_{_mode} upsample_{_mode}.vec", getattr(aten, f"upsample_{_mode}")
    )
    _register_for_bytes(f"_upsample_{_mode}_aa", getattr(aten, f"_upsample_{_mode}_aa"))


@composes(_ANTIALIASED, when=lambda align_corners: align_corners)
def antialias_with_corners(*args: Any) -> Tensor:
    raise NoRightTranslationError("Resize places its filter differently with align_corners=True")


def _register_antialiased(name: str, mode: str) -> None:
    @emits(name, when=uses_scales)
    def resize_by_scales(self: Value, size: Any, align_corners: bool, *scales: float) -> Value:
        factors = op.Constant(value_floats=[1.0, 1.0, *scales])
        return op.Resize(
            self, None, factors, mode=mode, antialias=1, exclude_outside=1, cubic_coeff_a=-0.5
        )


_register_antialiased("_upsample_bilinear2d_aa", "linear")
_register_antialiased("_upsample_bicubic2d_aa", "cubic")


def _pads_past_stride(stride: list[int], transposed: bool, output_padding: list[int]) -> bool:
    return transposed and any(
        extra >= stride[axis % len(stride)] for axis, extra in enumerate(output_padding)
    )


@composes("convolution", when=_pads_past_stride)
def transposed_with_padding(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    output_padding: list[int],
    groups: int,
) -> Tensor:
    """ConvTranspose's output padding must stay below the stride, so crop and pad afterwards."""
    zeros, amounts = [0] * (input.ndim - 2), []
    for axis in reversed(range(len(zeros))):
        crop, extra = (items[axis % len(items)] for items in (padding, output_padding))
        amounts += [-crop, extra - crop]
    full = aten.convolution(input, weight, None, stride, zeros, dilation, True, zeros, groups)
    result = torch.constant_pad_nd(full, amounts)
    return result if bias is None else result + bias.reshape(-1, *[1] * len(zeros))
