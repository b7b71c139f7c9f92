"""Uniform draws that are independent of each other, however the runtime seeds its nodes.

ONNX leaves the seed of a node to the runtime, and promises nothing about two nodes. With a linear
generator and neighbouring seeds, their first numbers are all but equal, and any three lie on a
line. So each draw passes through a permutation of its own. That leaves one stream as uniform as it
was, and hides how it is related to another.
"""

import itertools
import math

import numpy as np
import onnx_ir as ir

from dispatch.overloads.vocabulary import DOUBLE, FLOAT, INT64, Value, op

# A word is a random integer of as many bits as float32 holds exactly.
WORD_BITS = 24
WORD = 2**WORD_BITS
_HALF_WORD = 2 ** (WORD_BITS // 2)
# The key in `meta` of the nodes whose second input chooses the permutation.
_SALTED = "dispatch.salted"


def word(shape: Value) -> Value:
    """Draw whole numbers from 0 to `WORD` - 1, as float32."""
    scaled = op.RandomUniformLike(op.ConstantOfShape(shape), dtype=FLOAT) * _HALF_WORD
    high = op.Floor(scaled)
    low = op.Floor((scaled - high) * _HALF_WORD)
    # Two rounds of a Feistel network, which is a permutation even where Sin is inaccurate.
    high = _mixed(high, low)
    return _mixed(low, high) * _HALF_WORD + high


def _mixed(half: Value, other: Value) -> Value:
    salted = other + 0.5
    salted.producer().meta[_SALTED] = True
    total = half + op.Floor(op.Sin(salted) * 2**22)
    return total - op.Floor(total * (1 / _HALF_WORD)) * _HALF_WORD


def separate_draws(model: ir.Model) -> None:
    """Give each draw another permutation: nodes of two graphs may even have the same seed."""
    count = itertools.count(1)
    for node in ir.traversal.RecursiveGraphIterator(model.graph):
        if node.meta.get(_SALTED):
            assert node.graph is not None
            index = next(count)
            salt = ir.tensor(np.float32(index * math.sqrt(2) % _HALF_WORD)[...])
            constant = ir.node("Constant", [], {"value": salt})
            (value,) = constant.outputs
            value.name, value.dtype, value.shape = f"random_salt_{index}", FLOAT, ir.Shape([])
            node.graph.insert_before(node, constant)
            node.replace_input_with(1, value)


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


def standard_exponential(shape: Value) -> Value:
    """Draw float64 that are never 0 or infinite, since callers divide by them or take their log."""
    return -op.Log(unit(shape, DOUBLE) + 0.5 / WORD**2)


def require_default(generator: object) -> None:
    """Decline a generator of the user's, whose seed would fix numbers that we cannot repeat."""
    if generator is not None:
        raise NotImplementedError("ONNX cannot draw from a torch.Generator")
