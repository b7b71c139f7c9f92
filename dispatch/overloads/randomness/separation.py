"""Makes the draws of one model independent of each other, however the runtime seeds its nodes.

ONNX leaves a node's seed to the runtime, and promises nothing about two nodes. With a linear
generator and neighbouring seeds, their first numbers are all but equal and any three lie on a line.
Nodes of two graphs may even have the same seed. A `seed` attribute would mend that, but would make
every process draw the same numbers. So each draw after the first passes through a permutation of
its own, which leaves it as uniform as it was and hides how it is related to another.
"""

import random

import numpy as np
import onnx_ir as ir

from dispatch.overloads.randomness.source import WORD, WORD_BITS

_HALF_WORD = 2 ** (WORD_BITS // 2)
_ROUNDS = 2


def separate_draws(model: ir.Model) -> None:
    """Permute the results of `source.word`, in place."""
    draws = list(filter(_draws_words, ir.traversal.RecursiveGraphIterator(model.graph)))
    # The keys need only be unrelated to each other. A fixed seed keeps the export reproducible.
    keys = random.Random(0)
    for number, node in enumerate(draws[1:]):
        (drawn,) = node.outputs
        uses, steps = list(drawn.uses()), _Steps(node, f"draw_{number}")
        word = steps.add("Floor", drawn)
        for _ in range(_ROUNDS):
            word = _round(steps, word, keys.randrange(1, _HALF_WORD, 2))
        for user, position in uses:
            user.replace_input_with(position, word)


def _draws_words(node: ir.Node) -> bool:
    return node.op_type == "RandomUniformLike" and node.attributes.get_float("high") == WORD


class _Steps:
    """Inserts float32 arithmetic after a node."""

    def __init__(self, node: ir.Node, name: str) -> None:
        self._last, self._name, self._count = node, name, 0

    def add(self, op_type: str, *operands: ir.Value | float) -> ir.Value:
        inputs = [item if isinstance(item, ir.Value) else self._constant(item) for item in operands]
        return self._insert(ir.node(op_type, inputs), inputs[0].shape)

    def _constant(self, number: float) -> ir.Value:
        tensor = ir.tensor(np.array(number, np.float32))
        return self._insert(ir.node("Constant", [], {"value": tensor}), ir.Shape([]))

    def _insert(self, node: ir.Node, shape: ir.Shape | None) -> ir.Value:
        (value,) = node.outputs
        self._count += 1
        value.name = f"{self._name}_{self._count}"
        value.dtype, value.shape = ir.DataType.FLOAT, shape
        node.version = self._last.version
        self._last.append(node)
        self._last = node
        return value


def _round(steps: _Steps, word: ir.Value, key: int) -> ir.Value:
    """Take a multiple of the upper half from the lower, and swap them, as a Feistel network does.

    Every number on the way has at most `WORD_BITS` bits, so nothing is rounded.
    """
    upper = steps.add("Floor", steps.add("Mul", word, 1 / _HALF_WORD))
    mixed = steps.add("Sub", word, steps.add("Mul", upper, key))
    scaled = steps.add("Mul", mixed, 1 / _HALF_WORD)
    lower = steps.add("Sub", scaled, steps.add("Floor", scaled))
    return steps.add("Add", steps.add("Mul", lower, WORD), upper)
