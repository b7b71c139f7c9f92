"""Shorthands for registering one function under several aten names."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch

from dispatch.diagnostics.report import RegistrationError
from dispatch.matching.registry import BaseRegistry
from dispatch.version import TESTED_TORCH

SUPPLEMENTS = BaseRegistry()
UNTYPED: set[object] = set()

Function = TypeVar("Function", bound=Callable[..., Any])


def register(operator: object, function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Register a supplement, as `Registry.register` does.

    Supplements are written for the oldest tested torch. A later one may drop an operator or change
    its arguments, which must cost that supplement alone, and not every export.
    """

    def add(function: Function) -> Function:
        for item in operator if isinstance(operator, list | tuple) else [operator]:
            try:
                SUPPLEMENTS.register(item, function, **options)
            except RegistrationError:
                if torch.__version__.startswith(TESTED_TORCH[0]):
                    raise
        return function

    return add if function is None else add(function)


def _qualified(names: str) -> list[str]:
    return [name if "::" in name else f"aten::{name}" for name in names.split()]


def emits(names: str, **options: Any) -> Callable[[Function], Function]:
    """Register a function that is written in ONNX operators."""

    def add(function: Function) -> Function:
        for name in _qualified(names):
            UNTYPED.add(function)
            register(name, function, **options)
        return function

    return add
