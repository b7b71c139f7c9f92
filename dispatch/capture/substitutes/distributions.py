"""Lets `torch.distributions` be captured.

Its validation of arguments branches on values, and two of its samplers have no fake kernel.
"""

import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import Any

import torch
from torch.distributions import Distribution
from torch.distributions.utils import lazy_property

_SWITCH = "_validate_args"


@functools.cache
def _add_fake_kernels() -> None:
    """Without one, torch runs the real kernel on zeros, and only if every size is static."""
    kernels: dict[str, Any] = {
        "aten::_sample_dirichlet": lambda alpha, generator=None: torch.empty_like(alpha),
        "aten::binomial": lambda count, chance, generator=None: count + chance,
    }
    for name, kernel in kernels.items():
        # A later torch may have its own, and then refuses a second.
        with contextlib.suppress(RuntimeError):
            torch.library.register_fake(name, kernel)


@contextlib.contextmanager
def capturable() -> Iterator[None]:
    """Turn validation off in this thread, and leave every distribution as it was afterwards.

    Validation only raises, and so changes no answer. Captures must not overlap.
    """
    _add_fake_kernels()
    thread = threading.current_thread()
    default, compute = vars(Distribution)[_SWITCH], lazy_property.__get__
    cached: list[tuple[object, str]] = []

    def validates(self: Distribution) -> Any:
        return threading.current_thread() is not thread and vars(self).get(_SWITCH, default)

    def remember(self: Distribution, wish: bool) -> None:
        vars(self)[_SWITCH] = wish

    def compute_and_record(self: Any, instance: object, owner: Any = None) -> Any:
        if instance is not None and threading.current_thread() is thread:
            cached.append((instance, self.wrapped.__name__))
        return compute(self, instance, owner)

    # A property wins over the attribute of a distribution that was built with validate_args=True.
    setattr(Distribution, _SWITCH, property(validates, remember))
    lazy_property.__get__ = compute_and_record  # type: ignore[method-assign, assignment]
    try:
        yield
    finally:
        setattr(Distribution, _SWITCH, default)
        lazy_property.__get__ = compute  # type: ignore[method-assign]
        # A distribution that outlives the capture would keep the fake tensors that it computed.
        for instance, name in cached:
            vars(instance).pop(name, None)
