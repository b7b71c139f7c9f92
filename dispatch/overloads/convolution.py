"""Convolutions whose arguments torchlib or ONNX does not take as they are."""

from typing import Any

import torch
from onnxscript.function_libs.torch_lib.ops import core

from dispatch.matching.overload import Decomposition
from dispatch.overloads.registering import register
from dispatch.overloads.types import Number, NumberTensor
from dispatch.overloads.vocabulary import Tensor, Value, aten


@register("aten::conv3d", when=lambda bias: bias is None)
def volume_without_bias(
    input: Number,
    weight: Number,
    bias: None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    groups: int,
) -> Value:
    """torchlib makes up a bias of zeros, in the wrong shape."""
    return core.aten_convolution(input, weight, None, stride, padding, dilation, groups=groups)


def _pads_otherwise(weight: Tensor, stride: Any, transposed: bool, output_padding: Any) -> bool:
    is_past = (extra >= stride[axis % len(stride)] for axis, extra in enumerate(output_padding))
    return transposed and (len(output_padding) < weight.ndim - 2 or any(is_past))


@register("aten::convolution", when=_pads_otherwise)
@Decomposition
def transposed_with_padding(
    input: NumberTensor,
    weight: NumberTensor,
    bias: NumberTensor | None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    output_padding: list[int],
    groups: int,
) -> Tensor:
    """ConvTranspose's output padding is given for each axis, and is below the stride.

    So this crops and pads afterwards.
    """
    zeros, amounts = [0] * (input.ndim - 2), []
    for axis in reversed(range(len(zeros))):
        crop, extra = (items[axis % len(items)] for items in (padding, output_padding))
        amounts += [-crop, extra - crop]
    full = aten.convolution(input, weight, None, stride, zeros, dilation, True, zeros, groups)
    result = torch.constant_pad_nd(full, amounts)
    return result if bias is None else result + bias.reshape(-1, *[1] * len(zeros))
