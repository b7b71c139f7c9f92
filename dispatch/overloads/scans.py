"""Running products and extremes, in logarithmically many steps.

After the step with distance d, each element has combined the 2 * d elements that end at it.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
import torch

from dispatch import dtypes
from dispatch.graph.assumptions import is_finite
from dispatch.matching.overload import Decomposition
from dispatch.overloads.bits import scaled, to_bits
from dispatch.overloads.branching import is_large, quick_if_all
from dispatch.overloads.registering import register
from dispatch.overloads.types import Exact, Float, FloatTensor, Real
from dispatch.overloads.vocabulary import (
    BOOL,
    DOUBLE,
    FLOAT,
    HALVES,
    INT32,
    INT64,
    Tensor,
    Value,
    aten,
    has_sign_bit,
    in_full_precision,
    op,
    size_of,
)

# Moves a tensor along the axis by the step's distance, and fills the gap with a number.
Shift = Callable[[Value, float], Value]

_NARROW_FLOATS = [*dtypes.HALVES, torch.float32]
# A term this far below the greatest one, in its logarithm, is still far from underflow.
_NEAR = 30
# A running sum of more float32 terms than this drifts.
_LONG = 2**12


def _by_doubling(state: Sequence[Value], dim: int, step: Callable[..., Sequence[Value]]) -> Any:
    """Apply `step(shift, *state)` at the distances 1, 2, 4 and so on, below the axis's length."""
    known = state[0].shape[dim]
    dim %= len(state[0].shape)

    # A loop's state declares no rank, without which some runtimes cannot read Pad's `axes`.
    along = [int(axis == dim) for axis in range(len(state[0].shape))]
    direction = np.array([*along, *(-amount for amount in along)])

    def shift_by(pads: Value) -> Shift:
        return lambda x, filler: op.Pad(x, pads, op.CastLike(filler, x))

    if type(known) is int:
        for power in range(max(known - 1, 0).bit_length()):
            state = step(shift_by(direction * 2**power), *state)
        return state
    length = op.Squeeze(size_of(state[0], dim))

    def body(_: Value, __: Value, distance: Value, *carried: Value) -> list[Value]:
        stepped = step(shift_by(distance * direction.tolist()), *carried)
        return [distance * 2 < length, distance * 2, *stepped]

    results = op.Loop(None, length > 1, 1, *state, body=body)[1:]
    for result, start in zip(results, state, strict=True):
        result.shape = start.shape.copy()
    return results


def _running_product(x: Value, dim: int) -> Value:
    return _by_doubling([x], dim, lambda shift, product: [product * shift(product, 1)])[0]


@register("aten::cumprod")
def exact_cumprod(self: Exact, dim: int, *, dtype: int | None = None) -> Value:
    """ONNX has no running product before opset 26, and torch's decomposition is quadratic."""
    if not len(self.shape):
        return self
    return op.CastLike(_running_product(op.Cast(self, to=INT64), dim), self)


def _product_of_positives(x: Value, dim: int) -> Value:
    return op.CastLike(op.Exp(op.CumSum(op.Log(op.Cast(x, to=DOUBLE)), dim)), x)


@register("aten::cumprod", dtypes=_NARROW_FLOATS)
def cumprod_by_logarithms(self: Float, dim: int, *, dtype: int | None = None) -> Value:
    """CumSum is one pass, and float64 logarithms have more digits than the result needs."""
    if not len(self.shape):
        return self
    flips = op.BitwiseAnd(op.CumSum(op.Cast(has_sign_bit(self), to=INT32), dim), 1)
    return _product_of_positives(op.Abs(self), dim) * op.CastLike(1 - 2 * flips, self)


@register("aten::cumprod", dtypes=_NARROW_FLOATS, when=is_large)
def cumprod_of_many(self: Float, dim: int, *, dtype: int | None = None) -> Value:
    """Most running products are of positive numbers, which need no count of their signs."""
    return quick_if_all(
        op.ReduceMin(self) > 0,
        lambda: _product_of_positives(self, dim),
        lambda: cumprod_by_logarithms(self, dim),
    )


@register("aten::cumprod")
@in_full_precision
def cumprod(self: Float, dim: int, *, dtype: int | None = None) -> Value:
    """ONNX has no running product before opset 26, and torch's decomposition is quadratic.

    The product of a stretch can overflow where no running product does. So each factor gives up
    the power of two that keeps the running product near 1, which rounds nothing.
    """
    if not len(self.shape):
        return self
    sizes = op.Log(op.Abs(self)) / math.log(2)
    sizes = op.Where(op.Abs(sizes) < math.inf, sizes, 0)
    exponents = op.Round(op.CumSum(sizes, dim))
    taken = exponents - op.Pad(exponents, [1, -1], None, [dim])
    # Half of this exponent is still finite, so that 0 and infinity keep their values.
    limit = 2**self.dtype.exponent_bitwidth - 4
    return scaled(_running_product(scaled(self, -taken), dim), op.Clip(exponents, -limit, limit))


def _running_extreme(x: Value, dim: int, is_maximum: bool) -> Value:
    if x.dtype is BOOL:
        return op.Cast(_running_extreme(op.Cast(x, to=INT32), dim, is_maximum), to=BOOL)
    low, high = (x.dtype.min, x.dtype.max) if x.dtype.is_integer() else (-math.inf, math.inf)
    choose, neutral = (op.Max, low) if is_maximum else (op.Min, high)
    return _by_doubling([x], dim, lambda shift, best: [choose(best, shift(best, neutral))])[0]


def _latest(flags: Value, dim: int) -> Value:
    """Return the position of the last true flag up to each place. Each slice starts with one."""
    order = list(range(len(flags.shape)))
    order[dim], order[-1] = order[-1], order[dim]
    rows = op.Transpose(flags, perm=order)
    flat = op.Reshape(rows, [-1])
    positions = op.Reshape(op.NonZero(flat), [-1])
    if len(order) > 1:
        positions = op.Mod(positions, op.Max(size_of(rows, -1), 1))
    latest = op.GatherElements(op.Pad(positions, [1, 0]), op.CumSum(op.Cast(flat, to=INT64), 0))
    return op.Transpose(op.Reshape(latest, op.Shape(rows), allowzero=True), perm=order)


@register(["aten::cummax", "aten::cummin"])
def running_extreme(self: Real, dim: int, *, aten_operator: Any) -> tuple[Value, Value]:
    """torchlib has no function. Of equal extremes the latest wins, and so does every NaN."""
    if not len(self.shape):
        return self, 0
    x = op.Cast(self, to=FLOAT) if self.dtype in HALVES else self
    best = _running_extreme(x, dim, is_maximum=aten_operator.name() == "aten::cummax")
    wins = op.Equal(x, best)
    if x.dtype.is_floating_point() and not is_finite():
        wins = op.Or(wins, op.IsNaN(x))
    return op.CastLike(best, self), _latest(wins, dim)


@register("aten::logcumsumexp")
@in_full_precision
def logcumsumexp(self: Float, dim: int) -> Value:
    """torchlib subtracts one maximum for the whole axis, which flushes the early terms to zero.

    Here each sum is kept relative to the running maximum at its own place.
    """
    if not len(self.shape):
        return self
    peaks = op.Clip(_running_extreme(self, dim, True), self.dtype.min, self.dtype.max)

    def step(shift: Shift, sums: Value) -> list[Value]:
        return [sums + shift(sums, 0) * op.Exp(shift(peaks, -math.inf) - peaks)]

    (sums,) = _by_doubling([op.Exp(self - peaks)], dim, step)
    return op.Log(sums) + peaks


@register("aten::logcumsumexp", when=is_large)
@in_full_precision
def logcumsumexp_of_many(self: Float, dim: int) -> Value:
    """One maximum serves a whole slice if its first term, the least of all sums, is near that."""
    peak, length = op.ReduceMax(self, [dim]), self.shape[dim]

    def quick() -> Value:
        terms = op.Exp(self - peak)
        if type(length) is not int or length > _LONG:
            terms = op.Cast(terms, to=DOUBLE)
        return op.Log(op.CastLike(op.CumSum(terms, dim), self)) + peak

    is_near = peak - op.Slice(self, [0], [1], [dim]) < _NEAR
    return quick_if_all(is_near, quick, lambda: logcumsumexp(self, dim))


@register("aten::diff", dtypes=dtypes.HALVES, when=lambda n: n > 1)
@Decomposition
def differences_of_halves(
    self: FloatTensor, n: int, dim: int, prepend: FloatTensor | None, append: FloatTensor | None
) -> Tensor:
    """Eager rounds each order to the half float, which shows where the next one cancels."""
    x = torch.cat([item for item in (prepend, self, append) if item is not None], dim)
    for _ in range(n):
        wide = x.float()
        x = (aten.slice(wide, dim, 1) - aten.slice(wide, dim, 0, -1)).to(x.dtype)
    return x


@register("aten::hash_tensor", when=lambda mode: mode == 0)
def hash_tensor(self: Real, dim: Sequence[int] | None, *, keepdim: bool, mode: int) -> Value:
    """torchlib has no function. The hash is the exclusive or of the bits, widened to 64."""
    bits = to_bits(op.Cast(self, to=DOUBLE) if self.dtype.is_floating_point() else self)
    axes = list(dim or range(len(self.shape))) if len(self.shape) else []
    for axis in axes:
        # With a zero in front, an empty axis has a last element too.
        bits = op.Pad(bits, [1, 0], None, [axis])
        (running,) = _by_doubling([bits], axis, lambda shift, x: [op.BitwiseXor(x, shift(x, 0))])
        bits = op.Gather(running, [-1], axis=axis)
    return op.Cast(bits if keepdim or not axes else op.Squeeze(bits, axes), to=ir.DataType.UINT64)
