"""From floats to integers of a chosen range and back, and the choice of scales for that."""

from typing import Any

import torch

from dispatch import dtypes
from dispatch._torch import internals
from dispatch.matching.overload import Decomposition
from dispatch.overloads.registering import register
from dispatch.overloads.types import AnyTensor, Float, FloatTensor, NumberTensor
from dispatch.overloads.vocabulary import Tensor, op

_LIBRARY = "quantized_decomposed"


def _is_narrowed(quant_min: int, quant_max: int, dtype: torch.dtype) -> bool:
    limits = (torch.finfo if dtype.is_floating_point else torch.iinfo)(dtype)
    return quant_min > limits.min or quant_max < limits.max


@register(f"{_LIBRARY}::quantize_per_tensor", when=_is_narrowed)
def quantize_within_range(
    input: Float, scale: float, zero_point: int, quant_min: int, quant_max: int, dtype: Any
) -> Any:
    """QuantizeLinear saturates only at the limits of its type."""
    zero = op.Cast(zero_point, to=dtype)
    return op.Clip(op.QuantizeLinear(input, scale, zero), quant_min, quant_max)


def _rounded(x: Tensor, scale: Any, zero_point: Any, low: Any, high: Any) -> Tensor:
    """Like eager, multiply by the inverse: a division can round to the other side of a half."""
    wide = torch.promote_types(x.dtype, torch.float32)
    inverse, zero_point, low, high = (
        item.to(wide) if isinstance(item, Tensor) else item
        for item in (1 / scale, zero_point, low, high)
    )
    levels: Tensor = (x.to(wide) * inverse).round() + zero_point
    return levels.clamp(low, high)


def _single(value: Any) -> Any:
    return value.reshape(()) if isinstance(value, Tensor) else value


@register([f"{_LIBRARY}::quantize_per_tensor.{name}" for name in ("tensor", "tensor2")])
@register(f"{_LIBRARY}::quantize_per_tensor", fallback=True)
@register(f"{_LIBRARY}::quantize_per_tensor", dtypes=dtypes.HALVES)
@Decomposition
def quantize(
    input: FloatTensor, scale: Any, zero_point: Any, quant_min: Any, quant_max: Any, dtype: Any
) -> Tensor:
    """torchlib takes no parameters from tensors, and QuantizeLinear only a few dtypes."""
    return _rounded(input, *map(_single, (scale, zero_point, quant_min, quant_max))).to(dtype)


@register([f"{_LIBRARY}::dequantize_per_tensor.{name}" for name in ("tensor", "tensor2")])
@register(f"{_LIBRARY}::dequantize_per_tensor", fallback=True)
@Decomposition
def dequantize(
    input: AnyTensor,
    scale: Any,
    zero_point: Any,
    quant_min: Any,
    quant_max: Any,
    dtype: Any,
    *,
    out_dtype: Any = None,
) -> Tensor:
    """torchlib takes no parameters from tensors, and DequantizeLinear only a few dtypes."""
    result = out_dtype or torch.float32
    values: Tensor = (input.to(result) - _single(zero_point)) * _single(scale)
    return values.to(result)


@register(
    [f"aten::fake_quantize_per_tensor_affine{name}" for name in ("", ".tensor_qparams")],
    fallback=True,
)
@Decomposition
def fake_quantize(
    self: FloatTensor, scale: Any, zero_point: Any, quant_min: int, quant_max: int
) -> Tensor:
    """QuantizeLinear has only the ranges of eight bits."""
    scale, zero_point = _single(scale), _single(zero_point)
    if not isinstance(scale, Tensor):
        scale = self.new_full((), scale, dtype=torch.float32)
    steps: Tensor = _rounded(self, scale, zero_point, quant_min, quant_max) - zero_point
    return steps.float().mul(scale.float()).to(self.dtype)


@register("aten::fake_quantize_per_channel_affine", fallback=True)
@Decomposition
def fake_quantize_channels(
    self: FloatTensor,
    scale: FloatTensor,
    zero_point: NumberTensor,
    axis: int,
    quant_min: int,
    quant_max: int,
) -> Tensor:
    """QuantizeLinear has only the ranges of eight bits, and no zero point between integers."""
    shape = [-1 if dim == axis % self.ndim else 1 for dim in range(self.ndim)]
    scale, zero_point = scale.reshape(shape).float(), zero_point.reshape(shape)
    if zero_point.is_floating_point():
        levels = _rounded(self * (1 / scale) + zero_point, 1.0, 0, quant_min, quant_max)
    else:
        levels = _rounded(self, scale, zero_point, quant_min, quant_max)
    return ((levels - zero_point).float() * scale).to(self.dtype)


@register(f"{_LIBRARY}::quantize_per_channel_group")
@Decomposition
def quantize_groups(
    input: FloatTensor,
    scales: FloatTensor,
    zero_points: NumberTensor,
    quant_min: int,
    quant_max: int,
    dtype: Any,
    group_size: int,
) -> Tensor:
    """torch's kernel branches on values, to look for NaN."""
    groups = torch.arange(input.shape[1]) // group_size
    scales, zero_points = (item.reshape(input.shape[0], -1) for item in (scales, zero_points))
    levels = input * (1 / scales).index_select(1, groups) + zero_points.index_select(1, groups)
    return levels.round().clamp(quant_min, quant_max).to(dtype)


@register([f"{_LIBRARY}::choose_qparams{name}.tensor" for name in ("", "_symmetric")])
@Decomposition
def choose_parameters(
    input: FloatTensor,
    quant_min: int,
    quant_max: int,
    eps: float,
    dtype: Any,
    *,
    aten_operator: Any,
) -> tuple[Tensor, Tensor]:
    """torch's kernel branches on values, to check their range. The range always holds zero."""
    low, high = input.min().clamp(max=0).reshape(1), input.max().clamp(min=0).reshape(1)
    if "symmetric" in aten_operator.name():
        scale = (torch.maximum(-low, high) / ((quant_max - quant_min) / 2)).float().clamp(min=eps)
        zero_point = torch.full_like(scale, 128 if dtype is torch.uint8 else 0)
    else:
        scale = ((high - low) / (quant_max - quant_min)).float().clamp(min=eps)
        zero_point = (quant_min - (low / scale).round()).clamp(quant_min, quant_max)
    return scale.double(), zero_point.long()


@register(
    [
        f"{_LIBRARY}::choose_qparams_per_token_asymmetric",
        f"{_LIBRARY}::quantize_per_token",
        f"{_LIBRARY}::dequantize_per_token",
        f"{_LIBRARY}::dequantize_per_channel_group",
    ]
)
@Decomposition
def by_python_kernel(input: AnyTensor, *args: Any, aten_operator: Any, **kwargs: Any) -> Any:
    """Eager computes these in Python, through operators that can be exported."""
    return internals.call_kernel(aten_operator, input, *args, **kwargs)
