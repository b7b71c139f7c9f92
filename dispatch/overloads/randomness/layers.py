"""Layers that draw random numbers: dropout, attention with it, RReLU and fractional pooling."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from dispatch.matching.overload import Decomposition
from dispatch.overloads.randomness import source
from dispatch.overloads.registering import register
from dispatch.overloads.types import FloatTensor, RealTensor
from dispatch.overloads.vocabulary import Tensor, aten, positions


def _wide(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


@register("aten::native_dropout", when=lambda train: train is not False)
@Decomposition
def native_dropout(input: FloatTensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    """Runtimes take a Dropout node for a leftover of training, and remove it."""
    is_kept = torch.rand_like(input, dtype=torch.float32) >= p
    scale = 1 / (1 - p) if p < 1 else 0.0
    return (_wide(input) * is_kept * scale).to(input.dtype), is_kept


@register("aten::scaled_dot_product_attention", when=lambda dropout_p: dropout_p > 0)
@Decomposition
def attention_with_dropout(
    query: FloatTensor,
    key: FloatTensor,
    value: FloatTensor,
    attn_mask: RealTensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """The built-in functions ignore `dropout_p`, or write a node that runtimes remove."""
    if enable_gqa:
        key, value = (
            item.index_select(-3, positions(query, -3).flatten() // _group(query, item))
            for item in (key, value)
        )
    scores = _wide(query) @ _wide(key).mT
    scores = scores / torch.sym_sqrt(query.shape[-1]) if scale is None else scores * scale
    if is_causal:
        scores = scores.masked_fill(positions(scores, -1) > positions(scores, -2), -math.inf)
    if attn_mask is not None and attn_mask.dtype is torch.bool:
        scores = scores.where(attn_mask, -math.inf)
    elif attn_mask is not None:
        scores = scores + attn_mask
    weights = scores.softmax(-1)
    if attn_mask is not None:
        weights = weights.masked_fill((scores == -math.inf).all(-1, keepdim=True), 0)
    weights, _ = aten.native_dropout(weights, dropout_p, True)
    return (weights @ _wide(value)).to(query.dtype)  # type: ignore[no-any-return]


def _group(query: Tensor, shared: Tensor) -> int:
    """Return how many of the query's heads share one of a key or value."""
    return query.shape[-3] // shared.shape[-3]


@register("aten::rrelu_with_noise_functional")
@Decomposition
def rrelu(
    self: FloatTensor,
    noise: FloatTensor,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    generator: Any = None,
) -> tuple[Tensor, Tensor]:
    """It has no built-in function. The second result is the slope of each element."""
    source.require_default(generator)
    if not training:
        return torch.nn.functional.leaky_relu(self, (lower + upper) / 2), noise.clone()
    slopes = torch.where(self <= 0, aten.uniform(self, lower, upper), 1)
    return self * slopes, slopes


@register(["aten::fractional_max_pool2d", "aten::fractional_max_pool3d"])
@Decomposition
def fractional_max_pool(
    self: FloatTensor,
    kernel_size: Sequence[int],
    output_size: Sequence[int],
    random_samples: FloatTensor,
) -> tuple[Tensor, Tensor]:
    """It has no built-in function. Pool at every position, then pick those that the samples say."""
    rank = len(kernel_size)
    pool = aten.max_pool2d_with_indices if rank == 2 else aten.max_pool3d_with_indices
    values, indices = pool(self, kernel_size, [1] * rank)
    samples = random_samples
    if self.ndim == rank + 2:
        # There may be more samples than images.
        samples = samples.index_select(0, torch.arange(self.shape[0], device=self.device))
    else:
        samples = samples[0]
    for axis, count in enumerate(output_size):
        dim = axis - rank
        # Eager takes the width's sample first in two dimensions, and last in three.
        sample = samples[..., 1 - axis if rank == 2 else axis]
        starts = _starts(sample[(..., *[None] * rank)], values.shape[dim] - 1, count, dim)
        shape = [*values.shape]
        shape[dim] = count
        values, indices = (item.gather(dim, starts.expand(shape)) for item in (values, indices))
    return values, indices


def _starts(sample: Tensor, last: int, count: int, dim: int) -> Tensor:
    """Return where each of `count` windows starts, rounding in the sample's dtype as eager does."""
    steps = torch.arange(count, device=sample.device)[(..., *[None] * (-1 - dim))]
    distance, gaps = (sample.new_full((), size) for size in (last, max(count - 1, 1)))
    stride = distance / gaps
    starts = ((steps.to(sample.dtype) + sample) * stride).long() - (sample * stride).long()
    return torch.where(steps == count - 1, last, starts)
