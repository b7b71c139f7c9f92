"""The uniform draws that every random operator is made of, and the simplest distributions.

`separation` makes the draws of a finished model independent of each other.
"""

import math

import onnx_ir as ir

from dispatch.overloads.vocabulary import DOUBLE, FLOAT, INT64, Value, op

# A word is a random integer of as many bits as float32 holds exactly.
WORD_BITS = 24
WORD = 2**WORD_BITS


def word(shape: Value) -> Value:
    """Draw whole numbers from 0 to `WORD` - 1, as float32."""
    if shape.shape == [0] if isinstance(shape, ir.Value) else not shape:
        # A draw without axes has no element for some runtimes to fill.
        return op.Squeeze(word([1]), [0])
    return op.Floor(op.RandomUniformLike(op.ConstantOfShape(shape), dtype=FLOAT, high=float(WORD)))


def unit(shape: Value, dtype: ir.DataType) -> Value:
    """Draw from [0, 1): in float64 with 48 bits if that is the dtype, and else in float32."""
    if dtype is not DOUBLE:
        return word(shape) * (1 / WORD)
    high, low = (op.Cast(word(shape), to=DOUBLE) for _ in range(2))
    return (high * WORD + low) * (1 / WORD**2)


def integer(shape: Value, bits: int) -> Value:
    """Draw int64 of so many random bits. Only with all 64 are there negative ones."""
    lower_words, top_bits = divmod(bits - 1, WORD_BITS)
    top = op.Floor(word(shape) * 2.0 ** (top_bits + 1 - WORD_BITS))
    total = op.Cast(top - 2**top_bits if bits == 64 else top, to=INT64)
    for _ in range(lower_words):
        total = total * WORD + op.Cast(word(shape), to=INT64)
    return total


def standard_normal(shape: Value, dtype: ir.DataType) -> Value:
    """Draw by the transform of Box and Muller."""
    radius = op.Sqrt(op.Log(1 - unit(shape, dtype)) * -2)
    return radius * op.Cos(unit(shape, dtype) * math.tau)


def standard_exponential(shape: Value, dtype: ir.DataType = DOUBLE) -> Value:
    """Draw numbers that are never 0 or infinite, since callers divide by them or take their log."""
    half_step = 0.5 / WORD**2 if dtype is DOUBLE else 0.5 / WORD
    return -op.Log(op.Max(unit(shape, dtype), half_step))


def dropout(x: Value, chance: float) -> Value:
    """Drop elements without a Dropout node, which runtimes remove."""
    is_kept = unit(op.Shape(x), FLOAT) >= chance
    return x * op.CastLike(is_kept, x) * (1 / (1 - chance) if chance < 1 else 0.0)


def require_default(generator: object) -> None:
    """Decline a generator of the user's, whose seed would fix numbers that we cannot repeat."""
    if generator is not None:
        raise NotImplementedError("ONNX cannot draw from a torch.Generator")
