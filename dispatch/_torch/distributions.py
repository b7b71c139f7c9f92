"""Lets `torch.distributions` be captured. Its validation of arguments branches on values."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

from torch.distributions import Distribution
from torch.distributions.utils import lazy_property

from dispatch._torch import patching

_SWITCH = "_validate_args"


@contextlib.contextmanager
def capturable() -> Iterator[None]:
    """Turn validation off in this thread, and leave every distribution as it was afterwards.

    Validation only raises, and so changes no answer. Captures must not overlap.
    """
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

    try:
        # A property wins over the attribute of a distribution that was built with validate_args.
        with (
            patching.attribute(Distribution, _SWITCH, property(validates, remember)),
            patching.attribute(lazy_property, "__get__", compute_and_record),
        ):
            yield
    finally:
        # A distribution that outlives the capture would keep the fake tensors that it computed.
        for instance, name in cached:
            vars(instance).pop(name, None)
