"""Remembers rankings for one snapshot of a registry, within a fixed bound.

There are two levels. `rankings` is keyed on everything about a call. `paths` is faster: nested
dicts with one level for each argument's type, so a look-up builds no key. It holds only rankings
that types alone decided. A leaf has the match, or a shortcut that first calls `when` predicates.
"""

from typing import Any

import torch
from torch.fx import Node

from dispatch._torch.internals import FakeTensor
from dispatch.matching import shortcuts
from dispatch.matching.match import Match
from dispatch.matching.ranking import Ranking
from dispatch.matching.registry import Snapshot

# One unit is a candidate, an argument or a list item: roughly 200 bytes.
MAX_UNITS = 100_000

# For an argument of one of these types, the key in the tree is the type itself.
PLAIN_TYPES = frozenset(
    {int, float, bool, complex, str, type(None), torch.device, torch.layout, torch.memory_format}
)
_SYMBOL_TYPES = frozenset({torch.SymInt, torch.SymFloat, torch.SymBool})
MATCH, SHORTCUT = None, 0  # The keys of a leaf.


class Cache:
    """Both levels. When it is full, the dispatcher starts a new one."""

    __slots__ = ("paths", "rankings", "snapshot", "units")

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.rankings: dict[Any, Ranking] = {}
        self.paths: dict[int, dict[Any, Any]] = {}
        self.units = 0

    def add_path(self, node: Node, ranking: Ranking) -> None:
        """Let later nodes with these types reach the ranking directly."""
        try:
            steps = [step_for(argument) for argument in node.args]
            for name, argument in node.kwargs.items():
                steps += (name, step_for(argument))
        except KeyError:
            return
        # The tree holds the target, so that no other object can take over its id.
        tree = self.paths.setdefault(id(node.target), {Node: node.target})
        for step in steps:
            tree = tree.setdefault(step, {})
        best = Match(ranking)
        if best.chosen.overload.when or best.needs_location():
            tree[SHORTCUT] = shortcuts.shortcut(ranking, node)
        else:
            tree[MATCH] = best
        self.units += len(steps)


def step_for(argument: Any) -> Any:
    """Return an argument's key in the tree. Raises a KeyError if the tree cannot hold it."""
    kind = type(argument)
    if kind is Node:
        value = argument.meta["val"]
        if type(value) is FakeTensor or isinstance(value, torch.Tensor):
            return value.dtype
        if type(value) in _SYMBOL_TYPES:
            return type(value)
    elif kind in PLAIN_TYPES:
        return kind
    elif isinstance(argument, (list, tuple)):
        return (*map(step_for, argument),)
    elif kind is torch.dtype:
        return (kind, argument)
    raise KeyError(kind)
