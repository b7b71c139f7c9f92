"""Lets a dynamic axis of an attention mask be 1. torch would take it to equal the scores' axis."""

from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.nn import functional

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
            if not is_static(size) and not is_static(wanted) and str(size) != str(wanted):
                # A size that is neither 1 nor the wanted one, which eager refuses, ends the run.
                places = torch.arange(wanted)
                is_one, is_wanted = (
                    torch.scalar_tensor(size, dtype=torch.int64) == n for n in (1, wanted)
                )
                rows = torch.where(is_wanted, places, torch.where(is_one, 0, size))
                attn_mask = attn_mask.index_select(axis, rows)
    return functional.scaled_dot_product_attention(query, key, value, attn_mask, *args, **kwargs)


SUBSTITUTES = {functional.scaled_dot_product_attention: _attention}
