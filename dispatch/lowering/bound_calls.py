"""One call to translate: its fake arguments and result, beside its ONNX values."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import torch
from torch.fx import Node

from dispatch.matching import operators, traits
from dispatch.matching.arguments import example_of, examples_of
from dispatch.matching.operators import Operator


class BoundCall(NamedTuple):
    """A call with its ONNX values. The lists hold an entry for each argument of the schema.

    Attributes:
        examples: The arguments with fake values.
        operands: The arguments with ONNX values.
        expected: The fake result.
        used: Of several results, the positions of those that something reads.
    """

    operator: Operator
    keywords: tuple[str, ...]
    examples: list[Any]
    operands: list[Any]
    expected: Any
    used: frozenset[int] | None = None

    @classmethod
    def of(cls, node: Node, value_of: Callable[[Node], Any]) -> Self:
        """Read an FX node. `value_of` gives the ONNX value of each node that it takes."""
        operator = operators.of_node(node)
        keywords = tuple(node.kwargs) if operator.slots is None else ()
        arranged = operator.arrange(node.args, node.kwargs)
        expected, used = example_of(node), None
        if isinstance(expected, list | tuple) and all(map(is_selection, node.users)):
            picked: list[Any] = [user.args[1] for user in node.users if user.users]
            used = frozenset(position % len(expected) for position in picked)
        operands = _substitute(arranged, value_of)
        return cls(operator, keywords, examples_of(arranged), operands, expected, used)

    def with_result_dtype(self) -> Self:
        """Fill in the `dtype` that a call such as `torch.full` omits, from its fake result."""
        position = traits.of(self.operator).result_dtype_option
        if position is None or self.examples[position] is not None:
            return self
        if not torch.is_tensor(self.expected):
            return self
        examples, operands = list(self.examples), list(self.operands)
        examples[position] = operands[position] = self.expected.dtype
        return self._replace(examples=examples, operands=operands)


def is_selection(node: Node) -> bool:
    """Say whether a node only picks one of another's results."""
    return getattr(node.target, "__name__", "") == "getitem" and type(node.args[1]) is int


def _substitute(value: Any, value_of: Callable[[Node], Any]) -> Any:
    if isinstance(value, list | tuple):
        return [_substitute(item, value_of) for item in value]
    return value_of(value) if type(value) is Node else value
