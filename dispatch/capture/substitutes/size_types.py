"""Lets the model's own code take a dynamic size for the `int` that it is in eager.

Otherwise a test such as `isinstance(size, int)` would pick another path, and leave no trace.
"""

import contextlib
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import torch

from dispatch.capture import failures
from dispatch.matching import locations

_KINDS = {torch.SymInt: 0, torch.SymFloat: 0.0, torch.SymBool: False}


def is_instance(value: Any, kinds: Any) -> bool:
    """`isinstance`, as eager would answer it."""
    return isinstance(value, kinds) or isinstance(_KINDS.get(type(value), value), kinds)


@contextlib.contextmanager
def as_in_eager(model: torch.nn.Module) -> Iterator[None]:
    """Put `is_instance` among the globals of the user's modules, and of the model's packages."""
    forwards: list[Any] = [getattr(part, "forward", None) for part in model.modules()]
    forwards += [
        getattr(item, name, None) for item in forwards for name in ("function", "__wrapped__")
    ]
    scopes = {
        id(item.__globals__): item.__globals__ for item in forwards if hasattr(item, "__globals__")
    }
    packages = {str(scope.get("__name__")).partition(".")[0] for scope in scopes.values()}
    for name, module in [*sys.modules.items()]:
        scope = vars(module) if type(module) is ModuleType else {}
        file = scope.get("__file__")
        if isinstance(file, str) and (name.partition(".")[0] in packages or failures.is_own(file)):
            scopes[id(scope)] = scope
    chosen = [
        scope
        for scope in scopes.values()
        if "isinstance" not in scope and locations.is_users_file(scope.get("__file__") or "")
    ]
    for scope in chosen:
        scope["isinstance"] = is_instance
    try:
        yield
    finally:
        for scope in chosen:
            del scope["isinstance"]
