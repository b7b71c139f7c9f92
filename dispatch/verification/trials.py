"""The inputs that a model is verified on: its example, the user's own, and made-up ones."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import torch

from dispatch.capture import example_arguments, functional_form, preconditions
from dispatch.capture.source import Source
from dispatch.lowering.stage import Plan
from dispatch.matching.arguments import example_of
from dispatch.options import Options
from dispatch.sizes import axes
from dispatch.sizes.axes import Axis
from dispatch.sizes.search import Sizes, Space

# Together the made-up inputs may have this many elements, or else four times the example's.
_MOST_ELEMENTS, _MOST_GROWTH = 2**19, 4


class Trial(NamedTuple):
    """Arguments to compare on.

    Attributes:
        where: Ends a sentence about the trial.
        sizes: The dynamic sizes, if we made the arguments up. Eager may then refuse them.
    """

    source: Source
    where: str = ""
    sizes: Sizes | None = None

    @property
    def empty_axis(self) -> Axis | None:
        """An axis that was made empty, if there is one."""
        return next(
            (axis for axis, size in (self.sizes or {}).items() if size == 0 < axis.example), None
        )


def of(plan: Plan, options: Options) -> list[Trial]:
    """Return the trials, the example first. Raises a ValueError for unfit `verify_inputs`."""
    found = [Trial(plan.source)]
    for position, arguments in enumerate(options.verify_inputs):
        source = example_arguments.with_other_arguments(plan.source, arguments)
        found.append(Trial(source, f" on verify_inputs[{position}]"))
        _require_declared_sizes(found[-1], plan)
    return found if preconditions.trusted_inputs(plan.program) else [*found, *_made_up(plan)]


def _require_declared_sizes(trial: Trial, plan: Plan) -> None:
    inputs, leaves = functional_form.user_inputs(plan.program), trial.source.leaves(plan.program)
    for node, given in zip(inputs, leaves, strict=False):
        sizes = (getattr(item, "shape", ()) for item in (example_of(node), given))
        for axis, (declared, size) in enumerate(zip(*sizes, strict=False)):
            if type(declared) is int and declared != size:
                raise ValueError(
                    f"axis {axis} of {node.name} has the size {size}{trial.where}, but the "
                    f"model takes only {declared}: name that axis in dynamic_shapes"
                )


def _made_up(plan: Plan) -> Iterator[Trial]:
    """Yield other sizes for as long as the budget lasts, and other values."""
    source, program, space = plan.source, plan.program, Space(plan.sizes.axes)
    budget = max(_MOST_ELEMENTS, _MOST_GROWTH * _elements(source, plan))
    # Without floats to change it is a second call, which shows state that is kept in a global.
    budget -= _elements(source, plan)
    yield Trial(axes.resized(source, program, {}, perturb=True), " on other values", {})
    yield from at_sizes(plan, [*space.spread(), *space.with_one_at(0)], budget)


def at_sizes(plan: Plan, choices: Iterable[Sizes], budget: int = _MOST_ELEMENTS) -> Iterator[Trial]:
    """Yield a trial for each choice of sizes that the file allows, while the budget lasts."""
    source, program, space = plan.source, plan.program, Space(plan.sizes.axes)
    conditions = plan.sizes.to_enforce()
    for sizes in choices:
        if any(space.breaks(condition, sizes) for condition in conditions):
            continue
        resized = axes.resized(source, program, sizes, perturb=True)
        if (cost := _elements(resized, plan)) <= budget or 0 in sizes.values():
            budget -= cost
            spelled = ", ".join(f"{axis} == {size}" for axis, size in sizes.items())
            yield Trial(resized, f" where {spelled}", sizes)


def _elements(source: Source, plan: Plan) -> int:
    return sum(leaf.numel() for leaf in source.leaves(plan.program) if torch.is_tensor(leaf))
