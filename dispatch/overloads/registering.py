"""Shorthands for registering one function under several aten names."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch

from dispatch.matching import operators
from dispatch.matching.overload import Decomposition
from dispatch.matching.table import OverloadTable

TABLE = OverloadTable()

Function = TypeVar("Function", bound=Callable[..., Any])


def _qualified(names: str) -> list[str]:
    return [name if "::" in name else f"aten::{name}" for name in names.split()]


def emits(names: str, **options: Any) -> Callable[[Function], Function]:
    """Register a function that is written in ONNX operators."""

    def register(function: Function) -> Function:
        for name in _qualified(names):
            TABLE.register(name, function, **options)
        return function

    return register


def composes(names: str, **options: Any) -> Callable[[Function], Function]:
    """Register a function that is written in PyTorch operators."""

    def register(function: Function) -> Function:
        emits(names, **options)(Decomposition(function))
        return function

    return register


def adapts(names: str, **options: Any) -> Callable[[Function], Function]:
    """Register a function that is given the operator itself, and then its arguments."""

    def register(adapter: Function) -> Function:
        for name in _qualified(names):
            composes(name, **options)(_bind(adapter, operators.identify(name).overload))
        return adapter

    return register


def _bind(adapter: Callable[..., Any], overload: Any) -> Callable[..., Any]:
    def adapted(*args: Any, **kwargs: Any) -> Any:
        return adapter(overload, *args, **kwargs)

    adapted.__name__ = adapter.__name__
    return adapted


def decomposed(overload: Any, *args: Any, **kwargs: Any) -> Any:
    """An adapter that prefers torch's decomposition to a built-in function."""
    return torch._decomp.decomposition_table.get(overload, overload.decompose)(*args, **kwargs)
