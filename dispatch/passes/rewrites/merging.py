"""Finds an earlier node that computes the same values."""

from collections.abc import Hashable

import onnx_ir as ir

from dispatch.graph.reading import MAX_SIZE
from dispatch.graph.schemas import RANDOM

_KINDS = ir.AttributeType
_PLAIN = (_KINDS.INT, _KINDS.STRING)
_LISTS = (_KINDS.INTS, _KINDS.STRINGS)
_FLOATS = (_KINDS.FLOAT, _KINDS.FLOATS)


def computation(node: ir.Node) -> Hashable | None:
    """Return a key that two nodes share only if their results are always equal.

    A node with a body has none, since the body may draw random numbers.
    """
    if node.op_type in RANDOM:
        return None
    attributes: list[tuple[str, Hashable]] = []
    for name, item in node.attributes.items():
        if item.type in _PLAIN:
            attributes.append((name, item.value))
        elif item.type in _LISTS:
            attributes.append((name, tuple(item.value)))
        elif item.type in _FLOATS:
            # As numbers, 0 and -0 would be equal.
            attributes.append((name, repr(item.value)))
        elif item.type is _KINDS.TENSOR and item.value.size <= MAX_SIZE:
            tensor = item.value
            attributes.append((name, (tensor.dtype, tensor.shape.dims, tensor.tobytes())))
        else:
            return None
    asked_for = tuple([value.name != "" for value in node.outputs])
    return node.op_type, tuple(node.inputs), frozenset(attributes), asked_for


class Scope:
    """The nodes that the one being visited can see, by what they compute."""

    def __init__(self, outer: "Scope | None" = None) -> None:
        self._outer = outer
        self._nodes: dict[Hashable, ir.Node] = {}

    def find(self, key: Hashable) -> ir.Node | None:
        """Return an earlier node with this key that is still in its graph."""
        node = self._nodes.get(key)
        if node is not None and node.graph is not None:
            return node
        return None if self._outer is None else self._outer.find(key)

    def add(self, key: Hashable, node: ir.Node) -> None:
        """Remember a node."""
        self._nodes[key] = node
