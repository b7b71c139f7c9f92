"""Captures a model so that its program holds for as many of the declared sizes as it can."""

import contextlib
import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch.export import Dim, ExportedProgram

from dispatch._torch import recurrent_shapes
from dispatch._torch.internals import pytree
from dispatch.capture import functional_form
from dispatch.capture.source import Source
from dispatch.diagnostics.report import DispatchError
from dispatch.matching.registry import Snapshot
from dispatch.sizes import axes, conditions, data_conditions
from dispatch.sizes.assumptions import Assumptions
from dispatch.sizes.axes import Axis


class Captured(NamedTuple):
    """A program as torch gave it, its functional form, and what both assume."""

    written: ExportedProgram
    functional: ExportedProgram
    assumptions: Assumptions


def capture(source: Source, snapshot: Snapshot) -> Captured:
    """Capture once, and again if an example size of 0 or 1 tied the program down."""
    if isinstance(source.model, ExportedProgram) or source.dynamic_shapes is None:
        return _capture(source, source, snapshot)
    try:
        first = _capture(source, source, snapshot)
    except DispatchError as error:
        if second := _after_failure(source, error, snapshot):
            return second
        raise
    small = _small(first.assumptions.axes)
    stuck = [*filter(first.assumptions.is_stuck, small)]
    # An axis that has to equal a stuck one must grow with it.
    for chosen in dict.fromkeys([(*small,), (*stuck,)]) if stuck else ():
        if second := _grown(source, first.written, chosen, snapshot):
            return second
    # torch may take a size of 1 that is broadcast to equal the other, against the example itself.
    return first if first.assumptions.fits_example else _shrunk(source, snapshot) or first


def _after_failure(source: Source, error: DispatchError, snapshot: Snapshot) -> Captured | None:
    """torch broadcasts no dynamic size, and fails in some operators where one is 0 or 1."""
    leaves = pytree.tree_leaves((source.args, source.kwargs))
    sizes = [size for leaf in leaves if torch.is_tensor(leaf) for size in leaf.shape]
    if 0 in sizes and "must match the size of tensor" not in str(error.__cause__):
        with contextlib.suppress(DispatchError):
            unmarked = _unmarked(source)
            static = dataclasses.replace(unmarked, dynamic_shapes=None).captured()
            if second := _grown(unmarked, static, _small(axes.of(unmarked, static)), snapshot):
                return second
    return _shrunk(source, snapshot) if {0, 1} & {*sizes} else None


def _shrunk(source: Source, snapshot: Snapshot) -> Captured | None:
    """Capture with fewer dynamic axes, as Dim.AUTO allows: without those of size 1, then of 0."""
    if Dim.AUTO not in pytree.tree_leaves(source.dynamic_shapes):
        return None
    for sizes in ({1}, {0, 1}):
        with contextlib.suppress(DispatchError):
            second = _capture(source, axes.with_fixed(_unmarked(source), sizes), snapshot)
            if second.assumptions.fits_example:
                return second
    return None


def _unmarked(source: Source) -> Source:
    """A capture that fails leaves its marks of dynamic sizes on the tensors."""
    args, kwargs = pytree.tree_map_only(torch.Tensor, torch.detach, (source.args, source.kwargs))
    return dataclasses.replace(source, args=args, kwargs=kwargs)


def _small(found: Sequence[Axis]) -> list[Axis]:
    return [axis for axis in found if axis.example < 2 <= axis.declared.highest]


def _grown(
    source: Source, program: ExportedProgram, chosen: Sequence[Axis], snapshot: Snapshot
) -> Captured | None:
    """Capture with these axes at size 2, and return that if it is right at the example too."""
    larger = axes.resized(source, program, dict.fromkeys(chosen, 2))
    with contextlib.suppress(DispatchError):
        second = _capture(source, larger, snapshot)
        if second.assumptions.fits_example:
            return second
    return None


def _capture(source: Source, traced: Source, snapshot: Snapshot) -> Captured:
    """Capture `traced`, and examine the result from the example sizes of `source`."""
    with conditions.recorded() as known:
        written = traced.captured()
        if _was_narrowed(traced, written):
            known.clear()
            shapes = axes.relaxed(traced.dynamic_shapes)
            written = dataclasses.replace(traced, dynamic_shapes=shapes).captured()
        if isinstance(source.model, ExportedProgram):
            known += conditions.left_in(written, axes.of(source, written))
        with recurrent_shapes.from_formulas():
            functional = functional_form.decompose(written, snapshot)
    data_conditions.drop_redundant(functional, not isinstance(source.model, ExportedProgram))
    return Captured(written, functional, Assumptions.of(source, functional, known))


def _was_narrowed(source: Source, program: ExportedProgram) -> bool:
    """Where a `Dim` is too wide, torch quietly makes it a multiple or a constant, and tries again.

    The file cannot declare a multiple, and a constant is often narrower than the model needs.
    """
    wishes = pytree.tree_leaves(source.dynamic_shapes)
    if isinstance(source.model, ExportedProgram) or not any(isinstance(w, Dim) for w in wishes):
        return False
    found = axes.of(source, program)
    symbols = axes.by_symbol(found).keys()
    is_derived = any(axis.declared.scale != 1 or axis.declared.offset for axis in found)
    return not is_derived and any(
        axis.size.is_number or not axis.size.free_symbols <= symbols for axis in found
    )
