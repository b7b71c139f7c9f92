"""Finds the layers that cause the error, and widens as few of them as will do."""

import itertools
from collections.abc import Callable, Mapping, Sequence

from dispatch.precision.forms import Form

# A model with more layers has them measured in groups, which are split where the error is.
_MOST_RUNS, _FIRST_GROUPS = 48, 12
Choice = dict[str, Form]


def errors_by_layer(count: int, error_with: Callable[[range], float]) -> list[float]:
    """Return the error that each layer causes alone, given that of a range of layers.

    The layers' errors are nearly independent, so their squares add up. Those of a group that is
    not split share it equally.
    """
    parts = count if count <= _MOST_RUNS else _FIRST_GROUPS
    bounds = [count * part // parts for part in range(parts + 1)]
    errors = {
        (group := range(start, end)): error_with(group) for start, end in itertools.pairwise(bounds)
    }
    for _ in range((_MOST_RUNS - parts) // 2 if parts < count else 0):
        worst = max((group for group in errors if len(group) > 1), key=errors.__getitem__)
        del errors[worst]
        for half in (worst[: len(worst) // 2], worst[len(worst) // 2 :]):
            errors[half] = error_with(half)
    ordered = sorted(errors, key=lambda group: group.start)
    return [errors[group] / len(group) ** 0.5 for group in ordered for _ in group]


def steps(
    choices: Mapping[str, Sequence[Form]], errors: Mapping[str, float], sizes: Mapping[str, int]
) -> list[tuple[str, Form]]:
    """List each move of a layer to its next form, by the error that it removes for each byte."""
    found = []
    for name, forms in choices.items():
        for number, (before, after) in enumerate(itertools.pairwise(forms)):
            gain = errors[name] ** 2 * (before.noise - after.noise) / forms[0].noise
            found.append((-gain / sizes[name] / (after.cost - before.cost), number, name, after))
    return [(name, form) for *_, name, form in sorted(found, key=lambda step: step[:2])]


def fewest_steps(
    start: Choice, steps: Sequence[tuple[str, Form]], is_good: Callable[[Choice], bool]
) -> Choice:
    """Bisect. The start is known to be too narrow, and all the steps together to be enough."""
    too_few, enough = 0, len(steps)
    while enough - too_few > 1:
        middle = (too_few + enough) // 2
        if is_good(start | dict(steps[:middle])):
            enough = middle
        else:
            too_few = middle
    return start | dict(steps[:enough])
