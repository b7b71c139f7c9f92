"""Makes one state of Python's objects from those at the ends of several paths.

Where the paths hold different tensors or numbers, the merged state gets a new one, called a port.
The caller makes a branch or a loop that has a result for each port.
"""

import dataclasses
from collections.abc import Callable, Collection, Sequence
from types import CellType, FunctionType, MethodType
from typing import Any

import numpy as np
import torch

from dispatch._torch import internals, shape_facts
from dispatch._torch.internals import pytree
from dispatch._torch.shape_facts import Saved
from dispatch.capture.control_flow import journal, sequences
from dispatch.capture.control_flow.errors import Unmergeable
from dispatch.capture.control_flow.journal import UNBOUND, UNREAD, Mark
from dispatch.capture.control_flow.outcomes import Path
from dispatch.capture.control_flow.ports import Port
from dispatch.capture.control_flow.record.aliases import Stale
from dispatch.capture.control_flow.record.symbols import SYMBOLIC
from dispatch.capture.control_flow.sequences import Column, Many
from dispatch.capture.control_flow.state import State

_NUMBERS = (int, float, bool, *SYMBOLIC)
_COMPARABLE = (int, float, bool, str, bytes, range, torch.device, MethodType, np.generic)

# Makes a part of the merged state, once the ports have their values.
Builder = Callable[[], Any]


@dataclasses.dataclass
class Merge:
    """Raises Unmergeable when it is made, if there can be no merged state.

    Attributes:
        dead: The cells that will not be read.
        outer: The facts when the paths parted. Later symbols mean nothing outside their path.
        is_loop: Whether the paths are the states before a loop and after an iteration.
    """

    state: State
    start: Mark
    paths: Sequence[Path]
    dead: Collection[int]
    outer: Saved
    is_inside_loop: bool
    is_loop: bool = False

    def __post_init__(self) -> None:
        self.ports: list[Port] = []
        self._builders: dict[tuple[int, ...], Builder | None] = {}
        self._merged: set[tuple[int, int]] = set()
        self._changed = {key: held[0] for path in self.paths for key, held in path.changes.items()}
        self._holders = [(holder, self._holder(holder)) for holder in self._changed.values()]
        jumps = [path.jump.value if path.jump else None for path in self.paths]
        self._value = self._plan(jumps, "the result")

    def apply(self) -> Any:
        """Put the merged state in place, and return the merged value of the paths' jumps."""
        for holder, build in self._holders:
            self.state.journal.put(holder, build())
        return self._value()

    def _holder(self, holder: Any) -> Builder:
        if id(holder) in self.dead:
            return lambda: UNBOUND
        before = holder, journal.contents(holder)
        held = [path.changes.get(id(holder), before)[1] for path in self.paths]
        if (slot := self.state.aliases.of_cell.get(id(holder))) is not None:
            if stale := [item for item in held if isinstance(item, Stale)]:
                return lambda: stale[0]
            port = self._port("a tensor that is written to", [lambda: slot.tensor] * len(held))
            return lambda: port.step
        if isinstance(holder, CellType):
            return self._plan(held, self.state.journal.names.get(id(holder), "a variable"))
        return self._contents(holder, held, f"a {type(holder).__name__}")

    def _contents(self, holder: Any, held: list[Any], name: str) -> Builder:
        present = [item for item in held if item is not UNREAD]
        if isinstance(holder, dict):
            if any(item.keys() != present[0].keys() for item in present):
                keys = [{*item} for item in present]
                odd = next(iter(set().union(*keys) - set.intersection(*keys)))
                raise Unmergeable(f"the attribute or key {odd!r} is set on some paths only")
            parts = {key: self._plan(_each(held, key), f"`{key}`") for key in present[0]}
            return lambda: {key: build() for key, build in parts.items()}
        if isinstance(holder, set | np.ndarray):
            if not all(journal.is_same(item, present[0]) for item in present):
                raise Unmergeable(f"{name} is changed on some paths only")
            return lambda: present[0]
        return self._items(held, name)

    def _items(self, held: list[Any], name: str) -> Builder:
        present = [item for item in held if item is not UNREAD]
        shortest = min(map(len, present))
        is_open = any(sequences.has_many([*item]) for item in present)
        if all(len(item) == shortest for item in present) and not is_open:
            parts = [self._plan(_each(held, i), f"an item of {name}") for i in range(shortest)]
            return lambda: [build() for build in parts]

        def shared(places: Any) -> int:
            is_same = (all(item[i] is present[0][i] for item in present) for i in places)
            return [*is_same, False].index(False) * (len(present) == len(held))

        front = shared(range(shortest))
        back = shared(range(-1, front - shortest - 1, -1))
        middles = [[] if item is UNREAD else [*item][front : len(item) - back] for item in held]
        first = [*present[0]]
        if not any(middles):
            return lambda: first
        # Plain numbers are more often settings, such as a shape, than results.
        leaves = pytree.tree_leaves(middles)
        has_results = any(isinstance(leaf, (torch.Tensor, Many, *SYMBOLIC)) for leaf in leaves)
        if not (self.is_inside_loop or (has_results and not isinstance(present[0], torch.Size))):
            raise Unmergeable(f"{name} has different lengths")
        many = self._many(middles, name)
        return lambda: [*first[:front], many(), *first[len(first) - back :]]

    def _plan(self, values: list[Any], name: str) -> Builder:
        present = [value for value in values if value is not UNREAD] or [UNREAD]
        first = present[0]
        if all(_is_equal(value, first) for value in present):
            has_parts = torch.is_tensor(first) or isinstance(first, (*SYMBOLIC, tuple))
            if len(present) == len(values) or not (has_parts or self._is_new(first)):
                return lambda: first
        # What is one object by two names stays so.
        key = tuple(map(id, values))
        if key not in self._builders:
            self._builders[key] = None
            self._builders[key] = _once(self._plan_anew(values, present, name), values)
        if (builder := self._builders[key]) is None:
            raise Unmergeable(f"{name} holds itself")
        return builder

    def _plan_anew(self, values: list[Any], present: list[Any], name: str) -> Builder:
        first = present[0]
        are_numbers = all(isinstance(value, _NUMBERS) for value in present)
        if all(map(torch.is_tensor, present)) or (
            are_numbers and len({*map(shape_facts.kind_of, present)}) == 1
        ):
            sources = [None if value is UNREAD else _constant(value) for value in values]
            port = self._port(name, sources, present if torch.is_tensor(first) else [])
            return lambda: port.value
        if all(isinstance(value, tuple) for value in present):
            kind = type(first) if all(type(value) is type(first) for value in present) else tuple
            items = self._items(values, name)
            return lambda: getattr(kind, "_make", kind)(items())
        if any(type(value) is not type(first) for value in present):
            kinds = sorted({_described(value) for value in present})
            raise Unmergeable(f"{name} is {' on one path, and '.join(kinds[:2])} on another")
        if isinstance(first, slice):
            ends = [v if v is UNREAD else (v.start, v.stop, v.step) for v in values]
            items = self._items(ends, name)
            return lambda: slice(*items())
        return self._object(values, present, name)

    def _object(self, values: list[Any], present: list[Any], name: str) -> Builder:
        """Objects that the paths have made become the last of them. Others have other names too."""
        last = present[-1]
        is_replaced = self.is_loop and id(present[0]) not in self._changed
        made = present[1:] if is_replaced and len(present) > 1 else present
        places = {(path, id(value)) for path, value in enumerate(values) if value is not UNREAD}
        holders = journal.holders(last)
        if not (holders and all(map(self._is_new, made))) or places & self._merged:
            raise Unmergeable(f"{name} is another {type(last).__name__} on each path")
        self._merged |= places
        parts = []
        for i, holder in enumerate(holders):
            held = [v if v is UNREAD else journal.contents(journal.holders(v)[i]) for v in values]
            parts.append((holder, self._contents(holder, held, name)))

        def build() -> Any:
            for holder, part in parts:
                self.state.journal.put(holder, part())
            return last

        return build

    def _many(self, lists: list[list[Any]], name: str) -> Builder:
        """Each path packs its items into columns."""
        items = [item for each in lists for item in each]
        if any(type(item) is Many and not item.columns for item in items):
            raise Unmergeable(f"{name} is a sequence of unknown length on some paths")
        structures = [i.structure if type(i) is Many else pytree.tree_structure(i) for i in items]
        if any(structure != structures[0] for structure in structures) or not _leaves(items[0]):
            raise Unmergeable(f"the items of {name} are not all of one kind")
        columns = [
            self._column([[_leaves(item)[i] for item in each] for each in lists], name)
            for i in range(structures[0].num_leaves)
        ]
        return lambda: Many.of([build() for build in columns], structures[0])

    def _column(self, lists: list[list[Any]], name: str) -> Builder:
        leaves = [leaf for each in lists for leaf in each]
        if not all(isinstance(leaf, (torch.Tensor, Column, *_NUMBERS)) for leaf in leaves):
            raise Unmergeable(f"{name} grows by items that are neither tensors nor numbers")
        forms = [_form(leaf) for leaf in leaves]
        dtype, is_number, shape = forms[0]
        if any(form[:2] != (dtype, is_number) or len(form[2]) != len(shape) for form in forms):
            raise Unmergeable(f"the items of {name} differ in dtype or rank")
        odd = [axis for axis in range(len(shape)) if not self._is_one([f[2][axis] for f in forms])]
        if len(odd) > 1:
            raise Unmergeable(f"the items of {name} differ in size along more than one axis")
        axis = odd[0] if odd else None
        empty = [0 if i == axis else size for i, size in enumerate(shape)]

        def packed(each: list[Any], part: str) -> torch.Tensor:
            columns = [leaf if type(leaf) is Column else Column.of(leaf) for leaf in each]
            columns = columns if axis is None else [column.along(axis) for column in columns]
            if columns:
                pieces = [getattr(column, part) for column in columns]
                return torch.cat(pieces, axis or 0 if part == "values" else 0)
            if part == "lengths":
                return torch.zeros(0, dtype=torch.int64)
            return torch.zeros([0, *empty] if axis is None else empty, dtype=dtype)

        tensors = [leaf.values if type(leaf) is Column else leaf for leaf in leaves]
        ports = [
            self._port(name, [lambda e=each, p=part: packed(e, p) for each in lists], tensors)
            for part in (["values"] if axis is None else ["values", "lengths"])
        ]
        return lambda: Column(ports[0].value, is_number, axis, ports[-1].value if odd else None)

    def _is_one(self, sizes: list[Any]) -> bool:
        """Say whether sizes are the same, and mean the same outside the paths."""
        found = {None if size is None else internals.expression_of(size) for size in sizes}
        return (
            len(found) == 1 and None not in found and shape_facts.is_older(found.pop(), self.outer)
        )

    def _port(self, name: str, sources: list[Any], aliased: Sequence[Any] = ()) -> Port:
        self.ports.append(Port(name, sources, [*filter(torch.is_tensor, aliased)]))
        return self.ports[-1]

    def _is_new(self, value: Any) -> bool:
        return self.state.journal.is_new(value, self.start) and not callable(value)


def _each(containers: list[Any], key: Any) -> list[Any]:
    return [item if item is UNREAD else item[key] for item in containers]


def _constant(value: Any) -> Builder:
    return lambda: value


def _once(build: Builder, kept: Any) -> Builder:
    """Build once. The values are kept, since their ids are a key."""
    built: list[Any] = [kept]

    def result() -> Any:
        if len(built) == 1:
            built.append(build())
        return built[1]

    return result


def _is_equal(first: Any, second: Any) -> bool:
    if first is second or type(first) is not type(second):
        return first is second
    if isinstance(first, FunctionType):
        parts = [
            (f.__code__, [*map(id, f.__closure__ or ())], f.__defaults__) for f in (first, second)
        ]
        return parts[0] == parts[1] and not first.__defaults__
    return isinstance(first, _COMPARABLE) and bool(first == second) and repr(first) == repr(second)


def _described(value: Any) -> str:
    if value is None or value is UNBOUND:
        return repr(value)
    kind = shape_facts.kind_of(value) if isinstance(value, SYMBOLIC) else type(value)
    return "a tensor" if torch.is_tensor(value) else f"of type {kind.__name__}"


def _leaves(item: Any) -> Sequence[Any]:
    return item.columns if type(item) is Many else pytree.tree_leaves(item)


def _form(leaf: Any) -> tuple[torch.dtype, bool, list[Any]]:
    """Return the dtype and the shape of an item, with None for a size that varies."""
    if type(leaf) is Column:
        shape = [None if i == leaf.axis else size for i, size in enumerate(leaf.values.shape)]
        return leaf.values.dtype, leaf.is_number, shape[leaf.axis is None :]
    if torch.is_tensor(leaf):
        return leaf.dtype, False, [*leaf.shape]
    return sequences.DTYPES[shape_facts.kind_of(leaf)], True, []
