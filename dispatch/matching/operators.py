"""Turns each way of naming an operator into one `Operator`, with its name and schema."""

import dataclasses
import difflib
import functools
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch

from dispatch._torch.internals import (
    CustomOpDef,
    HigherOrderOperator,
    OpOverload,
    OpOverloadPacket,
    overload_of_custom_op,
    real_tensors,
    schema_of_operator,
)
from dispatch.diagnostics import rules
from dispatch.diagnostics.record import Diagnostic
from dispatch.diagnostics.report import DispatchError
from dispatch.matching.arguments import Argument, describe

_NAME = re.compile(r"(?:torch\.ops\.)?(\w+)(?:::|\.)(\w+)(?:\.(\w*))?", re.ASCII)
_PYTHON_NAMESPACES = frozenset({"_operator", "math", "builtins", "torch", "higher_order"})
_TORCH_NAMESPACES = ("aten", "prims")


class Slot(NamedTuple):
    """One argument of an operator's schema."""

    name: str
    type: str
    keyword_only: bool
    required: bool
    default: Any
    described_default: Argument


@dataclasses.dataclass(frozen=True, eq=False)
class Operator:
    """One overload of one operator. Python functions and unknown names have no `slots`."""

    name: str
    overload: Any = None
    slots: tuple[Slot, ...] | None = None

    @functools.cached_property
    def family(self) -> str:
        """The name that all its overloads share, such as `aten::add`."""
        return self.name.partition(".")[0]

    @property
    def is_from_torch(self) -> bool:
        """Whether it is an aten or prims operator, and so follows torch's conventions."""
        return self.name.partition("::")[0] in _TORCH_NAMESPACES

    def schema_notes(self) -> tuple[str, ...]:
        """Quote the schema for a diagnostic, if there is one."""
        return () if self.slots is None else (f"the schema is {schema_of_operator(self.overload)}",)

    def arrange(self, args: Iterable[Any], kwargs: dict[str, Any]) -> list[Any]:
        """Return one value per slot, or without a schema the positionals and then the keywords."""
        values = list(args)
        if self.slots is None:
            return [*values, *kwargs.values()]
        return values + [kwargs.get(slot.name, slot.default) for slot in self.slots[len(values) :]]

    def argument_names(self, count: int, keywords: tuple[str, ...]) -> tuple[tuple[str, ...], int]:
        """Name the `count` arranged arguments, and say how many of them are positional."""
        if self.slots is None:
            positionals = count - len(keywords)
            return (*(f"argument {i + 1}" for i in range(positionals)), *keywords), positionals
        names = tuple(slot.name for slot in self.slots)
        return names, sum(not slot.keyword_only for slot in self.slots)

    def split(self, values: list[Any], keywords: tuple[str, ...]) -> tuple[Any, dict[str, Any]]:
        """Undo `arrange`. `keywords` matters only where there is no schema."""
        if self.slots is not None:
            keywords = tuple(slot.name for slot in self.slots if slot.keyword_only)
        count = len(values) - len(keywords)
        return tuple(values[:count]), dict(zip(keywords, values[count:], strict=True))


def identify(target: object) -> Operator:
    """Return the operator that a name, an overload, a packet or an FX target stands for."""
    if isinstance(target, OpOverload):
        return _from_overload(target)
    if isinstance(target, str):
        return _from_text(target)
    if isinstance(target, OpOverloadPacket):
        return _from_packet(target)
    if isinstance(target, CustomOpDef):
        return _from_overload(overload_of_custom_op(target))
    if isinstance(target, HigherOrderOperator):
        return Operator(f"higher_order::{target.name()}", target)
    module, name = getattr(target, "__module__", None), getattr(target, "__name__", "")
    if callable(target) and isinstance(module, str) and name.isidentifier():
        return Operator(f"{module.replace('.', '_')}::{name}", target)
    raise _invalid(f"a {type(target).__name__} is not an operator")


def of_node(node: torch.fx.Node) -> Operator:
    """Return the operator that an FX node calls."""
    if node.op != "call_function":
        raise _invalid(f"{node.name} is a {node.op} node, which calls no operator")
    return identify(node.target)


def near_names(name: str, known: Iterable[str]) -> list[str]:
    """Return registered names that the user may have meant."""
    family = name.partition(".")[0]
    names = sorted(known)
    siblings = [other for other in names if other.partition(".")[0] == family and other != name]
    by_tail: dict[str, str] = {}
    for other in names:
        by_tail.setdefault(other.partition("::")[2], other)
    close = difflib.get_close_matches(name.partition("::")[2][:100], by_tail, cutoff=0.75)
    return list(dict.fromkeys([*siblings, *(by_tail[tail] for tail in close)]))[:3]


def default_stand_in(operator: Operator) -> Operator | None:
    """Return the operator's default overload, if that takes and returns the same types."""
    if operator.slots is None or operator.name == operator.family:
        return None
    default = getattr(operator.overload.overloadpacket, "default", None)
    if default is None or _signature(default) != _signature(operator.overload):
        return None
    return _from_overload(default)


@functools.lru_cache(maxsize=4096)
def functional_form(operator: Operator) -> Operator:
    """Return an in-place operator's functional form, as `add` for `add_`; else the operator."""
    namespace, _, family = operator.family.partition("::")
    packet = getattr(getattr(torch.ops, namespace), family.removesuffix("_"), None)
    if family.endswith("_") and packet is not None:
        types = [slot.type for slot in operator.slots or ()]
        for overload in packet.overloads():
            functional = identify(getattr(packet, overload))
            if [slot.type for slot in functional.slots or ()] == types:
                return functional
    return operator


def _signature(overload: Any) -> object:
    schema = schema_of_operator(overload)
    return schema.is_mutable, _slots(overload), [str(result.type) for result in schema.returns]


@functools.lru_cache(maxsize=8192)
def _from_overload(overload: Any) -> Operator:
    return Operator(overload.name(), overload, _slots(overload))


def _slots(overload: Any) -> tuple[Slot, ...]:
    slots = []
    for argument in schema_of_operator(overload).arguments:
        kind, default = str(argument.real_type), argument.default_value
        if "ScalarType" in kind and default is not None:
            default = _dtype_numbered(default)
        required = not argument.has_default_value()
        slots.append(
            Slot(argument.name, kind, argument.kwarg_only, required, default, describe(default))
        )
    return tuple(slots)


def _dtype_numbered(number: int) -> torch.dtype:
    """Decode torch's number for a dtype, which a schema has as a default, by making a tensor."""
    with real_tensors():
        dtype: torch.dtype = torch.ops.aten.empty.memory_format([], dtype=number).dtype
    return dtype


def _from_packet(packet: Any) -> Operator:
    if packet is torch.ops.aten.sym_size:
        return _from_overload(packet.int)
    overloads = [getattr(packet, name) for name in packet.overloads()]
    # No functional graph holds an out= form, so those do not make a packet ambiguous.
    choices = [
        overload
        for overload in overloads
        if not any(argument.is_out for argument in schema_of_operator(overload).arguments)
    ] or overloads
    if len(choices) == 1:
        return _from_overload(choices[0])
    names = ", ".join(str(overload).split(".")[-1] for overload in choices)
    raise _invalid(f"{packet} has {len(choices)} overloads", f"its overloads: {names}")


def _from_text(text: str) -> Operator:
    parts = _NAME.fullmatch(text.strip())
    if parts is None:
        raise _invalid(f"{text!r:.80} is not an operator name")
    namespace, name, overload = parts[1], parts[2], parts[3] or "default"
    namespace = "_operator" if namespace == "operator" else namespace
    if namespace not in _PYTHON_NAMESPACES:
        packet: Any = getattr(getattr(torch.ops, namespace, None), name, None)
        if isinstance(packet, OpOverloadPacket):
            if not parts[3] and ("default" not in packet.overloads() or name == "sym_size"):
                return _from_packet(packet)
            if overload in packet.overloads():
                return _from_overload(getattr(packet, overload))
    return Operator(f"{namespace}::{name}.{overload}".removesuffix(".default"))


def is_misspelt(operator: Operator) -> bool:
    """Say whether the name is in one of torch's own namespaces and yet unknown to torch."""
    return operator.slots is None and operator.is_from_torch


def _invalid(headline: str, *notes: str) -> DispatchError:
    return DispatchError([Diagnostic(rules.INVALID_OPERATOR, headline, notes=notes)])
