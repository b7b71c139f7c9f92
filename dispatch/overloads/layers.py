"""Attention, normalisation, embeddings, losses and distances."""

import math
from typing import Any

import torch
from onnxscript.function_libs.torch_lib.ops import core

from dispatch.overloads.registering import adapts, composes, decomposed, emits
from dispatch.overloads.vocabulary import (
    BOOL,
    DOUBLE,
    FLOAT,
    INT32,
    Tensor,
    Value,
    aten,
    moved_last,
    op,
    positions,
    size_of,
)


def _repeat_heads(x: Value, query: Value) -> Value:
    if x.shape[-3] == query.shape[-3]:
        return x
    heads = op.Squeeze(size_of(query, -3))
    group = op.Div(heads, op.Squeeze(size_of(x, -3)))
    return op.Gather(x, op.Div(op.Range(0, heads, 1), group), axis=-3)


@emits("scaled_dot_product_attention", when=lambda dropout_p: not dropout_p)
def attention(
    query: Value,
    key: Value,
    value: Value,
    attn_mask: Value = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Value:
    """Any rank, a mask of any float type, and zeros for a query that may attend to nothing."""
    if enable_gqa:
        key, value = _repeat_heads(key, query), _repeat_heads(value, query)
    if scale is None:
        width = op.Cast(
            op.Squeeze(size_of(query, -1)), to=DOUBLE if query.dtype is DOUBLE else FLOAT
        )
        scale = op.Reciprocal(op.Sqrt(width))
    scores = op.MatMul(query * op.CastLike(scale, query), moved_last(key, -1, -2))
    if is_causal:
        rows, columns = (op.Range(0, op.Squeeze(size_of(item, -2)), 1) for item in (query, key))
        scores = op.Where(op.Unsqueeze(rows, [1]) >= columns, scores, -math.inf)
    if attn_mask is None:
        return op.MatMul(op.Softmax(scores, axis=-1), value)
    if attn_mask.dtype is BOOL:
        scores = op.Where(attn_mask, scores, -math.inf)
        is_blind = op.Equal(op.ReduceMax(op.Cast(attn_mask, to=INT32), [-1]), 0)
    else:
        attn_mask = op.CastLike(attn_mask, query)
        scores += attn_mask
        is_blind = op.Equal(op.ReduceMax(attn_mask, [-1]), -math.inf)
    return op.Where(is_blind, 0, op.MatMul(op.Softmax(scores, axis=-1), value))


@composes("_scaled_dot_product_flash_attention_for_cpu", when=lambda dropout_p: not dropout_p)
def attention_with_log_sums(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> tuple[Tensor, Tensor]:
    """The built-in function returns zeros for the second result."""
    wide = torch.promote_types(query.dtype, torch.float32)
    keys = key.repeat_interleave(query.shape[1] // key.shape[1], 1).to(wide)
    scores = query.to(wide) @ keys.mT * (query.shape[-1] ** -0.5 if scale is None else scale)
    if attn_mask is not None:
        scores = scores + attn_mask
    if is_causal:
        scores = scores.masked_fill(positions(scores, -1) > positions(scores, -2), -math.inf)
    result = aten.scaled_dot_product_attention(
        query, key, value, attn_mask, 0.0, is_causal, scale=scale, enable_gqa=True
    )
    return result, scores.logsumexp(-1)


adapts("hardtanh_backward")(decomposed)
adapts(
    """native_batch_norm _native_batch_norm_legit _native_batch_norm_legit.no_stats
    _native_batch_norm_legit_functional""",
    when=lambda training: training,
)(decomposed)
adapts(
    "cross_entropy_loss",
    when=lambda self, target, label_smoothing: (
        label_smoothing or target.is_floating_point() or self.ndim == 1
    ),
)(decomposed)
# With beta=0, eager ignores the addend even where it is NaN.
adapts("addmm addmv addr baddbmm", when=lambda beta: beta == 0)(decomposed)


@composes("addbmm", when=lambda beta: beta == 0)
def addbmm(self: Tensor, batch1: Tensor, batch2: Tensor, *, beta: float, alpha: float) -> Tensor:
    return (torch.bmm(batch1, batch2).sum(0) * alpha).to(self.dtype)


@composes("embedding_renorm", when=lambda norm_type: not 0 < norm_type < math.inf)
def embedding_renorm(self: Tensor, indices: Tensor, max_norm: float, norm_type: float) -> Tensor:
    rows = self[indices.reshape(-1)]
    norms = torch.linalg.vector_norm(rows, norm_type, dim=1, keepdim=True)
    rows = torch.where(norms > max_norm, rows * (max_norm / (norms + 1e-7)), rows)
    return self.index_put((indices.reshape(-1),), rows)


@composes("embedding_bag _embedding_bag _embedding_bag_forward_only")
def embedding_bag(
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool,
    mode: int,
    sparse: bool,
    per_sample_weights: Tensor | None,
    include_last_offset: bool,
    padding_idx: int | None = None,
) -> list[Tensor]:
    """Scatter each row into its bag. Padding goes to one more bag, which is dropped."""
    count = offsets.shape[0] - include_last_offset
    places = torch.arange(indices.shape[0], device=indices.device)
    bags = torch.searchsorted(offsets.long(), places, right=True) - 1
    if padding_idx is not None and padding_idx >= 0:
        bags = torch.where(indices == padding_idx, count, bags)
    rows = weight[indices].to(torch.promote_types(weight.dtype, torch.float32))
    if per_sample_weights is not None:
        rows = rows * per_sample_weights[:, None]
    empty, reduce = rows.new_zeros(count + 1, rows.shape[1]), ("sum", "mean", "amax")[mode]
    filled = empty.scatter_reduce(
        0, bags[:, None].expand_as(rows), rows, reduce, include_self=False
    )
    return [filled[:count].to(weight.dtype)]


@composes("embedding_bag.padding_idx")
def embedding_bag_with_padding(weight: Tensor, *args: Any) -> list[Tensor]:
    """Here a negative padding index counts from the end. In the private operators it means none."""
    *others, padding = args
    return embedding_bag(weight, *others, None if padding is None else padding % weight.shape[0])  # type: ignore[call-arg]


@composes("_cdist_forward")
def distances(x1: Tensor, x2: Tensor, p: float, compute_mode: int | None) -> Any:
    return torch.linalg.vector_norm(x1.unsqueeze(-2) - x2.unsqueeze(-3), p, dim=-1)


@composes("_pdist_forward")
def pair_distances(self: Tensor, p: float) -> Any:
    first, second = torch.triu_indices(self.shape[0], self.shape[0], 1, device=self.device)
    return torch.linalg.vector_norm(self[first] - self[second], p, dim=-1)


emits("grid_sampler_3d")(core.aten_grid_sampler)
