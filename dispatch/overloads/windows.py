"""Window functions. Their arguments are always static, so eager computes them as constants."""

from typing import Any

import torch

from dispatch.overloads.registering import adapts
from dispatch.torch_internals import real_tensors


@adapts(
    """bartlett_window bartlett_window.periodic blackman_window blackman_window.periodic
    hamming_window hamming_window.periodic hamming_window.periodic_alpha
    hamming_window.periodic_alpha_beta hann_window kaiser_window kaiser_window.periodic
    kaiser_window.beta"""
)
def constant_window(overload: Any, *args: Any, dtype: Any = None, **_: Any) -> Any:
    """ONNX's Hamming window has other coefficients, and none of its windows is 1 at length 1."""
    with real_tensors():
        window = overload(*args, dtype=dtype, device="cpu")
    return torch.tensor(window.tolist(), dtype=window.dtype)
