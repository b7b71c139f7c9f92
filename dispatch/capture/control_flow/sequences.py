"""Lists whose length is not known: they stay Python's own, with a `Many` among their items.

Rewritten code knows of that. Before any other code gets such a list, it is spelled out.
"""

import dataclasses
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from dispatch._torch import shape_facts
from dispatch._torch.internals import pytree

DTYPES = {int: torch.int64, float: torch.float64, bool: torch.bool}


@dataclasses.dataclass(eq=False)
class Many:
    """Stands for `count` items. Those that a loop has made are kept in columns."""

    count: Any
    at: Callable[[Any], Any]
    columns: Sequence["Column"] = ()
    structure: Any = None

    @classmethod
    def of(cls, columns: Sequence["Column"], structure: Any = None) -> "Many":
        """Return the items that have a leaf in each column, or with no structure are that leaf."""
        structure = structure or pytree.tree_structure(0)

        def at(index: Any) -> Any:
            return pytree.tree_unflatten([column.at(index) for column in columns], structure)

        first = columns[0].values if columns[0].lengths is None else columns[0].lengths
        return cls(first.shape[0], at, columns, structure)


class Column(NamedTuple):
    """Tensors that are stacked or, if they differ along `axis`, concatenated along it."""

    values: torch.Tensor
    is_number: bool = False
    axis: int | None = None
    lengths: torch.Tensor | None = None

    @classmethod
    def of(cls, leaf: Any) -> "Column":
        """Return a column with one tensor or number."""
        return cls(as_tensor(leaf).unsqueeze(0), not torch.is_tensor(leaf))

    def at(self, index: Any) -> Any:
        """Return one item."""
        if self.axis is None or self.lengths is None:
            item = self.values.select(0, index)
            return item.item() if self.is_number else item
        start, length = self.lengths[:index].sum(), self.lengths.select(0, index).item()
        return self.values.index_select(self.axis, start + torch.arange(length))

    def along(self, axis: int) -> "Column":
        """Return the same items, concatenated along an axis."""
        if self.axis is not None:
            return self if self.axis == axis else Column(self.stacked()).along(axis)
        count, length = self.values.shape[0], self.values.shape[axis + 1]
        values = self.values.movedim(0, axis).flatten(axis, axis + 1)
        return Column(values, False, axis, torch.full([count], length, dtype=torch.int64))

    def stacked(self) -> torch.Tensor:
        """Return the items stacked. The run stops if they differ in size, as eager would."""
        if self.axis is None or self.lengths is None:
            return self.values
        if self.lengths.shape[0] == 0 or (self.lengths != self.lengths[0]).any():
            raise RuntimeError("stack expects each tensor to be equal size")
        sizes = self.lengths.shape[0], self.lengths[0].item()
        return self.values.unflatten(self.axis, sizes).movedim(self.axis, 0)  # type: ignore[no-any-return]


def as_tensor(leaf: Any) -> torch.Tensor:
    """Return a number as a tensor that holds it exactly, and a tensor as it is."""
    if torch.is_tensor(leaf):
        return leaf
    return torch.scalar_tensor(leaf, dtype=DTYPES[shape_facts.kind_of(leaf)])


def has_many(value: Any) -> bool:
    """Say whether a value is a list or a tuple of unknown length."""
    return type(value) in (list, tuple) and Many in map(type, value)


def length(items: Sequence[Any]) -> Any:
    """Return the number of items."""
    return sum(item.count if type(item) is Many else 1 for item in items)


def item_at(items: Sequence[Any], index: Any) -> Any:
    """Return an item. There is a path for each of the list's parts that it may be in."""
    index = index.item() if torch.is_tensor(index) else index
    is_from_end = bool(index < 0)
    index = -index - 1 if is_from_end else index
    for item in reversed(items) if is_from_end else items:
        if type(item) is not Many:
            if index == 0:
                return item
        elif index < item.count:
            return item.at(item.count - 1 - index if is_from_end else index)
        index = index - length([item])
    raise IndexError("list index out of range")


def as_one(items: Sequence[Any]) -> Many:
    """Return what stands for all the items."""
    items = tuple(items)
    if len(items) == 1 and type(items[0]) is Many:
        return items[0]
    return Many(length(items), lambda index: item_at(items, index))


def spelled_out(items: Sequence[Any], count: int | None = None) -> list[Any]:
    """Return the items themselves, which ties the path to their number."""
    if count is not None and length(items) != count:
        raise ValueError(f"expected {count} values to unpack")
    return [
        each
        for item in items
        for each in (
            map(item.at, range(operator.index(item.count))) if type(item) is Many else [item]
        )
    ]


def backwards(items: Sequence[Any]) -> list[Any]:
    """Return the items in the opposite order."""

    def turned(many: Many) -> Many:
        if many.columns and all(column.axis is None for column in many.columns):
            columns = [column._replace(values=column.values.flip(0)) for column in many.columns]
            return Many.of(columns, many.structure)
        return Many(many.count, lambda index: many.at(many.count - 1 - index))

    return [turned(item) if type(item) is Many else item for item in reversed(items)]


def sliced(items: Sequence[Any], part: slice) -> list[Any]:
    """Return a slice of the items."""
    if part.start is part.stop is None and part.step in (None, 1, -1):
        return backwards(items) if part.step == -1 else [*items]
    if part.step is not None:
        return spelled_out(items)[part]
    if part.stop is None and type(part.start) is int and not has_many([*items[: part.start]]):
        return [*items[part.start :]]
    whole = as_one(items)

    def place(index: Any, default: Any) -> Any:
        if index is None:
            return default
        if index < 0:
            return torch.sym_max(index + whole.count, 0)
        return torch.sym_min(index, whole.count)

    start, stop = place(part.start, 0), place(part.stop, whole.count)
    return [Many(torch.sym_max(stop - start, 0), lambda index: whole.at(start + index))]


def span(start: Any, stop: Any, step: Any = 1) -> Many:
    """Return the numbers of a range."""
    distance, stride = (stop - start, step) if step > 0 else (start - stop, -step)
    count = (distance + stride - 1) // stride
    is_natural = shape_facts.is_known(count >= 0)
    return Many(
        count if is_natural else torch.sym_max(count, 0), lambda index: start + index * step
    )
