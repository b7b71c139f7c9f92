"""Replaces an attribute or an item for the time of a block."""

import contextlib
from collections.abc import Iterator, MutableMapping
from typing import Any

_ABSENT = object()


@contextlib.contextmanager
def attribute(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Set an attribute of a module, a class or an instance."""
    old = vars(owner).get(name, _ABSENT)
    setattr(owner, name, value)
    try:
        yield
    finally:
        delattr(owner, name) if old is _ABSENT else setattr(owner, name, old)


@contextlib.contextmanager
def items(mapping: MutableMapping[Any, Any], changes: dict[Any, Any]) -> Iterator[None]:
    """Update a mapping. Afterwards it is as it was, in its old order."""
    old = dict(mapping)
    mapping.update(changes)
    try:
        yield
    finally:
        mapping.clear()
        mapping.update(old)
