"""Follows which tensors share memory, so that each write becomes a new value.

A tensor that owns its memory has a cell with the step for its present value. The journal undoes
changes to that cell as it does to a variable. A view is computed anew if its base has changed.
"""

import dataclasses
import operator
from collections.abc import Callable
from types import CellType
from typing import Any

import torch

from dispatch._torch import interception
from dispatch.capture.control_flow.errors import Refusal, Restart
from dispatch.capture.control_flow.journal import Journal
from dispatch.capture.control_flow.record.steps import Step, Tape

aten = torch.ops.aten
_SCATTERS = {
    aten.slice.Tensor: aten.slice_scatter.default,
    aten.select.int: aten.select_scatter.default,
    aten.diagonal.default: aten.diagonal_scatter.default,
}
_RESHAPES = (aten.view, aten.reshape, aten._unsafe_view, aten.squeeze, aten.unsqueeze, aten.alias)
_RESHAPES += (aten.detach,)  # type: ignore[assignment]
_OWN_INVERSES = (aten.transpose.int, aten.t.default, aten._conj.default)


@dataclasses.dataclass(eq=False)
class Slot:
    """One tensor of the model's.

    Attributes:
        step: What made it.
        cell: For an owner of memory, its present step, or `Stale`.
        base: For a view, the tensor that it was taken from.
        call: For a view, the operator with its further args and kwargs, and which result it is.
        overlaps: The owners that are this very memory on some paths, each with its join.
    """

    tensor: torch.Tensor
    step: Step
    cell: CellType | None = None
    base: "Slot | None" = None
    call: tuple[Any, Any, Any, int | None] | None = None
    overlaps: dict["Slot", Any] = dataclasses.field(default_factory=dict)

    @property
    def owner(self) -> "Slot":
        """The tensor whose memory this is."""
        return self.base.owner if self.base else self


@dataclasses.dataclass
class Stale:
    """The value of a tensor that was written to on some paths only, through a joined tensor."""

    join: Any


class Aliases:
    """Attributes:
    call: Records an operator, as if the model had called it.
    slot_of: Finds what is known of a tensor.
    undo_join: Asks for a join not to be made on the next attempt.
    """

    call: Callable[..., Any]
    slot_of: Callable[[torch.Tensor], Slot]
    undo_join: Callable[[Any], None]

    def __init__(self, tape: Tape, journal: Journal) -> None:
        self._tape, self._journal = tape, journal
        self.slots: dict[int, Slot] = {}
        self.of_cell: dict[int, Slot] = {}

    def add_owner(self, tensor: torch.Tensor, step: Step, is_new: bool = True) -> Slot:
        """Take note of a tensor with memory of its own."""
        slot = self.slots[id(tensor)] = Slot(tensor, step, CellType(step))
        self.of_cell[id(slot.cell)] = slot
        if is_new:
            self._journal.born(slot.cell)
            self._journal.born(tensor)
        return slot

    def is_plain(self, slot: Slot) -> bool:
        """Say whether a tensor is laid out in memory as its fake is."""
        owner = slot.owner
        is_shared = interception.storage_of(slot.tensor) == interception.storage_of(owner.tensor)
        return is_shared and not owner.overlaps and self.current(owner) is owner.step

    def add_view(self, tensor: torch.Tensor, step: Step, base: Slot, call: Any) -> None:
        """Take note of a view."""
        self.slots[id(tensor)] = Slot(tensor, step, None, base, call)
        self._journal.born(tensor)

    def overlap(self, joined: Slot, sources: list[Slot], join: Any) -> None:
        """Note that a joined tensor is, on each path, one of these."""
        owners = {source.owner for source in sources}
        for other in owners.union(*(owner.overlaps for owner in owners)) - {joined}:
            joined.overlaps[other] = other.overlaps[joined] = join

    def current(self, slot: Slot) -> Step:
        """Return the step for a tensor's present value."""
        if slot.base is None:
            assert slot.cell is not None
            if isinstance(step := slot.cell.cell_contents, Stale):
                self.undo_join(step.join)
                cause = "a tensor is read that, on some paths only, was written to by another name"
                raise Restart(Refusal(cause, "clone the tensor, or do not write in place"))
            return step  # type: ignore[no-any-return]
        base, step = self.current(slot.base), slot.step
        assert slot.call is not None
        made = step if slot.call[3] is None else step.args[0]
        if made.args[0] is base:
            return step
        again = self._tape.add(made.target, (base, *made.args[1:]), made.value, made.kwargs)
        if made is step:
            return again
        return self._tape.add(operator.getitem, (again, step.args[1]), step.value)

    def write(self, slot: Slot, value: torch.Tensor) -> None:
        """Give a tensor the elements of another, of its own shape and dtype."""
        while slot.base is not None:
            slot, value = slot.base, self._scattered(slot, value)
        self._journal.put(slot.cell, self.current(self.slot_of(value)))
        for other, join in slot.overlaps.items():
            self._journal.put(other.cell, Stale(join))

    def reshape_in_place(self, tensor: torch.Tensor, view: Callable[[Any], Any]) -> None:
        """Make a tensor a view of what it has been, as `unsqueeze_` does."""
        slot = self.slot_of(tensor)
        with interception.unheard():
            slot.tensor = slot.step.value = tensor.detach()
        self.slots[id(slot.tensor)] = slot
        result = self.slot_of(view(slot.tensor))
        self._journal.lose(tensor, "a tensor's shape is changed in place")
        with interception.unheard():
            shaped = result.tensor
            tensor.as_strided_(shaped.shape, shaped.stride(), shaped.storage_offset())
        self.slots[id(tensor)] = dataclasses.replace(result, tensor=tensor)

    def _scattered(self, view: Slot, value: torch.Tensor) -> torch.Tensor:
        """Return the base of a view, with new elements in the view's places."""
        assert view.base is not None and view.call is not None
        base, (target, args, kwargs, index), call = view.base.tensor, view.call, self.call
        if target in _SCATTERS:
            return call(_SCATTERS[target], base, value, *args, **kwargs)  # type: ignore[no-any-return]
        if target in _OWN_INVERSES:
            return call(target, value, *args)  # type: ignore[no-any-return]
        if target is aten.permute.default:
            order = sorted(range(base.ndim), key=lambda axis: args[0][axis] % base.ndim)
            return call(target, value, order)  # type: ignore[no-any-return]
        if value.dtype is not base.dtype:
            inverses = {
                aten.view_as_real.default: aten.view_as_complex.default,
                aten.view_as_complex.default: aten.view_as_real.default,
            }
            if target not in inverses:
                raise Refusal("a view of another dtype is written to", "write to a clone of it")
            return call(inverses[target], call(aten.clone.default, value))  # type: ignore[no-any-return]
        if target.overloadpacket not in _RESHAPES:
            # Any other view is taken of the elements' positions, to see where it lies.
            places = call(aten.arange.default, base.numel(), device=base.device)
            places = call(target, call(aten.view.default, places, base.shape), *args, **kwargs)
            flat = [
                call(aten.reshape.default, item, [-1])
                for item in (base, places if index is None else places[index], value)
            ]
            value = call(aten.index_put.default, flat[0], [flat[1]], flat[2])
        return call(aten.reshape.default, value, base.shape)  # type: ignore[no-any-return]
