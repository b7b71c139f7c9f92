"""Shorthands for registering one function under several aten names."""

from collections.abc import Callable
from typing import Any, TypeVar

from dispatch.matching import operators
from dispatch.matching.overload import Decomposition
from dispatch.matching.registry import BaseRegistry
from dispatch.torch_internals import decomposition_of

SUPPLEMENTS = BaseRegistry()
register = SUPPLEMENTS.register
UNTYPED: set[object] = set()

Function = TypeVar("Function", bound=Callable[..., Any])


def _qualified(names: str) -> list[str]:
    return [name if "::" in name else f"aten::{name}" for name in names.split()]


def emits(names: str, **options: Any) -> Callable[[Function], Function]:
    """Register a function that is written in ONNX operators."""

    def add(function: Function) -> Function:
        for name in _qualified(names):
            UNTYPED.add(function)
            SUPPLEMENTS.register(name, function, **options)
        return function

    return add


def composes(names: str, **options: Any) -> Callable[[Function], Function]:
    """Register a function that is written in PyTorch operators."""

    def add(function: Function) -> Function:
        emits(names, **options)(Decomposition(function))
        return function

    return add


def adapts(names: str, **options: Any) -> Callable[[Function], Function]:
    """Register a function that is given the operator itself, and then its arguments."""

    def add(adapter: Function) -> Function:
        for name in _qualified(names):
            composes(name, **options)(_bind(adapter, operators.identify(name).overload))
        return adapter

    return add


def _bind(adapter: Callable[..., Any], overload: Any) -> Callable[..., Any]:
    def adapted(*args: Any, **kwargs: Any) -> Any:
        return adapter(overload, *args, **kwargs)

    adapted.__name__ = adapter.__name__
    return adapted


def decomposed(overload: Any, *args: Any, **kwargs: Any) -> Any:
    """An adapter that prefers torch's decomposition to a built-in function."""
    return decomposition_of(overload)(*args, **kwargs)
