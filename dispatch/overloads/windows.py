"""Window functions. Their arguments are always static, so eager computes them as constants."""

from typing import Any

import torch

from dispatch._torch.internals import real_tensors
from dispatch.matching.overload import Decomposition
from dispatch.overloads.registering import register


@register(
    [
        "aten::bartlett_window",
        "aten::bartlett_window.periodic",
        "aten::blackman_window",
        "aten::blackman_window.periodic",
        "aten::hamming_window",
        "aten::hamming_window.periodic",
        "aten::hamming_window.periodic_alpha",
        "aten::hamming_window.periodic_alpha_beta",
        "aten::hann_window",
        "aten::kaiser_window",
        "aten::kaiser_window.periodic",
        "aten::kaiser_window.beta",
    ]
)
@Decomposition
def constant_window(*args: Any, aten_operator: Any, dtype: Any = None, **_: Any) -> Any:
    """ONNX's Hamming window has other coefficients, and none of its windows is 1 at length 1."""
    with real_tensors():
        window = aten_operator(*args, dtype=dtype, device="cpu")
    return torch.tensor(window.tolist(), dtype=window.dtype)
