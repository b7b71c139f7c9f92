"""The fast path of torch's transformer layers, which eager takes in inference and capture never.

On it, TransformerEncoder leaves padded positions out and gives zeros for them.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.nn import MultiheadAttention, TransformerEncoder


@contextlib.contextmanager
def zeroing_padding(model: torch.nn.Module) -> Iterator[None]:
    """While this is active, each encoder of the model gives what its fast path would."""
    with contextlib.ExitStack() as stack:
        for encoder in model.modules():
            if isinstance(encoder, TransformerEncoder) and _has_fast_path(encoder):
                _hook(encoder, stack)
        yield


def without_fast_paths_nan(
    model: torch.nn.Module, results: list[torch.Tensor], rerun: Callable[[], list[torch.Tensor]]
) -> list[torch.Tensor]:
    """Put the slow path's value in the place of each NaN among eager's results.

    For a query that sees no key, eager gives NaN only on the fast path.
    """
    has_attention = any(isinstance(layer, MultiheadAttention) for layer in model.modules())
    is_enabled = has_attention and torch.backends.mha.get_fastpath_enabled()
    if not is_enabled or not any(item.ne(item).any() for item in results):
        return results
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        slow = rerun()
    finally:
        torch.backends.mha.set_fastpath_enabled(True)
    if [item.shape for item in slow] != [item.shape for item in results]:
        return slow
    return [new.where(old.ne(old), old) for old, new in zip(results, slow, strict=True)]


def _has_fast_path(encoder: Any) -> bool:
    is_allowed = torch.backends.mha.get_fastpath_enabled() and not encoder.layers[0].training
    is_torchs = type(encoder).forward is TransformerEncoder.forward
    return is_torchs and is_allowed and getattr(encoder, "use_nested_tensor", False)


def _hook(encoder: Any, stack: contextlib.ExitStack) -> None:
    def zero(layer: Any, args: Any, kwargs: Any, result: torch.Tensor) -> torch.Tensor:
        padding = kwargs.get("src_key_padding_mask")
        if padding is None or kwargs.get("src_mask") is not None or result.ndim != 3:
            return result
        is_padding = padding != 0
        # Eager takes the slow path unless all padding is at the end.
        has_gap = (is_padding.cumsum(1) > 0) & ~is_padding
        return result.masked_fill((is_padding & ~has_gap.any()).unsqueeze(-1), 0)

    stack.enter_context(encoder.layers[-1].register_forward_hook(zero, with_kwargs=True))
