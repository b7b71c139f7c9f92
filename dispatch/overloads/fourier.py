"""Fourier transforms, at the lengths that the built-in functions get wrong."""

from typing import Any

import torch
from onnxscript.function_libs.torch_lib.ops import core, fft

from dispatch.matching.overload import Decomposition
from dispatch.overloads.registering import emits, register
from dispatch.overloads.types import FloatTensor
from dispatch.overloads.vocabulary import Tensor, aten, is_static, positions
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
    return is_static(last_dim_size) and _loses_digits(self, *leading, last_dim_size)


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


# A supplement hides the built-in function, which a target without float64 still needs.
for _name, _built_in, _is_complex, _when in [
    ("aten::_fft_r2c", fft.aten__fft_r2c, False, _transform_loses_digits),
    ("aten::_fft_c2c", fft.aten__fft_c2c, True, _transform_loses_digits),
    ("aten::_fft_c2r", fft.aten__fft_c2r, True, _inverse_loses_digits),
    ("aten::stft", core.aten_stft, False, _frames_lose_digits),
]:
    emits(_name, complex=_is_complex, when=_when, fallback=True)(_built_in)


@register("aten::_fft_c2r", complex=True, when=lambda last_dim_size: not is_static(last_dim_size))
@Decomposition
def inverse_real_transform(
    self: FloatTensor, dim: list[int], normalization: int, last_dim_size: int
) -> Any:
    """Mirror the half spectrum: ONNX infers a wrong shape for a DFT of dynamic length."""
    *leading, last = dim
    if leading:
        self = aten._fft_c2c(self, leading, normalization, False)
    index = torch.arange(last_dim_size, device=self.device)
    full = self.index_select(last, torch.minimum(index, last_dim_size - index))
    imaginary = torch.where(positions(full, last) * 2 > last_dim_size, -full.imag, full.imag)
    return aten._fft_c2c(torch.complex(full.real, imaginary), [last], normalization, False).real
