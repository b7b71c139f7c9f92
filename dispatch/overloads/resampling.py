"""Resizing, and transposed convolution, where ONNX's operators mean something else than eager's."""

from collections.abc import Sequence
from typing import Any

import torch

from dispatch.matching.overload import NoRightTranslationError
from dispatch.overloads.registering import composes, emits
from dispatch.overloads.vocabulary import Tensor, Value, aten, is_static, op

_ANTIALIASED = "_upsample_bilinear2d_aa _upsample_bicubic2d_aa"


@composes(
    f"""upsample_bilinear2d upsample_bilinear2d.vec upsample_bicubic2d upsample_bicubic2d.vec
    {_ANTIALIASED}""",
    dtypes=[torch.uint8],
)
def resample_bytes(*args: Any) -> Tensor:
    raise NoRightTranslationError(
        "eager resamples uint8 in fixed point, which Resize does not match; convert it to a float"
    )


@composes(_ANTIALIASED, when=lambda align_corners: align_corners)
def antialias_with_corners(*args: Any) -> Tensor:
    raise NoRightTranslationError("Resize places its filter differently with align_corners=True")


def _uses_scales(
    self: Tensor, output_size: Sequence[int], align_corners: bool, *scales: Any
) -> bool:
    """Eager maps coordinates by the given scales, which need not be the ratios of the sizes."""
    triples = zip(self.shape[-2:], output_size, scales, strict=True)
    return not align_corners and any(
        scale is not None and not (is_static(size, count) and size * scale == count)
        for size, count, scale in triples
    )


def _register_antialiased(name: str, mode: str) -> None:
    @emits(name, when=_uses_scales)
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
