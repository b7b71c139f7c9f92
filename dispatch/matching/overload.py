"""One registered function, and how its parameters line up with an operator's arguments."""

import dataclasses
import enum
import functools
import inspect
import logging
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from dispatch import dtypes
from dispatch.diagnostics.record import describe_crash
from dispatch.matching import signatures
from dispatch.matching.operators import Operator
from dispatch.matching.signatures import (
    ANYTHING,
    ATTRIBUTE,
    INPUT,
    OPERATOR_PARAMETER,
    UNANNOTATED,
    Parameter,
)

_KIND = inspect.Parameter
_VARIADIC = (_KIND.VAR_POSITIONAL, _KIND.VAR_KEYWORD)
_BROADEST = len(dtypes.TO_ONNX) + 1
_MAX_LAYOUTS = 64

# A crash in a supplement is a bug of ours. The tests listen here, and fail on one.
CRASHES = logging.getLogger("dispatch.crashes")


class Precedence(enum.IntEnum):
    """Which of two equally fitting overloads wins: the higher."""

    FALLBACK = 0
    TORCHLIB = 1
    SUPPLEMENT = 2
    CUSTOM = 3


class Decomposition:
    """Marks a function as written in PyTorch operators rather than ONNX ones.

    It is traced with fake tensors, and each operator that it calls is dispatched in turn.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function)
        self.function = function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)


class NoRightTranslationError(NotImplementedError):
    """Declines a call, and rules out the other candidates and torch's decomposition too."""


class Layout(NamedTuple):
    """Which parameter takes each argument of a call.

    Attributes:
        names: Each argument's name.
        parameter_for: Each argument's parameter, or None if the function has none for it.
        missing: Required parameters that no argument reaches.
    """

    names: tuple[str, ...]
    parameter_for: tuple[Parameter | None, ...]
    missing: tuple[Parameter, ...]

    def invoke(
        self,
        function: Any,
        parameters: Sequence[Parameter],
        values: dict[int, Any],
        operator: Operator,
    ) -> Any:
        """Call the function with the values at these positions; others take their defaults."""
        args: list[Any] = []
        kwargs: dict[str, Any] = {}
        in_order = True
        for parameter in parameters:
            taken = [position for position in values if self.parameter_for[position] is parameter]
            if _takes_operator(parameter):
                kwargs[parameter.name] = operator.overload
            elif parameter.kind is _KIND.VAR_KEYWORD:
                kwargs |= {self.names[position]: values[position] for position in taken}
            elif parameter.kind is _KIND.VAR_POSITIONAL or (
                taken and in_order and parameter.kind is not _KIND.KEYWORD_ONLY
            ):
                args += [values[position] for position in taken]
            elif taken:
                kwargs[parameter.name] = values[taken[0]]
            elif any(later.kind is _KIND.VAR_POSITIONAL for later in parameters) and (
                parameter.kind is not _KIND.KEYWORD_ONLY
            ):
                args.append(parameter.default)
            else:
                in_order = False
        return function(*args, **kwargs)


def _takes_operator(parameter: Parameter) -> bool:
    return parameter.name == OPERATOR_PARAMETER and parameter.kind is _KIND.KEYWORD_ONLY


def lay_out(parameters: Sequence[Parameter], names: tuple[str, ...], positionals: int) -> Layout:
    """Give each parameter the argument of its name, or else the one at its position."""
    parameter_for: list[Parameter | None] = [None] * len(names)
    missing = []
    for position, parameter in enumerate(parameters):
        if _takes_operator(parameter):
            continue
        if parameter.kind in _VARIADIC:
            end = positionals if parameter.kind is _KIND.VAR_POSITIONAL else len(names)
            parameter_for[:end] = [taken or parameter for taken in parameter_for[:end]]
            continue
        if parameter.name in names and parameter_for[names.index(parameter.name)] is None:
            parameter_for[names.index(parameter.name)] = parameter
        elif (
            position < positionals
            and parameter_for[position] is None
            and parameter.kind is not _KIND.KEYWORD_ONLY
            and (parameter.required or all(other.name != names[position] for other in parameters))
        ):
            parameter_for[position] = parameter
        elif parameter.required:
            missing.append(parameter)
    return Layout(names, tuple(parameter_for), tuple(missing))


@dataclasses.dataclass(frozen=True, eq=False)
class Overload:
    """A function as registered for one operator. See `Registry.register` for the fields."""

    operator: str
    function: Callable[..., Any]
    custom: bool
    precedence: Precedence
    order: int
    since_opset: int | None = None
    complex: bool = False
    when: Callable[..., Any] | None = None
    dtypes: frozenset[torch.dtype] | None = None
    note: str = ""
    correct: Callable[[Parameter], Parameter] | None = dataclasses.field(default=None, repr=False)
    _layouts: dict[object, Layout] = dataclasses.field(init=False, repr=False, default_factory=dict)

    @property
    def name(self) -> str:
        """The function's name."""
        return getattr(self.function, "__name__", type(self.function).__name__)

    @property
    def is_decomposition(self) -> bool:
        """Whether the function is written in PyTorch operators."""
        return isinstance(self.function, Decomposition)

    @functools.cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        """The type constraints. Read on first use, since a model needs few of the overloads."""
        parameters = signatures.read(self.function)
        if self.correct is not None:
            parameters = tuple(map(self.correct, parameters))
        return tuple(map(self._adapt, parameters))

    def _adapt(self, parameter: Parameter) -> Parameter:
        if self.is_decomposition:
            # PyTorch operators take numbers, symbols and None as they are.
            form = ANYTHING if parameter.form is UNANNOTATED else parameter.form
            parameter = dataclasses.replace(parameter, form=form, takes_none=True, trusted=True)
        if self.complex and parameter.form is INPUT:
            complex_dtypes = {dtypes.COMPLEX_OF.get(real, real) for real in parameter.allowed}
            return dataclasses.replace(parameter, allowed=parameter.allowed | complex_dtypes)
        return parameter

    @functools.cached_property
    def specificity(self) -> int:
        """Higher for an overload that takes fewer calls."""
        breadths = [
            len(parameter.allowed) if parameter.form is INPUT else _BROADEST
            for parameter in self.parameters
            if parameter.form is not ATTRIBUTE and not _takes_operator(parameter)
        ]
        narrowed = _BROADEST - len(self.dtypes) if self.dtypes else 0
        return 2 * (sum(_BROADEST - breadth for breadth in breadths) + narrowed) + bool(self.when)

    def layout(self, operator: Operator, count: int, keywords: tuple[str, ...]) -> Layout:
        """Line the parameters up with a schema, or without one with this call's arguments."""
        key = operator.name if operator.slots is not None else (count, keywords)
        return self._layouts.get(key) or self._keep(
            key, lay_out(self.parameters, *operator.argument_names(count, keywords))
        )

    def _keep(self, key: object, layout: Layout) -> Layout:
        if len(self._layouts) < _MAX_LAYOUTS:
            self._layouts[key] = layout
        return layout

    def describe_crash(self, error: Exception, function: Any) -> str:
        """Describe an exception that the overload's function or predicate raised."""
        description = describe_crash(error, inspect.unwrap(function))
        if not self.custom and self.precedence is not Precedence.TORCHLIB:
            CRASHES.debug("%s for %s %s", self.name, self.operator, description, exc_info=error)
        return description

    def call_predicate(
        self, predicate: Any, operator: Operator, values: list[Any], keywords: tuple[str, ...]
    ) -> Any:
        """Call `predicate` with those of the call's arguments that `when` has parameters for."""
        key, parameters = ("when", operator.name, len(values), keywords), self._predicate_parameters
        layout = self._layouts.get(key) or self._keep(
            key, lay_out(parameters, *operator.argument_names(len(values), keywords))
        )
        return layout.invoke(predicate, parameters, dict(enumerate(values)), operator)

    @functools.cached_property
    def _predicate_parameters(self) -> tuple[Parameter, ...]:
        assert self.when is not None
        return signatures.read(self.when)
