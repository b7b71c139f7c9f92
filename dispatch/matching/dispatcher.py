"""Finds the overload for an FX node, or for an operator and example arguments."""

import logging
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx import Node
from torch.fx.immutable_collections import immutable_list

from dispatch.diagnostics import report
from dispatch.diagnostics.record import Diagnostic, as_errors
from dispatch.diagnostics.report import DispatchError
from dispatch.diagnostics.rules import checked
from dispatch.matching import calls, operators
from dispatch.matching.arguments import LIST, Argument, examples_of
from dispatch.matching.cache import MATCH, MAX_UNITS, PLAIN_TYPES, SHORTCUT, Cache, step_for
from dispatch.matching.candidates import LOSSY, Candidate
from dispatch.matching.decision import Decision, Match
from dispatch.matching.operators import Operator
from dispatch.matching.sites import Site
from dispatch.matching.table import OverloadTable

# A small graph is quicker without paths for calls that it makes only once.
_FEW_DECISIONS = 64


class Dispatcher:
    """Matches calls against a registry, and follows later changes to it. Safe across threads."""

    @checked
    def __init__(self, registry: OverloadTable, *, warnings_as_errors: bool = False) -> None:
        """With `warnings_as_errors`, a match that needs a lossy cast is refused."""
        self.registry = registry
        self._warnings_as_errors = warnings_as_errors
        self._cache = Cache(registry.snapshot)

    def dispatch(self, node: Node) -> Match:
        """Return the best match for a `call_function` node.

        Raises:
            DispatchError: If no overload takes the node's arguments, even with casts.
        """
        # This runs once per node of every graph, so the commonest steps are written out.
        cache = self._cache
        try:
            if cache.snapshot is self.registry.snapshot:
                tree = cache.paths[id(node.target)]
                for argument in node._args:
                    kind = type(argument)
                    if kind is Node and type(value := argument.meta["val"]) is FakeTensor:  # type: ignore[union-attr]
                        tree = tree[value.dtype]
                    elif kind in PLAIN_TYPES:
                        tree = tree[kind]
                    elif kind is immutable_list and (step := (*map(type, argument),)) in tree:  # type: ignore[arg-type]
                        tree = tree[step]
                    else:
                        tree = tree[step_for(argument)]
                if node._kwargs:
                    for name, argument in node._kwargs.items():
                        tree = tree[name][step_for(argument)]
                if match := tree.get(MATCH) or tree[SHORTCUT](node):
                    return match  # type: ignore[no-any-return]
        except (KeyError, AttributeError):
            pass
        if not isinstance(node, Node):
            raise TypeError(f"`node` must be a torch.fx.Node, not a {type(node).__name__}")
        return self._match(node, node._args, node._kwargs, node)

    def resolve(self, operator: object, /, *args: Any, **kwargs: Any) -> Match:
        """Return the best match for an operator and real, meta or fake example arguments.

        Raises:
            DispatchError: If no overload takes the arguments, even with casts.
        """
        return self._match(operator, args, kwargs, None)

    def decide(
        self, operator: Operator, arguments: tuple[Argument, ...], keywords: tuple[str, ...]
    ) -> Decision:
        """Return all candidates for a described call, ranked, without choosing or logging."""
        return self._decide(self._current_cache(), operator, arguments, keywords)

    def _current_cache(self) -> Cache:
        cache, snapshot = self._cache, self.registry.snapshot
        if cache.snapshot is not snapshot or cache.units > MAX_UNITS:
            cache = self._cache = Cache(snapshot)
        return cache

    def _decide(
        self, cache: Cache, operator: Operator, arguments: tuple[Argument, ...], keywords: Any
    ) -> Decision:
        key = (
            operator.name,
            operator.slots is None,
            arguments,
            keywords,
            torch.get_default_dtype(),
        )
        decision = cache.decisions.get(key)
        if decision is None:
            decision = Decision(calls.make_call(operator, arguments, keywords), cache.snapshot)
            cache.decisions[key] = decision
            units = 2 + len(decision.viable) + len(decision.rejected)
            for argument in arguments:
                units += 1 + len(argument.value) if argument.kind is LIST else 1
            cache.units += units
        return decision

    def _match(self, target: Any, args: Any, kwargs: Any, node: Node | None) -> Match:
        cache = self._current_cache()
        try:
            operator = operators.identify(target) if node is None else operators.of_node(node)
            arguments = calls.describe_all(operator, args, kwargs)
            keywords = tuple(kwargs) if operator.slots is None else ()
            decision = self._decide(cache, operator, arguments, keywords)
        except DispatchError as error:
            site = Site.of(node) if node else Site()
            raise _refuse([site.attach(item) for item in error.diagnostics]) from None
        is_new, decision.is_new = decision.is_new, False
        viable = decision.viable
        if node is not None and viable and (not is_new or len(cache.decisions) > _FEW_DECISIONS):
            is_refusable = self._warnings_as_errors and any(item.casts for item in viable)
            if not (decision.reads_values or is_refusable):
                cache.add_path(node, decision)
        if viable and viable[0].overload.when is None:
            match = Match(decision, viable[0])
            if match.is_plain():
                return match
        return self._choose(decision, args, kwargs, Site.of(node) if node else Site(), is_new)

    def _choose(self, decision: Decision, args: Any, kwargs: Any, site: Site, log: bool) -> Match:
        def examples() -> list[Any]:
            return list(examples_of(decision.call.operator.arrange(args, kwargs)))

        declined: list[Candidate] = []
        for candidate in decision.judged(examples):
            if candidate.score is None:
                declined.append(candidate)
                continue
            match = Match(decision, candidate, tuple(declined), site)
            is_lossy = candidate.score.fit == LOSSY
            if is_lossy and self._warnings_as_errors:
                raise _refuse(as_errors(match.diagnostics))
            if log and report.LOGGER.isEnabledFor(logging.WARNING if is_lossy else logging.INFO):
                report.log(match.diagnostics)
            return match
        raise _refuse([decision.refusal(site, declined)])


def _refuse(diagnostics: list[Diagnostic] | tuple[Diagnostic, ...]) -> DispatchError:
    report.log(diagnostics)
    return DispatchError(diagnostics)
