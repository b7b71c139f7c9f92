"""One call to translate: what the matcher sees of it, beside its ONNX values."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import torch
from torch.fx import Node

from dispatch.matching import calls, operators
from dispatch.matching.arguments import (
    LIST,
    NONE,
    TENSOR,
    Argument,
    describe,
    example_of,
    examples_of,
)
from dispatch.matching.operators import Operator


class Invocation(NamedTuple):
    """The three lists hold one entry for each argument, in the order of the schema.

    Attributes:
        examples: The arguments with fake values, which a repair leaves in their first dtypes.
        operands: The arguments with ONNX values.
        expected: The fake result.
        used: Of several results, the positions of those that something reads.
    """

    operator: Operator
    arguments: tuple[Argument, ...]
    keywords: tuple[str, ...]
    examples: list[Any]
    operands: list[Any]
    expected: Any
    used: frozenset[int] | None = None

    @classmethod
    def of(cls, node: Node, value_of: Callable[[Node], Any]) -> Self:
        """Read an FX node. `value_of` gives the ONNX value of each node that it takes."""
        operator = operators.of_node(node)
        arguments = calls.describe_all(operator, node.args, node.kwargs)
        keywords = tuple(node.kwargs) if operator.slots is None else ()
        arranged = operator.arrange(node.args, node.kwargs)
        expected, used = example_of(node), None
        if isinstance(expected, list | tuple) and all(map(is_selection, node.users)):
            picked: list[Any] = [user.args[1] for user in node.users if user.users]
            used = frozenset(position % len(expected) for position in picked)
        operands = _substitute(arranged, value_of)
        found = cls(operator, arguments, keywords, examples_of(arranged), operands, expected, used)
        return found.with_result_dtype()

    def with_result_dtype(self) -> Self:
        """Spell out a factory's omitted dtype, which eager infers from numbers and defaults."""
        names = [slot.name for slot in self.operator.slots or ()]
        if "pin_memory" not in names or "dtype" not in names or not torch.is_tensor(self.expected):
            return self
        position, dtype = names.index("dtype"), self.expected.dtype
        if self.arguments[position].kind is not NONE:
            return self
        arguments, operands = list(self.arguments), list(self.operands)
        arguments[position], operands[position] = describe(dtype), dtype
        return self._replace(arguments=tuple(arguments), operands=operands)

    def current_examples(self) -> list[Any]:
        """Return the fake arguments in the dtypes that the call has now."""
        return list(map(_current, self.arguments, self.examples, self.operands))


def is_selection(node: Node) -> bool:
    """Say whether a node only picks one of another's results."""
    return getattr(node.target, "__name__", "") == "getitem" and type(node.args[1]) is int


def fresh_like(example: Any, dtype: torch.dtype) -> torch.Tensor:
    """Return a fake tensor that is laid out like another, and shares nothing with it."""
    with example.fake_mode:
        return torch.empty_strided(
            example.shape, example.stride(), dtype=dtype, device=example.device
        )


def _substitute(value: Any, value_of: Callable[[Node], Any]) -> Any:
    if isinstance(value, list | tuple):
        return [_substitute(item, value_of) for item in value]
    return value_of(value) if type(value) is Node else value


def _current(argument: Argument, example: Any, operand: Any) -> Any:
    if argument.kind is LIST and isinstance(operand, list):
        return list(map(_current, argument.value, example, operand))
    if argument.kind is TENSOR and argument.dtype is not None:
        return example if example.dtype is argument.dtype else fresh_like(example, argument.dtype)
    return operand if isinstance(operand, torch.dtype | float) else example
