"""Fake kernels that torch lacks, and without which it captures these calls at one size only."""

import contextlib
import functools
from typing import Any

import torch

_FAKE_QUANTISERS = (
    "fake_quantize_per_tensor_affine_cachemask",
    "fake_quantize_per_channel_affine_cachemask",
    "_fake_quantize_per_tensor_affine_cachemask_tensor_qparams",
)


@functools.cache
def register() -> None:
    """Add them, for the life of the process."""
    for name in _FAKE_QUANTISERS:
        # A later torch may have its own.
        with contextlib.suppress(RuntimeError):
            torch.library.register_fake(f"aten::{name}", _values_and_mask)


def _values_and_mask(x: torch.Tensor, *_: Any) -> tuple[torch.Tensor, torch.Tensor]:
    return torch.empty_like(x), torch.empty_like(x, dtype=torch.bool)
