"""Remembers rankings for one snapshot of a registry, within a fixed bound.

There are two levels. `rankings` is keyed on everything about a call. `paths` is a tree keyed on
types alone, which a node can walk without building a key; it holds only rankings that no
value or rank had a part in. A leaf has the match itself, or a shortcut that asks the predicates.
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

# An argument of one of these types takes the branch of its type.
PLAIN_TYPES = frozenset(
    {int, float, bool, complex, str, type(None), torch.device, torch.layout, torch.memory_format}
)
_SYMBOL_TYPES = frozenset({torch.SymInt, torch.SymFloat, torch.SymBool})
MATCH, SHORTCUT = None, 0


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
        if best.chosen.overload.when or best.is_about_its_node():
            tree[SHORTCUT] = shortcuts.shortcut(ranking, node)
        else:
            tree[MATCH] = best
        self.units += len(steps)


def step_for(argument: Any) -> Any:
    """Return the branch of the tree that an argument takes. Raises a KeyError if it has none."""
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
