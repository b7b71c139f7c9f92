"""Losses, activations and sampling, where torchlib lacks a form."""

from typing import Any

from onnxscript.function_libs.torch_lib.ops import core

from dispatch.matching.overload import Decomposition
from dispatch.overloads.registering import register
from dispatch.overloads.types import Float, FloatTensor
from dispatch.overloads.vocabulary import Tensor, Value, by_torch


@register("aten::hardtanh_backward")
@Decomposition
def hardtanh_backward(
    grad_output: FloatTensor, self: FloatTensor, min_val: float, max_val: float
) -> Tensor:
    """torchlib lets the gradient through at the two bounds, where eager does not."""
    return grad_output.masked_fill((self <= min_val) | (self >= max_val), 0)


def _is_beyond_onnx(self: Tensor, target: Tensor, label_smoothing: float) -> bool:
    return bool(label_smoothing) or target.is_floating_point() or self.ndim == 1


@register("aten::cross_entropy_loss", when=_is_beyond_onnx)
@Decomposition
def cross_entropy(self: FloatTensor, *args: Any, aten_operator: Any) -> Any:
    """SoftmaxCrossEntropyLoss has no label smoothing, no soft targets and no unbatched form."""
    return by_torch(aten_operator, self, *args)


@register("aten::grid_sampler_3d")
def grid_sampler_3d(
    input: Float, grid: Float, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> Value:
    """torchlib's function serves volumes too, but is not registered for them."""
    return core.aten_grid_sampler(input, grid, interpolation_mode, padding_mode, align_corners)
