"""Lets a dynamic axis of an attention mask be 1. torch would take it to equal the scores' axis."""

from typing import Any

from torch import Tensor
from torch.export import ExportedProgram
from torch.nn import functional

from dispatch.overloads.attention import broadcast_mask
from dispatch.overloads.vocabulary import aten, is_static


def occur_in(program: ExportedProgram) -> bool:
    """Say whether an input of dynamic size is handed to attention as its mask."""
    calls = program.graph.find_nodes(
        op="call_function", target=aten.scaled_dot_product_attention.default
    )
    return any(
        mask is not None and mask.op == "placeholder" and not is_static(*mask.meta["val"].shape)
        for call in calls
        for mask in call.args[3:4]
    )


def _attention(
    query: Tensor, key: Tensor, value: Tensor, attn_mask: Any = None, *args: Any, **kwargs: Any
) -> Tensor:
    if attn_mask is not None and key.ndim == query.ndim >= attn_mask.ndim:
        scores = *query.shape[:-1], key.shape[-2]
        for axis in range(-attn_mask.ndim, 0):
            size, wanted = attn_mask.shape[axis], scores[axis]
            if not is_static(size) and str(size) != str(wanted):
                attn_mask = broadcast_mask(attn_mask, axis, wanted)
    return functional.scaled_dot_product_attention(query, key, value, attn_mask, *args, **kwargs)


SUBSTITUTES = {functional.scaled_dot_product_attention: _attention}
