"""The registry that supplements add themselves to, as users add their overloads to theirs."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch

from dispatch.diagnostics.report import RegistrationError
from dispatch.matching.registry import BaseRegistry
from dispatch.version import TESTED_TORCH

Function = TypeVar("Function", bound=Callable[..., Any])

SUPPLEMENTS = BaseRegistry()


def register(operator: object, **options: Any) -> Callable[[Function], Function]:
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

    return add
