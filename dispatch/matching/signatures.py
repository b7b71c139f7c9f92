"""Reads a function's annotations as type constraints."""

import collections.abc
import dataclasses
import inspect
import types
import typing
from collections.abc import Callable
from typing import Any

import onnx_ir as ir
import torch
from onnxscript import onnx_types

from dispatch import dtypes

# Forms of parameter.
INPUT = "input"
ATTRIBUTE = "attribute"
ANYTHING = "anything"
UNANNOTATED = "unannotated"

_ATTRIBUTE_TYPES = (bool, int, float, complex, str)
_UNCONSTRAINED = (Any, object, ir.Value, ir.Function, ir.DataType, torch.Tensor, torch.dtype)
# A keyword-only parameter of this name receives the operator that was called.
OPERATOR_PARAMETER = "aten_operator"
_LISTS = (list, tuple, collections.abc.Sequence)


@dataclasses.dataclass(frozen=True, slots=True)
class Parameter:
    """What one parameter of a function takes.

    Attributes:
        allowed: The dtypes of an input, or the Python types of an attribute.
        variable: The type variable that ties an input's dtype to others'.
        trusted: Python values are passed on unchecked. Tracing the function shows if they fit.
    """

    name: str
    form: str = UNANNOTATED
    allowed: frozenset[Any] = frozenset()
    variable: typing.TypeVar | None = None
    is_list: bool = False
    takes_none: bool = False
    trusted: bool = False
    default: Any = inspect.Parameter.empty
    kind: Any = inspect.Parameter.POSITIONAL_OR_KEYWORD

    @property
    def required(self) -> bool:
        """Whether a call must give it."""
        return self.default is inspect.Parameter.empty

    def wanted(self) -> tuple[str, ...]:
        """Name the types that it takes."""
        if self.form is INPUT:
            names = [dtypes.name(dtype) for dtype in dtypes.TO_ONNX if dtype in self.allowed]
            names = ["any tensor"] if self.allowed >= dtypes.ALL else names
        else:
            names = sorted(f"Python {kind.__name__}" for kind in self.allowed)
        return tuple(f"[{name}]" if self.is_list else name for name in names)


def read(function: Callable[..., Any]) -> tuple[Parameter, ...]:
    """Return the parameters of a plain, traced or scripted function."""
    namespace = getattr(inspect.unwrap(function), "__globals__", {})
    parameters = []
    for declared in inspect.signature(function).parameters.values():
        parameter = Parameter(
            declared.name,
            default=declared.default,
            kind=declared.kind,
            takes_none=declared.default is None,
        )
        parameters.append(annotate(parameter, _resolve(declared.annotation, namespace)))
    return tuple(parameters)


def _resolve(annotation: Any, namespace: dict[str, Any]) -> Any:
    # Resolved one at a time, so that a name that cannot be found affects only its own parameter.
    holder = types.SimpleNamespace(__annotations__={"hint": annotation})
    try:
        return typing.get_type_hints(holder, namespace, vars(onnx_types) | namespace, True)["hint"]
    except (NameError, TypeError, AttributeError, SyntaxError):
        return inspect.Parameter.empty


def annotate(parameter: Parameter, annotation: Any) -> Parameter:
    """Return the parameter with the constraint that an annotation states."""
    options = _options(annotation)
    lists = [option for option in options if (typing.get_origin(option) or option) in _LISTS]
    is_list = bool(lists)
    for option in lists:
        options.remove(option)
        options += _options((typing.get_args(option) or (Any,))[0])
    takes_none = parameter.takes_none or type(None) in options
    options = [option for option in options if option is not type(None)]

    variable = options[0] if len(options) == 1 and isinstance(options[0], typing.TypeVar) else None
    tensors = frozenset().union(*map(_tensor_dtypes, options))
    attributes = frozenset(option for option in options if option in _ATTRIBUTE_TYPES)
    if any(option in _UNCONSTRAINED or typing.get_origin(option) in _LISTS for option in options):
        form = ANYTHING
    else:
        form = INPUT if tensors else ATTRIBUTE if attributes else UNANNOTATED
    return dataclasses.replace(
        parameter,
        form=form,
        allowed=tensors or attributes,
        variable=variable,
        is_list=is_list,
        takes_none=takes_none or form in (ANYTHING, UNANNOTATED),
        trusted=parameter.trusted or bool(tensors and attributes),
    )


def _options(annotation: Any) -> list[Any]:
    origin, members = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Annotated:
        # With a set of dtypes in it, the metadata is the constraint, and the type is for mypy.
        states_dtypes = any(isinstance(item, frozenset) for item in members)
        return list(members[1:]) if states_dtypes else _options(members[0])
    if origin in (typing.Union, types.UnionType):
        return [option for member in members for option in _options(member)]
    return [annotation]


def _tensor_dtypes(option: Any) -> frozenset[torch.dtype]:
    if isinstance(option, frozenset):
        return option
    if isinstance(option, typing.TypeVar):
        bounds = option.__constraints__ or _options(option.__bound__ or onnx_types.TensorType)
        return frozenset().union(*map(_tensor_dtypes, bounds))
    if option is onnx_types.TensorType:
        return dtypes.ALL
    if isinstance(option, type) and issubclass(option, onnx_types.TensorType):
        dtype = dtypes.FROM_ONNX.get(option.dtype)
        return frozenset([dtype] if dtype else [])
    return frozenset()
