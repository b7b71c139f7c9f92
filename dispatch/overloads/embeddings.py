"""Embeddings: bags of rows, and rows that are renormalised."""

import math
from typing import Any

import torch

from dispatch.graph.assumptions import is_finite
from dispatch.matching.overload import Decomposition
from dispatch.overloads.registering import register
from dispatch.overloads.types import Float, FloatTensor, Integer, IntegerTensor
from dispatch.overloads.vocabulary import (
    FLOAT,
    HALVES,
    INT64,
    Tensor,
    Value,
    op,
    size_of,
)

_SUM, _MEAN, _MAX = range(3)


@register("aten::embedding_renorm", when=lambda norm_type: not 0 < norm_type < math.inf)
@Decomposition
def embedding_renorm(
    self: FloatTensor, indices: IntegerTensor, max_norm: float, norm_type: float
) -> Tensor:
    """torchlib's formula holds only for norms of a finite, positive order."""
    rows = self[indices.reshape(-1)]
    norms = torch.linalg.vector_norm(rows, norm_type, dim=1, keepdim=True)
    rows = torch.where(norms > max_norm, rows * (max_norm / (norms + 1e-7)), rows)
    return self.index_put((indices.reshape(-1),), rows)


def _reduce_bags(weight: Value, table: Value, factors: Value, mode: int) -> Value:
    """Reduce bags of one length, which is not 0. `table` has a row of indices for each."""
    rows = op.Gather(weight, table)
    if rows.dtype in HALVES:
        rows = op.Cast(rows, to=FLOAT)
    if factors is not None:
        rows *= op.Unsqueeze(op.CastLike(factors, rows), [-1])
    if mode != _MAX:
        total = op.ReduceSum(rows, [1], keepdims=0)
        mean = total / op.CastLike(size_of(table, 1), total)
        return op.CastLike(total if mode == _SUM else mean, weight)
    if is_finite():
        return op.CastLike(op.ReduceMax(rows, [1], keepdims=0), weight)
    # Eager starts from the first row and takes what is greater, so only a NaN there stays.
    rest = op.ReduceMax(op.Where(op.IsNaN(rows), -math.inf, rows), [1], keepdims=0)
    return op.CastLike(op.Max(op.Gather(rows, 0, axis=1), rest), weight)


def _without_padding(indices: Value, bounds: Value, factors: Value, padding: int) -> Any:
    is_kept = op.Not(op.Equal(indices, padding))
    kept_before = op.Pad(op.CumSum(op.Cast(is_kept, to=INT64), 0), [1, 0])
    if factors is not None:
        factors = op.Compress(factors, is_kept, axis=0)
    return op.Compress(indices, is_kept, axis=0), op.Gather(kept_before, bounds), factors


@register(
    [
        "aten::embedding_bag.padding_idx",
        "aten::embedding_bag",
        "aten::_embedding_bag",
        "aten::_embedding_bag_forward_only",
    ]
)
def embedding_bag(
    weight: Float,
    indices: Integer,
    offsets: Integer,
    scale_grad_by_freq: bool,
    mode: int,
    sparse: bool,
    per_sample_weights: Float | None,
    include_last_offset: bool,
    padding_idx: int | None = None,
    *,
    aten_operator: Any,
) -> list[Value]:
    """torchlib takes a step for every bag, and is wrong for empty ones.

    Here all bags of one length are reduced together, so there is a step for each length.
    """
    factors, bounds = per_sample_weights, op.Cast(offsets, to=INT64)
    if not include_last_offset:
        bounds = op.Concat(bounds, size_of(indices, 0), axis=0)
    # A negative index counts from the end, but in the private operators it means none.
    if padding_idx is not None and (padding_idx >= 0 or "::_" not in aten_operator.name()):
        padding = op.CastLike(op.Mod(padding_idx, size_of(weight, 0)), indices)
        indices, bounds, factors = _without_padding(indices, bounds, factors, padding)
    starts = op.Slice(bounds, [0], [-1])
    lengths = op.Slice(bounds, [1], size_of(bounds, 0)) - starts

    def longest_below(limit: Value) -> Value:
        return op.ReduceMax(op.Pad(op.Where(lengths < limit, lengths, 0), [1, 0]), keepdims=0)

    def step(_: Value, __: Value, length: Value, result: Value) -> list[Value]:
        bags = op.Reshape(op.NonZero(op.Equal(lengths, length)), [-1, 1])
        places = op.Gather(starts, bags) + op.Range(0, length, 1)
        chosen = None if factors is None else op.Gather(factors, places)
        reduced = _reduce_bags(weight, op.Gather(indices, places), chosen, mode)
        following = longest_below(length)
        return [following > 0, following, op.ScatterND(result, bags, reduced)]

    shape = op.Concat(size_of(starts, 0), size_of(weight, 1), axis=0)
    longest = longest_below(size_of(indices, 0) + 1)
    _, result = op.Loop(
        None, longest > 0, longest, op.Expand(op.CastLike(0, weight), shape), body=step
    )
    return [result]
