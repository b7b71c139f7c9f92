"""Uniform floats, integers and permutations."""

from collections.abc import Sequence
from typing import Any

import onnx_ir as ir
import torch

from dispatch import dtypes
from dispatch._torch.internals import real_tensors
from dispatch.overloads.randomness import source
from dispatch.overloads.registering import register
from dispatch.overloads.types import AnyValue, Float, Real, Size
from dispatch.overloads.vocabulary import DOUBLE, INT64, Value, op

# Draws never divide evenly among a range. These further bits keep the bias below 1 in 65,536.
_SPARE_BITS = 16


def shape_of(size: Sequence[Any]) -> Value:
    """Return a list of numbers and 0-d values as one tensor."""
    return op.Cast(list(size), to=INT64)


def _digits(dtype: ir.DataType) -> int:
    """Return how many bits a float's significand has."""
    return dtype.mantissa_bitwidth + 1


def _unit(shape: Value, dtype: ir.DataType) -> Value:
    """Draw from [0, 1). A half float is rounded down first, or else it could round to 1."""
    if not dtype.is_floating_point():
        raise NotImplementedError("it draws only real floats")
    drawn, steps = source.unit(shape, dtype), 2 ** _digits(dtype)
    return op.Floor(drawn * steps) / steps if steps < source.WORD else drawn


@register(["aten::rand", "aten::rand.generator"])
def rand(size: Sequence[Size], *, generator: Any = None, dtype: ir.DataType) -> Float:
    """The built-in function's draws depend on each other, and can be 1 in a half float."""
    source.require_default(generator)
    return op.Cast(_unit(shape_of(size), dtype), to=dtype)


@register(["aten::rand_like", "aten::rand_like.generator"])
def rand_like(self: AnyValue, *, generator: Any = None, dtype: ir.DataType) -> Float:
    """As `rand`."""
    source.require_default(generator)
    return op.Cast(_unit(op.Shape(self), dtype), to=dtype)


@register("aten::uniform")
def uniform(self: Float, low: float = 0.0, high: float = 1.0, /, *, generator: Any = None) -> Float:
    """torch's decomposition can round to the upper bound, which eager excludes."""
    source.require_default(generator)
    with real_tensors():
        first, last = torch.tensor([low, high], dtype=dtypes.FROM_ONNX[self.dtype], device="cpu")
        largest = last.nextafter(first).item()
    drawn = source.unit(op.Shape(self), self.dtype) * (high - low) + low
    return op.CastLike(op.Min(drawn, largest), self)


def _between(low: Any, high: Any, shape: Value, dtype: ir.DataType) -> Value:
    """Draw integers from `low` to `high` - 1. A bound is a number or a 0-d value."""
    span = high - low
    if isinstance(span, ir.Value):
        drawn = source.integer(shape, 63) % span + low
    elif span >= 2**64 - 1:
        drawn = source.integer(shape, 64)
    elif span > 2**63:
        raise NotImplementedError("its range is wider than int64 can count")
    elif span.bit_length() + _SPARE_BITS <= source.WORD_BITS:
        # Scaling is quicker than a remainder. The product never rounds up to the span itself.
        drawn = op.Cast(source.word(shape) * (span / source.WORD), to=INT64) + low
    elif span.bit_count() == 1:
        drawn = source.integer(shape, span.bit_length() - 1) + low
    else:
        words = -(-(span.bit_length() + _SPARE_BITS) // source.WORD_BITS)
        drawn = source.integer(shape, min(words * source.WORD_BITS, 63)) % span + low
    return op.Cast(drawn, to=dtype)


@register(["aten::randint", "aten::randint.generator"])
def randint(high: Size, size: Sequence[Size], *, generator: Any = None, dtype: ir.DataType) -> Real:
    """The built-in function scales one float32, and so misses most integers of a wide range."""
    return randint_from(0, high, size, generator=generator, dtype=dtype)


@register(["aten::randint.low", "aten::randint.low_generator"])
def randint_from(
    low: Size, high: Size, size: Sequence[Size], *, generator: Any = None, dtype: ir.DataType
) -> Real:
    """As `randint`."""
    source.require_default(generator)
    return _between(low, high, shape_of(size), dtype)


@register(["aten::randint_like", "aten::randint_like.generator"])
def randint_like(self: AnyValue, high: Size, *, generator: Any = None, dtype: ir.DataType) -> Real:
    """As `randint`."""
    return randint_like_from(self, 0, high, generator=generator, dtype=dtype)


@register("aten::randint_like.Tensor")
def randint_like_below(self: AnyValue, high: Real, *, dtype: ir.DataType) -> Real:
    """No built-in function takes the bound as a tensor."""
    return randint_like_from(self, 0, op.Cast(high, to=INT64), dtype=dtype)


@register(["aten::randint_like.low_dtype", "aten::randint_like.low_generator_dtype"])
def randint_like_from(
    self: AnyValue, low: Size, high: Size, *, generator: Any = None, dtype: ir.DataType
) -> Real:
    """As `randint`."""
    source.require_default(generator)
    return _between(low, high, op.Shape(self), dtype)


@register(["aten::random", "aten::random.to"])
def random(self: Real, to: int | None = None, *, generator: Any = None) -> Real:
    """It has no built-in function. With no upper bound, it goes as far as the dtype is exact."""
    source.require_default(generator)
    high = end_of_integers(dtypes.FROM_ONNX[self.dtype]) if to is None else to
    return _between(0, high, op.Shape(self), self.dtype)


def end_of_integers(dtype: torch.dtype) -> int:
    """Return the first integer that `random_` never draws in a dtype."""
    if dtype.is_floating_point:
        return int(2 / torch.finfo(dtype).eps) + 1
    return 2 if dtype is torch.bool else torch.iinfo(dtype).max + 1


@register(["aten::randperm", "aten::randperm.generator"])
def randperm(n: Size, *, generator: Any = None, dtype: ir.DataType) -> Real:
    """It has no built-in function. Sort keys that are long enough for ties not to matter."""
    source.require_default(generator)
    count = shape_of([n])
    _, order = op.TopK(source.unit(count, DOUBLE), count)
    return op.Cast(order, to=dtype)
