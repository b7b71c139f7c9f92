"""Distributions that are a formula of uniform draws.

Built-in functions and torch's decompositions draw with nodes that may depend on each other, and in
half floats, whose few bits cut off the tails.
"""

import math
from collections.abc import Sequence
from typing import Any

import onnx_ir as ir
import torch

from dispatch.matching.overload import Decomposition
from dispatch.overloads.precision import register_with_float32_fallback, widest
from dispatch.overloads.randomness import source
from dispatch.overloads.randomness.uniform import shape_of
from dispatch.overloads.registering import register
from dispatch.overloads.types import AnyValue, Float, FloatTensor, Real, Scalar, Size
from dispatch.overloads.vocabulary import Tensor, Value, op


def _normal(shape: Value, dtype: ir.DataType, mean: Any = 0.0, std: Any = 1.0) -> Value:
    """Draw in float32 or float64. The parameters are numbers or values."""
    if not dtype.is_floating_point():
        raise NotImplementedError("it draws only real floats")
    drawn = source.standard_normal(shape, dtype)
    if isinstance(std, ir.Value) or std != 1:
        drawn *= op.CastLike(std, drawn)
    return drawn + op.CastLike(mean, drawn) if isinstance(mean, ir.Value) or mean else drawn


@register(["aten::randn", "aten::randn.generator"])
def randn(size: Sequence[Size], *, generator: Any = None, dtype: ir.DataType) -> Float:
    """The built-in function's draws depend on each other."""
    return normal_of_size(0.0, 1.0, size, generator=generator, dtype=dtype)


@register(["aten::randn_like", "aten::randn_like.generator"])
def randn_like(self: AnyValue, *, generator: Any = None, dtype: ir.DataType) -> Float:
    """As `randn`."""
    source.require_default(generator)
    return op.Cast(_normal(op.Shape(self), dtype), to=dtype)


@register("aten::normal.float_float")
def normal_of_size(
    mean: float, std: float, size: Sequence[Size], *, generator: Any = None, dtype: ir.DataType
) -> Float:
    """As `randn`."""
    source.require_default(generator)
    return op.Cast(_normal(shape_of(size), dtype, mean, std), to=dtype)


@register("aten::normal_functional")
def normal_like(
    self: Float, mean: float = 0.0, std: float = 1.0, *, generator: Any = None
) -> Float:
    """As `randn`."""
    source.require_default(generator)
    return op.CastLike(_normal(op.Shape(self), self.dtype, mean, std), self)


@register(["aten::normal.Tensor_float", "aten::normal.float_Tensor", "aten::normal.Tensor_Tensor"])
@Decomposition
def normal(
    mean: FloatTensor | float, std: FloatTensor | float = 1.0, *, generator: Any = None
) -> Tensor:
    """Each element of the broadcast parameters has a draw of its own."""
    source.require_default(generator)
    like = mean + std
    assert isinstance(like, Tensor)
    wide = torch.promote_types(like.dtype, torch.float32)
    return (torch.randn_like(like, dtype=wide) * std + mean).to(like.dtype)


@register("aten::log_normal")
def log_normal(self: Float, mean: float = 1.0, std: float = 2.0, *, generator: Any = None) -> Float:
    """The exponential is taken before a half float is rounded."""
    source.require_default(generator)
    return op.CastLike(op.Exp(_normal(op.Shape(self), self.dtype, mean, std)), self)


@register("aten::exponential")
def exponential(self: Float, lambd: float = 1.0, *, generator: Any = None) -> Float:
    """torch's decomposition can draw 0, and Gumbel noise is the logarithm of a draw."""
    source.require_default(generator)
    return op.CastLike(source.standard_exponential(op.Shape(self), self.dtype) / lambd, self)


@register_with_float32_fallback("aten::cauchy")
def cauchy(self: Float, median: float = 0.0, sigma: float = 1.0, *, generator: Any = None) -> Float:
    """The tangent of a uniform angle, in float64 for the sake of the long tails."""
    source.require_default(generator)
    angle = (source.unit(op.Shape(self), widest()) - 0.5) * math.pi
    return op.CastLike(op.Sin(angle) / op.Cos(angle) * sigma + median, self)


@register("aten::geometric")
def geometric(self: Real, p: float, *, generator: Any = None) -> Real:
    """An exponential waiting time, rounded up. torch's decomposition fails on integers."""
    source.require_default(generator)
    waited = source.standard_exponential(op.Shape(self)) / -math.log1p(-p)
    return op.CastLike(op.Floor(waited) + 1, self)


@register("aten::bernoulli")
def bernoulli(self: Float, *, generator: Any = None) -> Float:
    """The built-in function becomes a Bernoulli node, whose function body gives 1 - p."""
    return bernoulli_like(self, self, generator=generator)


@register("aten::bernoulli.Tensor")
def bernoulli_like(self: Real, p: Float, *, generator: Any = None) -> Real:
    """It has no built-in function."""
    source.require_default(generator)
    drawn = source.unit(op.Shape(self), p.dtype)
    return op.CastLike(drawn < op.CastLike(p, drawn), self)


@register("aten::bernoulli.p")
def bernoulli_of_number(self: Real, p: Scalar = 0.5, *, generator: Any = None) -> Real:
    """The built-in function has no integer results."""
    source.require_default(generator)
    drawn = source.unit(op.Shape(self), self.dtype)
    return op.CastLike(drawn < op.CastLike(p, drawn), self)


@register("aten::multinomial")
@Decomposition
def multinomial(
    self: FloatTensor, num_samples: Size, replacement: bool = False, *, generator: Any = None
) -> Tensor:
    """ONNX's Multinomial always replaces, and needs a count that is known at export."""
    source.require_default(generator)
    weights = self.double()
    if replacement or (type(num_samples) is int and num_samples == 1):
        bounds = weights.cumsum(-1)
        drawn = torch.rand([*self.shape[:-1], num_samples], dtype=torch.float64, device=self.device)
        return torch.searchsorted(bounds, drawn * bounds[..., -1:], right=True)
    # A race of exponential clocks, whose rates are the weights.
    return (weights / torch.ops.aten.exponential(weights)).topk(num_samples).indices  # type: ignore[no-any-return]
