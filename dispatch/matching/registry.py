"""Stores overloads: a registry's custom ones, beside the built-in ones that all share."""

import itertools
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, Self, TypeVar, overload

import torch

from dispatch.diagnostics import rules
from dispatch.diagnostics.record import Diagnostic
from dispatch.diagnostics.report import DispatchError, RegistrationError
from dispatch.diagnostics.rules import checked
from dispatch.matching import operators, signatures, traits
from dispatch.matching.operators import Operator
from dispatch.matching.overload import Overload, Precedence, lay_out

DEFAULT_OPSET = 20
# As in PyTorch's first exporter, a registry below opset 9 takes overloads written for up to 9.
_BASE_OPSET = 9

Function = TypeVar("Function", bound=Callable[..., Any])
Overloads = Mapping[str, tuple[Overload, ...]]

_ORDER = itertools.count(1)


class Snapshot(NamedTuple):
    """A registry's contents at one moment. It never changes, so readers need no lock."""

    opset: int
    builtin: Overloads
    custom: Overloads

    def overloads(self, name: str) -> tuple[Overload, ...]:
        """Return every overload under a name, oldest first, whatever its opset."""
        return self.builtin.get(name, ()) + self.custom.get(name, ())

    def admits(self, since_opset: int | None) -> bool:
        """Say whether an overload registered since that opset serves this one."""
        if since_opset is None:
            return True
        if self.opset >= _BASE_OPSET:
            return since_opset <= self.opset
        return self.opset <= since_opset <= _BASE_OPSET

    def has(self, name: str) -> bool:
        """Say whether a name has an overload at this opset."""
        return any(self.admits(item.since_opset) for item in self.overloads(name))

    def operators(self) -> list[str]:
        """Return the sorted names that have an overload at this opset."""
        return sorted(filter(self.has, {*self.builtin, *self.custom}))


class BaseRegistry:
    """The part of a registry that the dispatcher needs: it knows nothing of torchlib."""

    @checked
    def __init__(self, opset: int = DEFAULT_OPSET) -> None:
        """Make an empty registry for an ONNX opset."""
        if opset < 1:
            raise ValueError(f"an opset is a positive number, not {opset}")
        self.snapshot = Snapshot(opset, {}, {})
        self._lock = threading.Lock()

    @property
    def opset(self) -> int:
        """The ONNX opset that overloads are selected for."""
        return self.snapshot.opset

    def copy(self, opset: int | None = None) -> Self:
        """Return an independent registry with the same overloads, optionally for another opset."""
        copied = type(self)(self.opset if opset is None else opset)
        copied.snapshot = self.snapshot._replace(opset=copied.opset)
        return copied

    @overload
    def register(self, operator: object, function: Function, **options: Any) -> Function: ...

    @overload
    def register(self, operator: object, **options: Any) -> Callable[[Function], Function]: ...

    @checked  # type: ignore[misc]
    def register(
        self,
        operator: object,
        function: Callable[..., Any] | None = None,
        *,
        since_opset: int | None = None,
        complex: bool = False,
        when: Callable[..., Any] | None = None,
        dtypes: Iterable[torch.dtype] | None = None,
        fallback: bool = False,
        note: str = "",
    ) -> Any:
        """Add an overload, and return the function unchanged. Without one, act as a decorator.

        Registering a function again with the same options only makes it the newest.

        Args:
            operator: A name, an overload, a packet with one overload, or another FX target; or a
                list of these.
            function: A scripted, traced or plain onnxscript function, or a `Decomposition`. It
                declines a call by raising NotImplementedError.
            since_opset: The first opset that it serves.
            complex: Whether it serves calls with complex arguments instead of real ones.
            when: A predicate on the call's arguments, given by name or position.
            dtypes: Serve only calls whose first operand has one of these, after promotion.
            fallback: Rank after built-in functions that fit equally well, not before them.
            note: A known difference from eager, which each export that uses it reports (AD206).

        Raises:
            RegistrationError: If the operator is ambiguous, or the function can never bind to it.
        """
        listed = operator if isinstance(operator, list | tuple) else [operator]
        resolved = [self._identify(item) for item in listed]
        allowed = None if dtypes is None else frozenset(dtypes)
        precedence = Precedence.FALLBACK if fallback else Precedence.CUSTOM

        def add(function: Function) -> Function:
            options = (since_opset, complex, when, allowed)
            added = [
                Overload(item.name, function, True, precedence, next(_ORDER), *options, note=note)
                for item in resolved
            ]
            for item, new in zip(resolved, added, strict=True):
                _refuse_unbindable(item, new)
            with self._lock:
                for new in added:
                    kept = [
                        old
                        for old in self.snapshot.custom.get(new.operator, ())
                        if old.function is not function
                        or (old.since_opset, old.complex, old.when, old.dtypes) != options
                    ]
                    self._store(new.operator, (*kept, new))
            return function

        return add if function is None else add(function)

    @checked
    def unregister(self, operator: object, function: Callable[..., Any] | None = None) -> None:
        """Remove one custom function, or all of an operator's. Raises a KeyError if it has none."""
        name = operators.identify(operator).name
        with self._lock:
            before = self.snapshot.custom.get(name, ())
            kept = tuple(old for old in before if function and old.function is not function)
            if len(kept) == len(before):
                raise KeyError(f"{name} has no such custom overload")
            self._store(name, kept)

    def overloads(self, operator: object) -> tuple[Overload, ...]:
        """Return the operator's overloads for this opset: built-in ones, then custom ones."""
        snapshot = self.snapshot
        found = snapshot.overloads(operators.identify(operator).name)
        return tuple(item for item in found if snapshot.admits(item.since_opset))

    def custom_overloads(self) -> tuple[Overload, ...]:
        """Return every custom overload, oldest first."""
        found = itertools.chain.from_iterable(self.snapshot.custom.values())
        return tuple(sorted(found, key=lambda item: item.order))

    def operators(self) -> list[str]:
        """Return the sorted names that have an overload at this opset."""
        return self.snapshot.operators()

    def is_registered(self, operator: object) -> bool:
        """Say whether the operator has an overload at this opset."""
        return bool(self.overloads(operator))

    def is_overridden(self, operator: object) -> bool:
        """Say whether the operator has both a custom overload and a built-in one."""
        return {item.custom for item in self.overloads(operator)} == {True, False}

    def _store(self, name: str, overloads: tuple[Overload, ...]) -> None:
        custom = {**self.snapshot.custom, name: overloads}
        if not overloads:
            del custom[name]
        self.snapshot = self.snapshot._replace(custom=custom)

    def _identify(self, target: object) -> Operator:
        try:
            operator = operators.identify(target)
        except DispatchError as error:
            raise RegistrationError(error.diagnostics) from None
        if operators.is_misspelt(operator):
            near = operators.near_names(operator.name, self.operators())
            help = f"did you mean {' or '.join(near)}?" if near else ""
            headline = f"torch has no operator {operator.name}"
            raise RegistrationError([Diagnostic(rules.INVALID_OPERATOR, headline, help=help)])
        return operator


def _refuse_unbindable(operator: Operator, overload: Overload) -> None:
    try:
        parameters = overload.parameters
    except (TypeError, ValueError) as error:
        faults = [f"its signature cannot be read: {error}"]
    else:
        faults = _faults(operator, parameters) + _predicate_faults(operator, overload.when)
    if faults:
        headline = f"{overload.name} can never be called for {operator.name}"
        notes = (*faults, *operator.schema_notes())
        raise RegistrationError(
            [Diagnostic(rules.INVALID_REGISTRATION, headline, operator.name, notes=notes)]
        )


def _faults(operator: Operator, parameters: tuple[signatures.Parameter, ...]) -> list[str]:
    if operator.slots is None:
        return []
    layout = lay_out(parameters, *operator.argument_names(0, ()))
    faults = [f"it requires `{item.name}`, which the operator lacks" for item in layout.missing]
    # Look traits up only where needed, because finding some of them runs the operator.
    for position, slot in enumerate(operator.slots):
        parameter = layout.parameter_for[position]
        if parameter is None:
            if slot.required and slot.name not in traits.of(operator).ignored:
                faults.append(f"it has no parameter for the required argument `{slot.name}`")
        elif (
            parameter.form is signatures.ATTRIBUTE
            and not parameter.trusted
            and (
                (slot.type in ("Tensor", "List[Tensor]") and not _may_be_number(operator, position))
                or (slot.type in ("int", "float", "bool", "Tensor") and parameter.allowed == {str})
                or (slot.type == "str" and str not in parameter.allowed)
            )
        ) or (parameter.form is signatures.INPUT and slot.type == "str"):
            wanted = " or ".join(parameter.wanted())
            faults.append(f"`{parameter.name}` takes {wanted}, but `{slot.name}` is a {slot.type}")
    return faults


def _may_be_number(operator: Operator, position: int) -> bool:
    """PyTorch passes a Python number for a later operand, even where the schema says Tensor."""
    return position in traits.of(operator).operands[1:]


def _predicate_faults(operator: Operator, when: Callable[..., Any] | None) -> list[str]:
    if when is None or operator.slots is None:
        return []
    missing = lay_out(signatures.read(when), *operator.argument_names(0, ())).missing
    return [f"its predicate requires `{item.name}`, which the operator lacks" for item in missing]
