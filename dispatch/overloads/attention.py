"""Scaled dot-product attention. A query that may attend to nothing gets zeros."""

import math
from typing import Any

import torch
from onnxscript import opset23

from dispatch._torch.internals import statically_known_true, sym_eq
from dispatch.graph.reading import CLEARS
from dispatch.matching.overload import Decomposition
from dispatch.overloads.branching import provided_that
from dispatch.overloads.registering import register
from dispatch.overloads.types import Float, FloatTensor, Real, Size
from dispatch.overloads.vocabulary import (
    BOOL,
    DOUBLE,
    FLOAT,
    INT64,
    Tensor,
    Value,
    aten,
    in_full_precision,
    moved_last,
    op,
    positions,
    size_of,
)


def _is_same_size(first: Any, second: Any) -> bool:
    """Two sizes without a name compare equal, though nothing is known about them."""
    return first == second and getattr(first, "value", first) is not None


def _repeat_heads(x: Value, query: Value) -> Value:
    if _is_same_size(x.shape[-3], query.shape[-3]):
        return x
    heads = op.Squeeze(size_of(query, -3))
    group = op.Div(heads, op.Squeeze(size_of(x, -3)))
    return op.Gather(x, op.Div(op.Range(0, heads, 1), group), axis=-3)


def _default_scale(query: Value) -> Value:
    if type(query.shape[-1]) is int:
        return max(query.shape[-1], 1) ** -0.5
    width = op.Cast(op.Squeeze(size_of(query, -1)), to=DOUBLE if query.dtype is DOUBLE else FLOAT)
    return op.Reciprocal(op.Sqrt(width))


def _as_bias(allowed: Value, query: Value) -> Value:
    return op.Where(allowed, op.CastLike(0, query), op.CastLike(-math.inf, query))


def _bias_and_sight(mask: Value, query: Value) -> tuple[Value, Value]:
    """Return what to add to the scores, and 1 or 0 for whether each query sees any key.

    A blind query is let see everything, so that its softmax has no NaN. All this works on the
    mask, which is smaller than the scores and the same in every layer.
    """
    if not len(mask.shape):
        mask = op.Unsqueeze(mask, [0])
    if mask.dtype is BOOL:
        sees = op.ReduceSum(op.Cast(mask, to=FLOAT), [-1]) > 0
        return _as_bias(op.Or(mask, op.Not(sees)), query), op.CastLike(sees, query)
    mask = op.CastLike(mask, query)
    is_blind = op.Equal(op.ReduceMax(mask, [-1]), -math.inf)
    return op.Max(mask, _as_bias(is_blind, query)), op.CastLike(op.Not(is_blind), query)


@register("aten::scaled_dot_product_attention", when=lambda dropout_p: not dropout_p)
@in_full_precision
def attention(
    query: Float,
    key: Float,
    value: Float,
    attn_mask: Real | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: Any = None,
    enable_gqa: bool = False,
) -> Value:
    """torchlib takes only four dimensions, and is wrong for a query that may attend to nothing."""
    if enable_gqa:
        key, value = _repeat_heads(key, query), _repeat_heads(value, query)
    factor = op.CastLike(_default_scale(query) if scale is None else scale, query)
    scores = op.MatMul(query * factor, moved_last(key, -1, -2))
    if is_causal:
        rows, columns = (op.Range(0, op.Squeeze(size_of(item, -2)), 1) for item in (query, key))
        future = _as_bias(op.Unsqueeze(rows, [1]) >= columns, query)
        if attn_mask is None:
            scores += future
        elif attn_mask.dtype is BOOL:
            attn_mask = future + _as_bias(attn_mask, query)
        else:
            attn_mask = future + op.CastLike(attn_mask, query)
    if attn_mask is None:
        return op.MatMul(op.Softmax(scores, axis=-1), value)
    bias, sight = _bias_and_sight(attn_mask, query)
    result = op.MatMul(op.Softmax(scores + bias, axis=-1), value) * sight
    result.producer().meta[CLEARS] = True
    return result


def _fits_one_node(
    query: Tensor, key: Tensor, value: Tensor, dropout_p: float, *, scale: Any, enable_gqa: bool
) -> bool:
    """Attention broadcasts no batch, and takes the root of its scale."""
    if dropout_p or {query.ndim, key.ndim, value.ndim} != {4}:
        return False
    shared = 1 if enable_gqa else 2
    return (
        (scale is None or (isinstance(scale, int | float) and scale > 0))
        and statically_known_true(sym_eq(tuple(query.shape[:shared]), tuple(key.shape[:shared])))
        and statically_known_true(sym_eq(tuple(key.shape[:2]), tuple(value.shape[:2])))
    )


@register("aten::scaled_dot_product_attention", when=_fits_one_node, since_opset=23)
def attention_as_one_node(
    query: Float,
    key: Float,
    value: Float,
    attn_mask: Real | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Value:
    """torch's function hands over a mask as it is, but Attention pads a short one."""
    if attn_mask is not None:
        if attn_mask.dtype is not BOOL:
            attn_mask = op.CastLike(attn_mask, query)
        lengths = query.shape[2], key.shape[2]
        if len(attn_mask.shape) < 2 or not all(map(_is_same_size, attn_mask.shape[-2:], lengths)):
            attn_mask = op.Expand(attn_mask, op.Concat(size_of(query, 2), size_of(key, 2), axis=0))
    return opset23.Attention(query, key, value, attn_mask, scale=scale, is_causal=is_causal)[0]


@register("aten::_scaled_dot_product_flash_attention_for_cpu", when=lambda dropout_p: not dropout_p)
@Decomposition
def attention_with_log_sums(
    query: FloatTensor,
    key: FloatTensor,
    value: FloatTensor,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    attn_mask: FloatTensor | None = None,
    scale: float | None = None,
) -> tuple[Tensor, Tensor]:
    """torchlib returns zeros for the second result."""
    wide = torch.promote_types(query.dtype, torch.float32)
    shared_heads = positions(query, 1).flatten() * key.shape[1] // query.shape[1]
    keys = key.index_select(1, shared_heads).to(wide)
    scores = query.to(wide) @ keys.mT * (query.shape[-1] ** -0.5 if scale is None else scale)
    if attn_mask is not None:
        scores = scores + attn_mask
    if is_causal:
        scores = scores.masked_fill(positions(scores, -1) > positions(scores, -2), -math.inf)
    result = aten.scaled_dot_product_attention(
        query, key, value, attn_mask, 0.0, is_causal, scale=scale, enable_gqa=True
    )
    return result, scores.logsumexp(-1)


@torch.library.custom_op("dispatch::broadcast_mask", mutates_args=())
def broadcast_mask(mask: Tensor, dim: int, size: int) -> Tensor:
    """Like `expand` along one axis, but capture does not ask whether that axis has the size 1."""
    return mask.expand(*mask.shape[:dim], size, *mask.shape[dim:][1:]).clone()


@broadcast_mask.register_fake
def _(mask: Tensor, dim: int, size: int) -> Tensor:
    return mask.new_empty(*mask.shape[:dim], size, *mask.shape[dim:][1:])


@register("dispatch::broadcast_mask")
def expand_mask(mask: Real, dim: int, size: Size) -> Value:
    """Expand alone would also broadcast the scores, where eager raises."""
    own, wanted = size_of(mask, dim), op.Reshape(op.Cast(size, to=INT64), [1])
    fits = op.Or(op.Equal(own, wanted), op.Equal(own, 1))
    wanted = provided_that(fits, "a mask that broadcasts to attention's scores", wanted)
    return op.Expand(mask, op.Concat(wanted, *[[1]] * (-dim - 1), axis=0))
