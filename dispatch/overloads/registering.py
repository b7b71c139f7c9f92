"""Shorthands for registering one function under several aten names."""

from collections.abc import Callable
from typing import Any, TypeVar

from dispatch.matching.registry import BaseRegistry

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
