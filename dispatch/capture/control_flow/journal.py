"""Remembers what Python's objects held before they changed, so that a statement can run again."""

import collections
from collections.abc import Iterator
from types import CellType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch

UNBOUND: Any = type("Unbound", (), {"__repr__": lambda _: "not defined"})()
# The value of a variable on a path on which it will not be read.
UNREAD: Any = type("Unread", (), {})()
_HOLDERS = (CellType, list, dict, set, collections.deque, np.ndarray)
_PLAIN = {int, float, bool, str, tuple, type(None), FunctionType, torch.SymInt, torch.Size}
# A module's weights, buffers, children and hooks.
_MODULE_PARTS = tuple(vars(torch.nn.Module()))


class Mark(NamedTuple):
    """A moment to go back to."""

    entries: int
    clock: int


class Irreversible(NamedTuple):
    """Stands for the contents of an object that cannot be put back, such as an iterator."""

    what: str


Changes = dict[int, tuple[Any, Any]]


class Journal:
    """A holder is a variable's cell or a container. An object's attributes are its `vars`."""

    def __init__(self) -> None:
        self._entries: list[tuple[Any, Any]] = []
        self._births: dict[int, tuple[Any, int]] = {}
        self._saved: set[int] = set()
        self._clock = 0
        # What messages call each variable, by the id of its cell.
        self.names: dict[int, str] = {}

    def mark(self) -> Mark:
        """Return the present moment."""
        self._clock += 1
        self._saved.clear()
        return Mark(len(self._entries), self._clock)

    def born(self, value: Any) -> None:
        """Note that an object is new. Any other is taken to be older than the capture."""
        for holder in (value, *holders(value)):
            self._births.setdefault(id(holder), (holder, self._clock))

    def is_new(self, value: Any, since: Mark) -> bool:
        """Say whether an object was made after a moment."""
        return self._births.get(id(value), (None, -1))[1] >= since.clock

    def touch(self, value: Any) -> None:
        """Call this before anything that may change an object."""
        if type(value) in _PLAIN:
            return
        if isinstance(value, Iterator):
            self.lose(value, "an iterator is advanced")
        elif hasattr(type(value), "__slots__") and not holders(value):
            if not isinstance(value, tuple) and type(value).__slots__:
                self.lose(value, f"a {type(value).__name__} with __slots__ may be changed")
        for holder in holders(value):
            if id(holder) not in self._saved:
                self._saved.add(id(holder))
                self._entries.append((holder, contents(holder)))

    def lose(self, value: Any, what: str) -> None:
        """Note a change that cannot be undone."""
        self._entries.append((value, Irreversible(what)))

    def irreversible(self, since: Mark) -> str | None:
        """Name a change to an older object that cannot be undone, if there was one."""
        lost = (old for _, old in self._earliest(since).values() if type(old) is Irreversible)
        return next((old.what for old in lost), None)

    def undo(self, since: Mark) -> Changes:
        """Put the older objects back as they were, and return what they had come to hold."""
        changes = {}
        for key, (holder, old) in self._earliest(since).items():
            if type(old) is not Irreversible and not is_same(now := contents(holder), old):
                changes[key] = holder, now
                _fill(holder, old)
        del self._entries[since.entries :]
        self._saved.clear()
        return changes

    def put(self, holder: Any, held: Any) -> None:
        """Change what a holder holds."""
        self.touch(holder)
        _fill(holder, held)

    def _earliest(self, since: Mark) -> Changes:
        found: Changes = {}
        for holder, old in self._entries[since.entries :]:
            if not self.is_new(holder, since):
                found.setdefault(id(holder), (holder, old))
        return found


def holders(value: Any) -> list[Any]:
    """Return the containers that make up an object."""
    found = [value] if isinstance(value, _HOLDERS) else []
    attributes = getattr(value, "__dict__", None)
    if type(attributes) is dict and not isinstance(value, torch.Tensor | ModuleType):
        found.append(attributes)
        if isinstance(value, torch.nn.Module):
            parts = (attributes.get(name) for name in _MODULE_PARTS)
            found += [part for part in parts if isinstance(part, dict | set)]
    return found


def contents(holder: Any) -> Any:
    """Return a cell's value, or a shallow copy of a container."""
    if isinstance(holder, CellType):
        try:
            return holder.cell_contents
        except ValueError:
            return UNBOUND
    if isinstance(holder, np.ndarray):
        return _Copy((holder.copy(),))
    return _Pairs(holder.items()) if isinstance(holder, dict) else _Copy(holder)


class _Copy(list[Any]):
    """The items of a holder, as against a list that a variable refers to."""


class _Pairs(dict[Any, Any]):
    """The items of a holder, as against a dict that a variable refers to."""


def is_same(first: Any, second: Any) -> bool:
    """Say whether two results of `contents` have the very same objects."""
    if type(first) is _Pairs:
        first, second = (_Copy([*item, *item.values()]) for item in (first, second))
    if type(first) is not _Copy:
        return first is second
    return len(first) == len(second) and all(
        a is b or (type(a) is type(b) is np.ndarray and a.tobytes() == b.tobytes())
        for a, b in zip(first, second, strict=True)
    )


def _fill(holder: Any, held: Any) -> None:
    if isinstance(holder, CellType):
        holder.cell_contents = held
        if held is UNBOUND:
            del holder.cell_contents
    elif isinstance(holder, np.ndarray):
        holder[...] = held[0]
    elif isinstance(holder, dict):
        # A subclass may forbid `update`, as the outputs of transformers' models do.
        base = collections.OrderedDict if isinstance(holder, collections.OrderedDict) else dict
        base.clear(holder)
        for key, value in held.items():
            base.__setitem__(holder, key, value)
    else:
        holder.clear()
        (holder.update if isinstance(holder, set) else holder.extend)(held)
