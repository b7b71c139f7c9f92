"""Finds the layers that cause the error, and widens as few of them as will do."""

import itertools
from collections.abc import Callable, Mapping, Sequence

from dispatch.precision.forms import Form

# A model with more layers has them measured in groups, which are split where the error is.
_MOST_RUNS, _FIRST_GROUPS = 48, 12
# An infinite error counts as this, so that it can be compared and subtracted.
_HUGE = 1e6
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
    errors: Mapping[str, Mapping[Form, float]], sizes: Mapping[str, int]
) -> list[tuple[str, Form]]:
    """List the moves of layers to wider forms, by the error that each removes for its cost.

    Args:
        errors: For each layer, the error of each of its forms, from the narrowest to the widest.
    """
    found = []
    for name, own in errors.items():
        current, *wider = own
        while wider:
            gains = [min(own[current], _HUGE) ** 2 - min(own[form], _HUGE) ** 2 for form in wider]
            pairs = zip(gains, wider, strict=True)
            rates = [gain / (form.cost - current.cost) / sizes[name] for gain, form in pairs]
            current, *wider = wider[rates.index(max(rates)) :]
            found.append((max(rates), name, current))
    return [(name, form) for _, name, form in sorted(found, key=lambda step: -step[0])]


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
