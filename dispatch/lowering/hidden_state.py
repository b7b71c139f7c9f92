"""Finds state that a file cannot hold: in plain attributes, and in Python's random numbers."""

import contextlib
import itertools
import random
from collections.abc import Collection, Iterator

import numpy as np
import torch
from torch.export import ExportedProgram

from dispatch.capture import assignments, comparison, eager, failures, preconditions
from dispatch.capture.source import Source
from dispatch.diagnostics import rules
from dispatch.diagnostics.record import Diagnostic
from dispatch.matching.locations import LazyLocation
from dispatch.processes import time_limits
from dispatch.sizes import axes
from dispatch.sizes.recapture import Captured
from dispatch.sizes.search import Space

_NAMED, _SEEDS, _LARGEST_SIZE, _SECONDS = 4, 64, 2**13, 60.0
# A count that is past any warm-up, and a multiple of the usual periods.
_MANY_CALLS = 2**10 * 3**2 * 5**6 * 7
_KEEP_IT_VISIBLE = (
    "pass it in and return it, or make it a buffer that keeps its shape; "
    "with expose_state=False, every run starts from the saved state"
)


def find(source: Source, captured: Captured) -> Iterator[Diagnostic]:
    """Report what bears on later answers, and changes in a way that no write to a buffer can."""
    written, program = captured.written, captured.functional
    assigned: assignments.Assigned | None = written.graph_module.meta.get(assignments.KEY)
    if assigned is None:
        return
    can_run, signature = not eager.is_on_meta_device(source, program), written.graph_signature
    names = {**signature.inputs_to_lifted_tensor_constants, **signature.inputs_to_buffers}
    suspects = assigned.from_values if can_run else assigned.names
    read = [
        node
        for node in written.graph.find_nodes(op="placeholder")
        if node.users and names.get(node.name) in suspects
    ]
    for node in read:
        headline = f"forward replaces the tensor {names[node.name]}, and the file cannot"
        found = Diagnostic(rules.STATE_LOST, headline, help=_KEEP_IT_VISIBLE)
        yield LazyLocation.of(next(iter(node.users))).attach(found)
    if read or not can_run:
        return
    location = failures.location_of([], getattr(source.model, "forward", None))
    # Most changes are harmless: a table that is made once, or a result kept for a plot.
    if assigned.names and _remembers(source, captured, assigned):
        headline = (
            f"forward changes {', '.join(sorted(assigned.names)[:_NAMED])}, and the file cannot"
        )
        notes = ("in eager, a call's answer depends on the calls before it",)
        yield Diagnostic(rules.STATE_LOST, headline, None, (), location, notes, _KEEP_IT_VISIBLE)
    if assigned.draws and _depends_on_the_seed(source, program):
        headline = (
            "forward uses random numbers of Python or NumPy, and the file would keep one draw"
        )
        yield Diagnostic(rules.STATE_LOST, headline, location=location, help="use torch.rand")


def _remembers(source: Source, captured: Captured, assigned: assignments.Assigned) -> bool:
    """Say whether earlier calls can change eager's answer."""
    program = captured.functional
    other = axes.resized(source, program, {}, perturb=True)
    # No trial could find the values that set off a latch, so it is enough that one is read.
    hidden = assigned.from_values & assigned.numbers.keys()
    if hidden and _differs(source, program, [], unreadable=hidden):
        return True
    for last, earlier in [(other, [source]), (source, [other, source, other])]:
        for count in (None, _MANY_CALLS - 1, _MANY_CALLS):
            if _differs(last, program, earlier, count=count):
                return True
    for resized in _at_other_sizes(source, captured, assigned):
        # A table that was made for a greater length may round otherwise.
        for last, earlier in [(source, [resized]), (resized, [source])]:
            if _differs(last, program, earlier, tolerance=None):
                return True
    return False


def _differs(
    last: Source,
    program: ExportedProgram,
    earlier: list[Source],
    tolerance: float | None = 0.0,
    count: int | None = None,
    unreadable: Collection[str] = (),
) -> bool:
    try:
        first = eager.run(last, program)
    except Exception:
        return False  # It has no answer to compare with.
    try:
        later = eager.run(last, program, earlier, count, unreadable)
    except Exception:
        return True
    return bool(comparison.difference(later.results, first.results, tolerance))


def _at_other_sizes(
    source: Source, captured: Captured, assigned: assignments.Assigned
) -> Iterator[Source]:
    """Yield sizes that eager takes: larger ones, and one above each length that is kept."""
    program, space = captured.functional, Space(captured.assumptions.axes)
    if preconditions.trusted_inputs(program):
        return
    kept = {n + 1 for n in assigned.numbers.values() if type(n) is int and 0 < n < _LARGEST_SIZE}
    beyond = itertools.chain.from_iterable(map(space.with_one_at, sorted(kept)[:_NAMED]))
    for sizes in [*space.spread()[1:2], *space.spread()[-1:], *beyond]:
        resized = axes.resized(source, program, sizes, perturb=True)
        try:
            with time_limits.limited_to(_SECONDS):
                eager.run(resized, program)
        except Exception:
            continue
        yield resized


def _depends_on_the_seed(source: Source, program: ExportedProgram) -> bool:
    """Some models draw a number that only training uses."""

    def run(seed: int) -> list[torch.Tensor]:
        with eager.undisturbed():
            random.seed(seed)
            np.random.seed(seed)
            return eager.run(source, program).results

    with contextlib.suppress(Exception), time_limits.limited_to(_SECONDS):
        first = run(0)
        return any(comparison.difference(run(seed), first, 0.0) for seed in range(1, _SEEDS))
    return False
