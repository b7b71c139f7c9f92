"""Fourier transforms. A complex tensor has its two parts in a last axis, as DFT wants them."""

from collections.abc import Sequence
from typing import Any

import torch

from dispatch._torch.internals import statically_known_true
from dispatch.matching.overload import Decomposition
from dispatch.overloads.registering import register
from dispatch.overloads.types import AnyTensor, Float, Size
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

_PUBLIC_TRANSFORMS = [
    f"aten::fft_{kind}{rank}"
    for kind in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft")
    for rank in ("", "2", "n")
]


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
    """torchlib's one-sided inverse DFT is in few runtimes, and has no right dynamic shape.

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
    return _normalised(
        op.Squeeze(op.Slice(x, [0], [1], [-1]), [-1]), count_of(x, dim), normalization, True
    )


def _unsettled_sizes(x: Tensor, lengths: Any, dim: Any, operator: Any) -> dict[int, Any]:
    """Return the size that each dimension must be given, where it may be too short or too long."""
    if lengths is None:
        return {}
    if not isinstance(lengths, Sequence):
        lengths, dim = [lengths], [dim]
    dims = list(range(-len(lengths), 0) if dim is None else dim)
    pairs = zip(dims, lengths, strict=True)
    sizes = {axis: size for axis, size in pairs if not statically_known_true(size == -1)}
    if operator.name().startswith(("aten::fft_irfft", "aten::fft_hfft")) and dims[-1] in sizes:
        sizes[dims[-1]] = sizes[dims[-1]] // 2 + 1
    return {
        axis: size
        for axis, size in sizes.items()
        if not is_static(size, x.shape[axis]) and not statically_known_true(size == x.shape[axis])
    }


@register(_PUBLIC_TRANSFORMS)
@register(_PUBLIC_TRANSFORMS, complex=True)
@Decomposition
def transform_at_length(self: AnyTensor, *args: Any, aten_operator: Any) -> Any:
    """torch's decomposition either cuts or pads a dynamic dimension, as the example needs."""
    lengths, dim, _ = args
    for axis, size in _unsettled_sizes(self, lengths, dim, aten_operator).items():
        shape = [*self.shape]
        shape[axis] = size
        padded = torch.cat([self, self.new_zeros(shape)], axis)
        self = padded.index_select(axis, torch.arange(size, device=self.device))
    # Not `by_torch`, whose decomposition ends in primitives that have no overload.
    return aten_operator.decompose(self, *args)
