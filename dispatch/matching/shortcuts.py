"""The cached path for calls whose match depends on a `when` predicate, or needs a location."""

from collections.abc import Callable
from operator import itemgetter
from typing import Any

from torch.fx import Node

from dispatch._torch.internals import arguments_of
from dispatch.matching.arguments import examples_of
from dispatch.matching.locations import LazyLocation
from dispatch.matching.match import Match
from dispatch.matching.ranking import Ranking


def shortcut(ranking: Ranking, sample: Node) -> Callable[[Node], Match | None]:
    """Return a function for nodes whose arguments have the sample's types, places and keywords.

    It calls the predicates in rank order, and returns the first match. It returns None if none
    holds or one raises: the dispatcher then takes the uncached path, which reports that.
    """
    operator, keywords = ranking.call.operator, ranking.call.keywords
    count = len(sample.args)
    places = {name: count + index for index, name in enumerate(sample.kwargs)}
    defaults = [slot.default for slot in operator.slots or ()]
    given = count + len(places)
    # For each argument of the schema, its index in a node's args, kwargs and defaults, joined.
    sources = list(range(given))
    if operator.slots is not None:
        sources[count:] = [
            places.get(slot.name, given + position)
            for position, slot in enumerate(operator.slots[count:], count)
        ]

    steps: list[tuple[Any, Any, Any, Match, bool]] = []
    # The arguments that some predicate reads.
    asked: set[int] = set()
    for rank, candidate in enumerate(ranking.viable):
        overload = candidate.overload
        match = Match(ranking, tuple(map(ranking.declined, ranking.viable[:rank])))
        args, kwargs = (), {}
        if overload.when:
            args, kwargs = overload.call_predicate(_collect, operator, sources, keywords)
        asked.update(args, kwargs.values())
        steps.append((overload.when, _picker(args), kwargs, match, match.needs_location()))
        if overload.when is None:
            break

    # Every node has the sample's types, so the same arguments need replacing by their fake values.
    sampled = [*sample.args, *sample.kwargs.values(), *defaults]
    nodes = [index for index in asked if type(sampled[index]) is Node]
    lists = [index for index in asked if isinstance(sampled[index], list | tuple)]

    def choose(node: Node) -> Match | None:
        positional, by_name = arguments_of(node)
        values = [*positional, *by_name.values(), *defaults]
        for index in nodes:
            values[index] = values[index].meta["val"]
        for index in lists:
            values[index] = examples_of(values[index])
        for when, pick, kwargs, match, is_located in steps:
            if when is not None:
                named = kwargs and {name: values[index] for name, index in kwargs.items()}
                try:
                    if not when(*pick(values), **named):
                        continue
                except Exception:
                    return None
            return Match(ranking, match.declined, LazyLocation.of(node)) if is_located else match
        return None

    return choose


def _picker(places: tuple[int, ...]) -> Callable[[list[Any]], Any]:
    """Return an `itemgetter` that gives a sequence even for one index or none."""
    if len(places) > 1:
        return itemgetter(*places)
    return itemgetter(slice(places[0], places[0] + 1) if places else slice(0))


def _collect(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
    return args, kwargs
