"""Chooses among a decision's candidates for one more node, without describing it again."""

from collections.abc import Callable
from typing import Any

from torch.fx import Node

from dispatch.matching.arguments import examples_of
from dispatch.matching.decision import Decision, Match
from dispatch.matching.sites import Site


def shortcut(decision: Decision, pattern: Node) -> Callable[[Node], Match | None]:
    """Return a function for nodes whose arguments have the pattern's types, places and keywords.

    It asks the predicates, and returns None where the long way has something to say.
    """
    operator, keywords = decision.call.operator, decision.call.keywords
    count = len(pattern.args)
    places = {name: count + index for index, name in enumerate(pattern.kwargs)}
    defaults = [slot.default for slot in operator.slots or ()]
    given = count + len(places)
    sources = list(range(given))
    if operator.slots is not None:
        sources[count:] = [
            places.get(slot.name, given + position)
            for position, slot in enumerate(operator.slots[count:], count)
        ]

    steps: list[tuple[Any, Any, Any, Match, bool]] = []
    for rank, candidate in enumerate(decision.viable):
        overload = candidate.overload
        match = Match(decision, candidate, tuple(map(decision.declined, decision.viable[:rank])))
        args, kwargs = (
            overload.ask(_collect, operator, sources, keywords) if overload.when else ((), {})
        )
        steps.append((overload.when, args, kwargs, match, match.is_about_its_node()))
        if overload.when is None:
            break

    def choose(node: Node) -> Match | None:
        values = [*node._args, *node._kwargs.values(), *defaults]
        for when, args, kwargs, match, is_located in steps:
            if when is not None:
                named = kwargs and {name: examples_of(values[kwargs[name]]) for name in kwargs}
                try:
                    if not when(*[examples_of(values[index]) for index in args], **named):
                        continue
                except Exception:
                    return None
            return match.at(Site.of(node)) if is_located else match
        return None

    return choose


def _collect(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
    return args, kwargs
