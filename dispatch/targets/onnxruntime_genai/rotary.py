"""Recognises a rotary position embedding by its results, however the model spells it."""

import itertools
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from dispatch.fusions.replacement import shape_of
from dispatch.graph.reading import made_by
from dispatch.targets.generation import MisfitError
from dispatch.targets.onnxruntime_genai.probes import Array, Probe, are_close, reads

_OPERATORS = """Add Cast Concat Flatten Gather Mul Neg Reshape Slice Split Squeeze Sub Transpose
    Unsqueeze""".split()


class Rotation(NamedTuple):
    """A rotation of the first elements of each head.

    Attributes:
        source: What is rotated. Its heads come before its length if `has_heads_first`.
        cos: A row for each position, with a column for each pair of elements.
        is_interleaved: Whether a pair is two neighbours, or one element from each half.
    """

    source: ir.Value
    has_heads_first: bool
    cos: Array
    sin: Array
    is_interleaved: bool

    def is_like(self, other: "Rotation") -> bool:
        """Say whether both turn the same pairs by the same angles."""
        have_same_angles = np.array_equal(self.cos, other.cos) and np.array_equal(
            self.sin, other.sin
        )
        return have_same_angles and self.is_interleaved == other.is_interleaved


def read(rotated: ir.Value, varying: set[ir.Value], short: Probe, whole: Probe) -> Rotation | None:
    """Return the rotation that gives a query or a key, if there is one.

    Args:
        whole: The longest sequence in one step, which gives the angles of every position.
    """
    if (found := _operands(rotated, varying)) is None:
        return None
    source, factors = found
    try:
        x = short.random(source)
        actual = short.compute(rotated, {source: x})
        tables = [whole.compute(factor) for factor in factors]
    except MisfitError:
        return None
    if any(table.size != whole.length * table.shape[-1] for table in tables):
        return None
    tables = [table.reshape(whole.length, -1) for table in tables]
    has_heads_first = shape_of(source) == shape_of(rotated)
    # A model may hold each angle once, once for each half, or twice in a row.
    columns = [slice(None), slice(tables[0].shape[1] // 2), slice(None, None, 2)]
    for (cos, sin), taken, is_interleaved in itertools.product(
        itertools.permutations(tables), columns, (False, True)
    ):
        guess = Rotation(source, has_heads_first, cos[:, taken], sin[:, taken], is_interleaved)
        if cos.shape == sin.shape and 2 * guess.cos.shape[1] <= x.shape[3]:
            if are_close(actual, _expected(guess, x, short.past)):
                return guess
    return None


def _operands(rotated: ir.Value, varying: set[ir.Value]) -> tuple[ir.Value, list[ir.Value]] | None:
    """Go back to the one value that all of `rotated` comes from, past two factors."""
    batch, heads, length, width = shape_of(rotated)
    layouts = (batch, heads, length, width), (batch, length, heads, width)
    edge, factors = [rotated], list[ir.Value]()
    while len(edge) > 1 or len(factors) < 2 or shape_of(edge[0]) not in layouts:
        # Take a value that no other one on the edge is computed from.
        last = next((item for item in edge if not any(_leads_to(item, x) for x in edge)), None)
        if last is None or (node := made_by(last, *_OPERATORS)) is None or len(factors) > 2:
            return None
        edge = [item for item in edge if item is not last]
        for value in reads(node):
            chosen = edge if value in varying else factors if node.op_type == "Mul" else []
            chosen += [value] * (value not in chosen)
    return (edge[0], factors) if len(factors) == 2 else None


def _leads_to(early: ir.Value, late: ir.Value, steps: int = 8) -> bool:
    """Say whether one value is computed from another, within the few steps of a rotation."""
    node = made_by(late, *_OPERATORS)
    inputs = reads(node) if node is not None and steps else []
    return any(value is early or _leads_to(early, value, steps - 1) for value in inputs)


def _expected(rotation: Rotation, x: Array, past: int) -> Array:
    x = x if rotation.has_heads_first else x.swapaxes(1, 2)
    cos, sin = (table[past : past + x.shape[2]] for table in (rotation.cos, rotation.sin))
    pairs, result = cos.shape[1], x.copy()
    first, second = slice(pairs), slice(pairs, 2 * pairs)
    if rotation.is_interleaved:
        first, second = slice(0, 2 * pairs, 2), slice(1, 2 * pairs, 2)
    result[..., first] = x[..., first] * cos - x[..., second] * sin
    result[..., second] = x[..., second] * cos + x[..., first] * sin
    return result
