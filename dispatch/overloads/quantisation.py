"""Quantisation to a narrower range than the integer type's own."""

from typing import Any

import torch
from onnxscript.function_libs.torch_lib.ops import quantized_decomposed

from dispatch.overloads.registering import emits
from dispatch.overloads.vocabulary import Value, op


def _is_narrowed(quant_min: int, quant_max: int, dtype: torch.dtype) -> bool:
    limits = (torch.finfo if dtype.is_floating_point else torch.iinfo)(dtype)
    return quant_min > limits.min or quant_max < limits.max


@emits("quantized_decomposed::quantize_per_tensor", when=_is_narrowed)
def quantize_within_range(
    input: Value, scale: float, zero_point: int, quant_min: int, quant_max: int, dtype: Any
) -> Value:
    """QuantizeLinear saturates only at the limits of its type."""
    quantized = quantized_decomposed.quantized_decomposed_quantize_per_tensor(
        input, scale, zero_point, quant_min, quant_max, dtype
    )
    return op.Clip(quantized, quant_min, quant_max)
