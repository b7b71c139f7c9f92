"""Looks for inputs that reach each arm of the model's branches, and names the arms left over."""

import contextlib
import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.fx import GraphModule

from dispatch._torch import internals
from dispatch.capture import eager, functional_form
from dispatch.capture.control_flow.record import emission
from dispatch.diagnostics import rules
from dispatch.diagnostics.record import Diagnostic, Location
from dispatch.lowering.stage import Plan
from dispatch.matching import locations
from dispatch.matching.arguments import example_of
from dispatch.overloads import control_flow
from dispatch.processes import time_limits
from dispatch.sizes import axes
from dispatch.sizes.conditions import Condition, Origin
from dispatch.sizes.search import Space
from dispatch.verification import trials
from dispatch.verification.trials import Trial

_Change = Callable[[torch.Tensor, torch.Generator], torch.Tensor]
# The search ends after this many runs in a row have reached nothing new.
_PATIENCE = 12
_ROLES = {
    "then": "the arm for a condition that is true",
    "else": "the arm for a condition that is false",
    "body": "the body of a loop",
}


def _shuffled(x: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    return x.flatten()[torch.randperm(x.numel(), generator=generator)].reshape(x.shape)


def _drawn(x: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    return torch.randn(x.shape, generator=generator).to(x)


# How floats are changed, and how all other tensors are. Shuffling keeps tokens and indices valid.
_CHANGES: list[tuple[str, _Change, _Change]] = [
    ("negated values", lambda x, _: -x, _shuffled),
    ("larger values", lambda x, _: x * 30, lambda x, _: x),
    ("smaller values", lambda x, _: x / 30, lambda x, _: torch.ones_like(x)),
    ("positive values", lambda x, _: x.abs() * 4, _shuffled),
    ("negative values", lambda x, _: x.abs() * -4, _shuffled),
    ("zeros", lambda x, _: torch.zeros_like(x), lambda x, _: torch.zeros_like(x)),
    *[("random values", _drawn, _shuffled)] * 3,
]


def reach(plan: Plan, given: Sequence[Trial]) -> tuple[list[Trial], list[Diagnostic]]:
    """Return further trials that each reach a new arm, and a note for each arm that is left."""
    modules = functional_form.graph_modules(plan.program)
    left = {module for module in modules if emission.PLACE in module.meta}
    found, seconds, misses = [], 0.0, 0
    for trial in itertools.chain(given, _at_other_sizes(plan, left), _with_other_values(plan)):
        if not left or misses == _PATIENCE:
            break
        started = time.monotonic()
        reached = _run(plan, trial, time_limits.for_trial(seconds) if seconds else 600)
        seconds = seconds or time.monotonic() - started
        if not any(trial is item for item in given):
            misses = 0 if reached & left else misses + 1
            found += [trial] if reached & left else []
        left -= reached
    # An arm inside one that was not reached is no news.
    inner = {item for module in left for item in module.modules() if item is not module}
    return found, [*dict.fromkeys(_note(item) for item in modules if item in left - inner)]


def _run(plan: Plan, trial: Trial, seconds: float) -> set[Any]:
    token = control_flow.REACHED.set(reached := set[Any]())
    try:
        with eager.undisturbed(), time_limits.limited_to(seconds):
            inputs = eager.graph_inputs(trial.source, plan.program)
            torch.fx.Interpreter(plan.program.graph_module).run(*inputs)
    except Exception:
        reached.clear()  # There are no results to compare.
    finally:
        control_flow.REACHED.reset(token)
    return reached


def _at_other_sizes(plan: Plan, left: set[GraphModule]) -> Iterator[Trial]:
    space, symbols = Space(plan.sizes.axes), axes.by_symbol(plan.sizes.axes).keys()
    for module in functional_form.graph_modules(plan.program):
        for node in module.graph.find_nodes(op="call_function", target=control_flow.branch):
            claim = internals.expression_of(example_of(node.all_input_nodes[0]))
            arms: Any = node.args[1:3]
            for arm, broken in zip(arms, (~claim, claim), strict=True):
                if getattr(module, arm.target) in left and set() < claim.free_symbols <= symbols:
                    condition = Condition(broken, Origin.OWN_MODEL, Location())
                    yield from trials.at_sizes(plan, space.witnesses(condition, [condition])[:1])


def _with_other_values(plan: Plan) -> Iterator[Trial]:
    generator = torch.Generator().manual_seed(0)
    for name, of_floats, of_others in _CHANGES:
        leaves = plan.source.leaves(plan.program)
        for position, leaf in enumerate(leaves):
            if torch.is_tensor(leaf):
                change = of_floats if leaf.is_floating_point() else of_others
                # Some dtypes have no arithmetic.
                with contextlib.suppress(RuntimeError):
                    leaves[position] = change(leaf.detach(), generator)
        yield Trial(plan.source.with_leaves(plan.program, leaves), f" on {name}", {})


def _note(arm: GraphModule) -> Diagnostic:
    role, *frames = arm.meta[emission.PLACE]
    location = locations.locate(*frames[0][:2]) if frames else Location()
    return Diagnostic(rules.NOT_REACHED, f"no trial reached {_ROLES[role]}", location=location)
