"""A call as the matcher sees it: an operator and described arguments, checked and promoted."""

from typing import Any, NamedTuple

import torch

from dispatch.diagnostics import rules
from dispatch.diagnostics.record import Diagnostic, describe_exception
from dispatch.diagnostics.report import DispatchError
from dispatch.matching import promotion, traits
from dispatch.matching.arguments import DTYPE, LIST, NONE, TENSOR, Argument, describe, leaves
from dispatch.matching.operators import Operator
from dispatch.matching.promotion import Promotion


class Call(NamedTuple):
    """One call, with an argument for each slot of the operator's schema.

    Attributes:
        keywords: Without a schema, the names of the last arguments.
        promoted: The arguments after promotion, which also turns numbers into tensors.
        complex: Whether any argument is complex, or asks for a complex result.
    """

    operator: Operator
    arguments: tuple[Argument, ...]
    keywords: tuple[str, ...]
    promotion: Promotion
    promoted: tuple[Argument, ...]
    complex: bool

    def argument_types(self) -> tuple[str, ...]:
        """Name the arguments' types, leaving out options that are absent or without effect."""
        slots, ignored = self.operator.slots, traits.of(self.operator).ignored
        names, positionals = self.operator.argument_names(len(self.arguments), self.keywords)
        shown: list[object] = []
        for position, argument in enumerate(self.arguments):
            if slots and (names[position] in ignored or not slots[position].required):
                if argument.kind in (TENSOR, DTYPE) or position in self.promotion.operands:
                    shown.append(f"{names[position]}={argument}")
            else:
                shown.append(
                    f"{names[position]}={argument}" if position >= positionals else argument
                )
        return tuple(map(str, shown))

    def leading_dtype(self) -> torch.dtype | None:
        """Return the dtype of the first operand, or else the requested one."""
        for position, dtype in self.promotion.operands.items():
            if not isinstance(dtype, tuple) and self.promoted[position].kind is not NONE:
                return dtype
        requested = None
        for argument in self.promoted:
            for leaf in leaves(argument):
                if leaf.kind is TENSOR:
                    return leaf.dtype
                if leaf.kind is DTYPE:
                    requested = leaf.value
        return requested


def describe_all(operator: Operator, args: Any, kwargs: dict[str, Any]) -> tuple[Argument, ...]:
    """Describe a call's arguments in the schema's order, with aten's defaults filled in."""
    described = [describe(value) for value in args]
    slots = operator.slots
    if slots is None:
        return (*described, *map(describe, kwargs.values()))
    count = len(described)
    if count > len(slots) or (count and slots[count - 1].keyword_only):
        raise _invalid(operator, f"{count} positional arguments are too many")
    used = 0
    for slot in slots[count:]:
        if slot.name in kwargs:
            described.append(describe(kwargs[slot.name]))
            used += 1
        elif slot.required:
            raise _invalid(operator, f"the argument `{slot.name}` is missing")
        else:
            described.append(slot.described_default)
    if used != len(kwargs):
        remaining = {slot.name for slot in slots[count:]}
        for name, value in kwargs.items():
            if name not in remaining and value is not None:
                raise _invalid(operator, f"the keyword `{name}` is unknown or given twice")
    return tuple(described)


def make_call(operator: Operator, arguments: tuple[Argument, ...], keywords: Any) -> Call:
    """Promote the arguments, and find out whether the call is complex."""
    try:
        found = promotion.promote(operator, arguments)
    except RuntimeError as error:
        raise _invalid(operator, describe_exception(error)) from None
    promoted = arguments
    for position, dtype in found.operands.items():
        argument = arguments[position]
        if argument.dtype is not dtype or argument.kind is not TENSOR:
            promoted = (*promoted[:position], _retype(argument, dtype), *promoted[position + 1 :])
    is_complex = False
    for kind, dtype_of, value in arguments:
        if dtype_of is not None:
            is_complex |= dtype_of.is_complex
        elif kind is LIST:
            is_complex |= any(item.dtype is not None and item.dtype.is_complex for item in value)
        elif kind is DTYPE:
            is_complex |= value.is_complex
    return tuple.__new__(Call, (operator, arguments, keywords, found, promoted, is_complex))


def _retype(argument: Argument, dtype: Any) -> Argument:
    if argument.kind is LIST:
        each = dtype if isinstance(dtype, tuple) else [dtype] * len(argument.value)
        return Argument(LIST, None, tuple(map(_retype, argument.value, each)))
    if argument.dtype is None or dtype is None:
        return argument
    return Argument(TENSOR, dtype, argument.kind is not TENSOR or argument.value)


def _invalid(operator: Operator, fault: str) -> DispatchError:
    headline, notes = f"invalid call of {operator.name}: {fault}", operator.schema_notes()
    return DispatchError([Diagnostic(rules.INVALID_CALL, headline, operator.name, notes=notes)])
