"""Fourier transforms, at the lengths that the built-in functions get wrong."""

from collections.abc import Sequence
from typing import Any

import torch
from onnxscript.function_libs.torch_lib.ops import core

from dispatch.matching.overload import Decomposition
from dispatch.overloads.registering import register
from dispatch.overloads.types import Float, FloatTensor, Size
from dispatch.overloads.vocabulary import (
    DOUBLE,
    FLOAT,
    INT64,
    Tensor,
    Value,
    count_of,
    is_static,
    op,
)
from dispatch.torch_internals import pytree

_WIDER = {torch.float32: torch.float64, torch.complex64: torch.complex128}
_NARROWER = {wide: narrow for narrow, wide in _WIDER.items()}


def _loses_digits(signal: Tensor, *lengths: Any) -> bool:
    """ONNX Runtime's float32 error grows fast with a length that is not a power of two."""
    return signal.dtype in _WIDER and not (
        is_static(*lengths) and all(length.bit_count() == 1 for length in lengths)
    )


def _transform_loses_digits(self: Tensor, dim: list[int]) -> bool:
    return _loses_digits(self, *(self.shape[axis] for axis in dim))


def _inverse_loses_digits(self: Tensor, dim: list[int], last_dim_size: int) -> bool:
    leading = (self.shape[axis] for axis in dim[:-1])
    return _loses_digits(self, *leading, last_dim_size)


def _frames_lose_digits(self: Tensor, n_fft: int) -> bool:
    return _loses_digits(self, n_fft)


def _converted(tree: Any, table: dict[torch.dtype, torch.dtype]) -> Any:
    return pytree.tree_map_only(Tensor, lambda item: item.to(table.get(item.dtype)), tree)


@register("aten::_fft_r2c", when=_transform_loses_digits)
@register("aten::_fft_c2c", complex=True, when=_transform_loses_digits)
@register("aten::_fft_c2r", complex=True, when=_inverse_loses_digits)
@register("aten::stft", when=_frames_lose_digits)
@Decomposition
def in_float64(self: FloatTensor, *args: Any, aten_operator: Any) -> Any:
    """A float32 transform loses digits at these lengths."""
    return _converted(aten_operator(*_converted((self, *args), _WIDER)), _NARROWER)


@register("aten::stft", when=_frames_lose_digits, fallback=True)
def short_time_transform(self: Float, *args: Any) -> Value:
    """A supplement hides the built-in function, which a target without float64 still needs."""
    return core.aten_stft(self, *args)


def _transformed(x: Value, dim: int, inverse: bool, onesided: bool = False) -> Value:
    """Transform one dimension. DFT takes the first for a batch, so there must be one before it."""
    if dim == 0:
        return op.Squeeze(_transformed(op.Unsqueeze(x, [0]), 1, inverse, onesided), [0])
    return op.DFT(x, axis=dim, inverse=inverse, onesided=onesided)


def _normalised(x: Value, count: Value, normalization: int, inverse: bool) -> Value:
    """Divide by the count to the power of `normalization` / 2. An inverse DFT has divided once."""
    halves = normalization - 2 * inverse
    if not halves:
        return x
    count = op.Cast(count, to=DOUBLE if x.dtype is DOUBLE else FLOAT)
    factor = op.CastLike(op.Sqrt(count) if halves % 2 else count, x)
    return x / factor if halves > 0 else x * factor


@register("aten::_fft_r2c")
def real_transform(self: Float, dim: Sequence[int], normalization: int, onesided: bool) -> Value:
    """torchlib names each length, and ONNX infers a wrong shape where that is dynamic."""
    *leading, last = dim
    x = _transformed(op.Unsqueeze(self, [-1]), last, False, onesided)
    for axis in leading:
        x = _transformed(x, axis, False)
    return _normalised(x, count_of(self, dim), normalization, False)


@register("aten::_fft_c2c", complex=True)
def complex_transform(self: Float, dim: Sequence[int], normalization: int, forward: bool) -> Value:
    """torchlib scales after each dimension, and takes no empty list of them."""
    x = self
    for axis in dim:
        x = _transformed(x, axis, not forward)
    return _normalised(x, count_of(self, dim), normalization, not forward)


@register("aten::_fft_c2r", complex=True)
def inverse_real_transform(
    self: Float, dim: Sequence[int], normalization: int, last_dim_size: Size
) -> Value:
    """torchlib's one-sided inverse DFT is in few runtimes, and its dynamic shape is inferred wrongly.

    This mirrors the half spectrum, and keeps the real part of the whole one's inverse.
    """
    *leading, last = dim
    x, length = self, op.Cast(last_dim_size, to=INT64)
    for axis in leading:
        x = _transformed(x, axis, True)
    index = op.Range(0, length, 1)
    trailing = list(range(1, len(self.shape) - last))
    is_mirrored = op.Unsqueeze(index * 2 > length, trailing)
    signs = 1 - op.CastLike(is_mirrored, x) * op.CastLike([0, 2], x)
    x = _transformed(op.Gather(x, op.Min(index, length - index), axis=last) * signs, last, True)
    return _normalised(op.Gather(x, 0, axis=-1), count_of(x, dim), normalization, True)
