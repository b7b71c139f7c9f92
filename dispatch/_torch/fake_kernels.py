"""Fake kernels that torch lacks, and without which it captures these calls at one size only."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from dispatch._torch import internals


def _values_and_mask(x: torch.Tensor, *_: Any) -> tuple[torch.Tensor, torch.Tensor]:
    return torch.empty_like(x), torch.empty_like(x, dtype=torch.bool)


_KERNELS: dict[str, Any] = {
    "fake_quantize_per_tensor_affine_cachemask": _values_and_mask,
    "fake_quantize_per_channel_affine_cachemask": _values_and_mask,
    "_fake_quantize_per_tensor_affine_cachemask_tensor_qparams": _values_and_mask,
    "_sample_dirichlet": lambda alpha, generator=None: torch.empty_like(alpha),
    "binomial": lambda count, chance, generator=None: count + chance,
}


@contextlib.contextmanager
def registered() -> Iterator[None]:
    """Add each one that neither torch nor the user has added, for the time of the block."""
    with internals.scoped_library("aten", "FRAGMENT") as library:
        for name, kernel in _KERNELS.items():
            try:
                if not internals.has_kernel(f"aten::{name}", "Meta"):
                    torch.library.register_fake(f"aten::{name}", kernel, lib=library)
            except RuntimeError as error:
                raise internals.unsupported(f"takes no fake kernel for {name}", error) from error
        yield
