"""Finds the overload for an FX node, or for an operator and example arguments."""

import itertools
import logging
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Node
from torch.fx.immutable_collections import immutable_list
from typing_extensions import override

from dispatch._torch.internals import FakeTensor, arguments_of
from dispatch.diagnostics import report
from dispatch.diagnostics.record import Diagnostic, as_errors
from dispatch.diagnostics.report import DispatchError
from dispatch.diagnostics.rules import checked
from dispatch.matching import calls, operators
from dispatch.matching.arguments import LIST, Argument, examples_of
from dispatch.matching.cache import MATCH, MAX_UNITS, PLAIN_TYPES, SHORTCUT, Cache, step_for
from dispatch.matching.candidates import LOSSY
from dispatch.matching.locations import LazyLocation
from dispatch.matching.match import Match
from dispatch.matching.operators import Operator
from dispatch.matching.ranking import Ranking
from dispatch.matching.registry import BaseRegistry

# Up to this many distinct calls, a call enters the cache's tree only when it is seen again.
# Adding it at once would slow small graphs down.
_FEW_RANKINGS = 64


class Dispatcher:
    """Matches calls against a registry, and follows later changes to it. Safe across threads."""

    @checked
    def __init__(self, registry: BaseRegistry, *, warnings_as_errors: bool = False) -> None:
        """With `warnings_as_errors`, a match that needs a lossy cast is refused."""
        self.registry = registry
        self._warnings_as_errors = warnings_as_errors
        self._cache = Cache(registry.snapshot)

    def dispatch(self, node: Node) -> Match:
        """Return the best match for a `call_function` node.

        Raises:
            DispatchError: If no overload takes the node's arguments, even with casts.
        """
        # This runs for every node, so the common cases of `step_for` are inlined.
        cache = self._cache
        try:
            if cache.snapshot is self.registry.snapshot:
                tree = cache.paths[id(node.target)]
                args, kwargs = arguments_of(node)
                for argument in args:
                    kind = type(argument)
                    if kind is Node and type(value := argument.meta["val"]) is FakeTensor:
                        tree = tree[value.dtype]
                    elif kind in PLAIN_TYPES:
                        tree = tree[kind]
                    elif kind is immutable_list:
                        tree = tree.get((*map(type, argument),)) or tree[step_for(argument)]
                    else:
                        tree = tree[step_for(argument)]
                if kwargs:
                    for name, argument in kwargs.items():
                        kind = type(argument)
                        tree = tree[name][kind if kind in PLAIN_TYPES else step_for(argument)]
                if match := tree.get(MATCH) or tree[SHORTCUT](node):
                    return match  # type: ignore[no-any-return]
        except (KeyError, AttributeError):
            pass
        if not isinstance(node, Node):
            raise TypeError(f"`node` must be a torch.fx.Node, not a {type(node).__name__}")
        return self._match(node, node.args, node.kwargs, node)

    def resolve(self, operator: object, /, *args: Any, **kwargs: Any) -> Match:
        """Return the best match for an operator and real, meta or fake example arguments.

        Raises:
            DispatchError: If no overload takes the arguments, even with casts.
        """
        return self._match(operator, args, kwargs, None)

    def _rank(
        self, cache: Cache, operator: Operator, arguments: tuple[Argument, ...], keywords: Any
    ) -> Ranking:
        default_dtype = torch.get_default_dtype()
        key = operator.name, operator.slots is None, arguments, keywords, default_dtype
        ranking = cache.rankings.get(key)
        if ranking is None:
            ranking = Ranking(calls.make_call(operator, arguments, keywords), cache.snapshot)
            cache.rankings[key] = ranking
            units = 2 + len(ranking.viable) + len(ranking.rejected)
            for argument in arguments:
                units += 1 + len(argument.value) if argument.kind is LIST else 1
            cache.units += units
        return ranking

    def _match(self, target: Any, args: Any, kwargs: Any, node: Node | None) -> Match:
        cache, snapshot = self._cache, self.registry.snapshot
        if cache.snapshot is not snapshot or cache.units > MAX_UNITS:
            cache = self._cache = Cache(snapshot)
        try:
            operator = operators.identify(target) if node is None else operators.of_node(node)
            arguments = calls.describe_all(operator, args, kwargs)
            keywords = tuple(kwargs) if operator.slots is None else ()
            ranking = self._rank(cache, operator, arguments, keywords)
        except DispatchError as error:
            raise self._refusal(list(map(_location_of(node).attach, error.diagnostics))) from None
        is_new, ranking.is_new = ranking.is_new, False
        viable = ranking.viable
        if node is not None and viable and (not is_new or len(cache.rankings) > _FEW_RANKINGS):
            may_be_refused = self._warnings_as_errors and any(item.casts for item in viable)
            if not (ranking.reads_values or may_be_refused):
                cache.add_path(node, ranking)
        if viable and viable[0].overload.when is None:
            match = Match(ranking)
            if not (match.needs_location() or ranking.tied_with(viable[0])):
                return match

        def examples() -> list[Any]:
            return list(examples_of(operator.arrange(args, kwargs)))

        candidates = ranking.apply_predicates(examples)
        declined = itertools.takewhile(lambda item: item.score is None, candidates)
        match = Match(ranking, tuple(declined), _location_of(node))
        self._raise_or_log(match, is_new)
        return match

    def _raise_or_log(self, match: Match, is_new: bool) -> None:
        """Raise if the match is a refusal, and log it on the first sight of its call."""
        if not match.is_found:
            raise self._refusal(match.diagnostics)
        has_warning = match.score.fit == LOSSY or any(item.has_crashed for item in match.declined)
        if has_warning and self._warnings_as_errors:
            raise self._refusal(as_errors(match.diagnostics))
        if is_new and report.LOGGER.isEnabledFor(logging.WARNING if has_warning else logging.INFO):
            report.log(match.diagnostics)

    def _refusal(self, diagnostics: Sequence[Diagnostic]) -> DispatchError:
        report.log(diagnostics)
        return DispatchError(diagnostics)


class SilentDispatcher(Dispatcher):
    """The dispatcher that `export` uses. It logs nothing, because the export reports the outcome.

    Where no overload takes a call, it returns a match whose `is_found` is false instead of raising,
    so that torch's decomposition can still be tried.
    """

    @override
    def _raise_or_log(self, match: Match, is_new: bool) -> None:
        return

    @override
    def _refusal(self, diagnostics: Sequence[Diagnostic]) -> DispatchError:
        return DispatchError(diagnostics)


def _location_of(node: Node | None) -> LazyLocation:
    return LazyLocation.of(node) if node else LazyLocation()
