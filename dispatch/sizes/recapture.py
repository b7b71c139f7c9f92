"""Captures a model so that its program holds for as many of the declared sizes as it can."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import sympy
import torch
from torch.export import Dim, ExportedProgram

from dispatch._torch import hooks, internals, recurrent_shapes
from dispatch._torch.internals import pytree
from dispatch.capture import functional_form, tracing
from dispatch.capture.control_flow import capturing
from dispatch.capture.control_flow.capturing import Settings
from dispatch.capture.source import Source
from dispatch.diagnostics import rules
from dispatch.diagnostics.record import Diagnostic
from dispatch.diagnostics.report import DispatchError
from dispatch.matching.arguments import example_of
from dispatch.matching.registry import Snapshot
from dispatch.sizes import axes, conditions, data_conditions, first_elements
from dispatch.sizes.assumptions import Assumptions
from dispatch.sizes.axes import Axis
from dispatch.sizes.conditions import Condition, Origin

_FUSED_OBSERVER = torch.ops.aten.fused_moving_avg_obs_fake_quant.default
_Capture = Callable[[Source], "Captured"]


class Captured(NamedTuple):
    """A program as torch gave it, its functional form, and what both assume.

    Attributes:
        conditions: All that capture took from the example's sizes, harmless or not.
        remarks: Where the program stops although eager goes on, and why.
    """

    written: ExportedProgram
    functional: ExportedProgram
    assumptions: Assumptions
    conditions: Sequence[Condition] = ()
    remarks: Sequence[Diagnostic] = ()


def capture(source: Source, snapshot: Snapshot) -> Captured:
    """Capture as torch does. Where that is not enough, follow the model's branches and loops."""
    if isinstance(source.model, ExportedProgram):
        return _plainly(source, source, snapshot)
    lost = set[str]()
    try:
        with hooks.noticing_lost_symbols(lambda: lost.add("data"), lambda: lost.add("size")):
            plain = _at_best_sizes(source, functools.partial(_plainly, source, snapshot=snapshot))
    except DispatchError as error:
        capturing.test_hooks()
        return _after_plain_failure(source, error, snapshot)
    if "data" not in lost and not _is_frozen(plain, "size" in lost):
        return plain
    capturing.test_hooks()
    try:
        followed = _best_followed(source, snapshot, plain)
    except DispatchError as error:
        headline = "the model's branches and loops could not be followed, so it keeps one path"
        remarks = [
            dataclasses.replace(d, level="note", headline=headline) for d in error.diagnostics
        ]
        return plain._replace(remarks=remarks)
    is_no_worse = len(followed.assumptions.fixed) <= len(plain.assumptions.fixed)
    return followed if is_no_worse and followed.assumptions.fits_example else plain


def capture_as_in_eager(source: Source, snapshot: Snapshot) -> Captured:
    """Capture a model whose first program has turned out to differ from eager."""
    capturing.test_hooks()
    return _followed(source, snapshot, Settings(as_in_eager=True))


def _after_plain_failure(source: Source, error: DispatchError, snapshot: Snapshot) -> Captured:
    try:
        return _best_followed(source, snapshot, None)
    except DispatchError as refusal:
        is_same = str(refusal.__cause__) == str(error.__cause__)
        error = (
            error if is_same or error.diagnostics[0].rule is not rules.CAPTURE_FAILED else refusal
        )
    with contextlib.suppress(DispatchError):
        strictly = functools.partial(
            _plainly, source, snapshot=snapshot, how=tracing.capture_strictly
        )
        return _at_best_sizes(source, strictly)
    raise error


def _best_followed(source: Source, snapshot: Snapshot, plain: Captured | None) -> Captured:
    """What one capture shows of the conditions on sizes lets the next one do better."""
    settings = _learnt(Settings(), plain) if plain else Settings()
    first = _followed(source, snapshot, settings)
    better = _learnt(settings, first)
    if (better.harmful, better.may_be_empty) == (settings.harmful, settings.may_be_empty):
        return first
    with contextlib.suppress(DispatchError):
        second = _followed(source, snapshot, better)
        return min(first, second, key=lambda item: len(item.assumptions.diagnostics(True)))
    return first


def _is_frozen(captured: Captured, has_fixed_a_number: bool) -> bool:
    """Say whether Python has taken something from the example that other sizes would change."""
    found, graph = captured.assumptions, captured.written.graph
    squeezed = conditions.squeezed_axes(captured.functional.graph)
    if any(
        internals.depends_on_data(example_of(n.all_input_nodes[0]).shape[i]) for n, i in squeezed
    ):
        return True
    observers = graph.find_nodes(op="call_function", target=_FUSED_OBSERVER)
    # Following torch's attention to an empty input takes dozens of branches, and ends at a guard.
    harms = [harm for harm in found.harms if not harm.condition.excludes_empty_attention]
    if observers or any(harm.witness for harm in harms):
        return True
    symbols = {axis.symbol for axis in found.fixed}
    is_asked = any(
        item.origin is not Origin.OPERATOR and item.expression.free_symbols & symbols
        for item in captured.conditions
    )
    return is_asked or (has_fixed_a_number and bool(found.fixed))


def _learnt(settings: Settings, captured: Captured) -> Settings:
    """Sort the conditions by whether their other answer, when it was tried, changed a result."""
    harms = [harm.condition.expression for harm in captured.assumptions.harms]
    harmful = {*settings.harmful, *map(str, harms)}
    symbols = {axis.symbol for axis in captured.assumptions.fixed}
    tried = {
        str(c.expression) for c in captured.conditions if not c.expression.free_symbols & symbols
    }
    asks_if_empty = any(isinstance(item, sympy.Ne) and item.rhs == 0 for item in harms)
    return Settings(tried - harmful, harmful, settings.may_be_empty or asks_if_empty)


def _at_best_sizes(source: Source, capture: _Capture) -> Captured:
    """Capture once, and again if an example size of 0 or 1 tied the program down."""
    if source.dynamic_shapes is None:
        return capture(source)
    try:
        first = capture(source)
    except DispatchError as error:
        if second := _after_failure(source, error, capture):
            return second
        raise
    small = _small(first.assumptions.axes)
    stuck = [*filter(first.assumptions.is_stuck, small)]
    # An axis that must equal one of those that became fixed has to grow with it.
    for chosen in dict.fromkeys([(*small,), (*stuck,)]) if stuck else ():
        if second := _grown(source, first.written, chosen, capture):
            return second
    # torch may assume that a broadcast size of 1 equals the other size, which the example breaks.
    return first if first.assumptions.fits_example else _shrunk(source, capture) or first


def _after_failure(source: Source, error: DispatchError, capture: _Capture) -> Captured | None:
    """torch broadcasts no dynamic size, and fails in some operators where one is 0 or 1."""
    if isinstance(error.__cause__, internals.DataDependentError):
        return None
    leaves = pytree.tree_leaves((source.args, source.kwargs))
    sizes = [size for leaf in leaves if torch.is_tensor(leaf) for size in leaf.shape]
    if 0 in sizes and "must match the size of tensor" not in str(error.__cause__):
        with contextlib.suppress(DispatchError):
            static = dataclasses.replace(source, dynamic_shapes=None).captured()
            if second := _grown(source, static, _small(axes.of(source, static)), capture):
                return second
    return _shrunk(source, capture) if {0, 1} & {*sizes} else None


def _shrunk(source: Source, capture: _Capture) -> Captured | None:
    """Capture with fewer dynamic axes, as Dim.AUTO allows: without those of size 1, then of 0."""
    if Dim.AUTO not in pytree.tree_leaves(source.dynamic_shapes):
        return None
    for sizes in ({1}, {0, 1}):
        with contextlib.suppress(DispatchError):
            second = capture(axes.with_fixed(source, sizes))
            if second.assumptions.fits_example:
                return second
    return None


def _small(found: Sequence[Axis]) -> list[Axis]:
    return [axis for axis in found if axis.example < 2 <= axis.declared.highest]


def _grown(
    source: Source, program: ExportedProgram, chosen: Sequence[Axis], capture: _Capture
) -> Captured | None:
    """Capture with these axes at size 2, and return that if it is right at the example too."""
    with contextlib.suppress(DispatchError):
        second = capture(axes.resized(source, program, dict.fromkeys(chosen, 2)))
        if second.assumptions.fits_example:
            return second
    return None


def _plainly(
    source: Source, traced: Source, snapshot: Snapshot, how: Any = tracing.capture
) -> Captured:
    """Capture `traced`, and examine the result from the example sizes of `source`."""
    with conditions.recorded() as known:
        written = _as_wide_as_declared(traced, how)
        if isinstance(source.model, ExportedProgram):
            known += conditions.left_in(written, axes.of(source, written))
        known += first_elements.read_by_python(written)
        with recurrent_shapes.from_formulas():
            functional = functional_form.decompose(written, snapshot)
    data_conditions.drop_redundant(functional, not isinstance(source.model, ExportedProgram))
    return Captured(written, functional, Assumptions.of(source, functional, known), known)


def _followed(source: Source, snapshot: Snapshot, settings: Settings) -> Captured:
    """Capture with a branch for each condition, and a loop for each unknown count."""
    table = functional_form.decompositions(snapshot)
    how = functools.partial(capturing.capture, decompositions=table, settings=settings)

    def capture(traced: Source) -> Captured:
        with conditions.recorded() as known:
            program = _as_wide_as_declared(traced, how)
        # The program itself checks all that depends on the data.
        symbols = axes.by_symbol(axes.of(source, program)).keys()
        known = [item for item in known if item.expression.free_symbols <= symbols]
        found = Assumptions.of(source, program, [*known, *first_elements.read_by_python(program)])
        return Captured(program, program, found, known, capturing.stops(program, source.model))

    return _at_best_sizes(source, capture)


def _as_wide_as_declared(source: Source, how: Any) -> ExportedProgram:
    program = source.captured(how)
    if _was_narrowed(source, program):
        shapes = axes.relaxed(source.dynamic_shapes)
        return dataclasses.replace(source, dynamic_shapes=shapes).captured(how)
    return program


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
