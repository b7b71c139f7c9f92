"""Quirks: the nodes that a runtime accepts, and then refuses, gets wrong or runs slowly."""

import collections
import enum
import sys
from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple

import onnx_ir as ir

from dispatch.targets.protocol import TypedNode, Verdict, short

# The first numbers of a version, such as (1, 20).
Release = tuple[int, ...]


class Effect(enum.Enum):
    """What a quirk does to a node."""

    FAILS = "it does not load or does not run"
    WRONG = "it gives a wrong value"
    SLOW = "it is right, at a cost"
    LIMITED = "it is right, but raises an error on some inputs, which the report then names"


class Quirk(NamedTuple):
    """One fact about a runtime.

    Attributes:
        op_types: The operators that it is about, separated by spaces. One of another
            domain is written `domain::name`.
        reason: What the runtime does. `{node}` stands for the node.
        dtypes: The dtypes of the first input, as torch names them; by default all.
        when: A further condition on the node.
        cost: For a slow node, a number or a function of the node. See `Verdict.cost`.
        since: The first release that has the quirk.
        fixed_in: The first release that no longer has it, if there is one.
        workaround: Puts nodes around this one that avoid the fault. The node is then legal.
    """

    op_types: str
    effect: Effect
    reason: str
    dtypes: Collection[str] = ()
    when: Callable[[TypedNode], object] | None = None
    cost: float | Callable[[TypedNode], float] | None = None
    since: Release = ()
    fixed_in: Release | None = None
    workaround: Callable[..., Any] | None = None

    def applies_to(self, node: TypedNode) -> bool:
        """Say whether a node of one of its operators has the quirk."""
        first = node.inputs[0] if node.inputs else None
        if self.dtypes and (first is None or short(first) not in self.dtypes):
            return False
        return self.when is None or bool(self.when(node))

    def verdict(self, node: TypedNode) -> Verdict:
        """Return the verdict on a node that has the quirk."""
        if self.effect is Effect.SLOW:
            return Verdict(True, cost=self.cost(node) if callable(self.cost) else self.cost)
        if self.effect is Effect.LIMITED:
            return Verdict(True, self.reason.format(node=node))
        return Verdict(False, self.reason.format(node=node), wrong=self.effect is Effect.WRONG)


class Quirks:
    """The quirks of one release of a runtime, by operator. By default it is the newest."""

    def __init__(self, quirks: Iterable[Quirk], release: Release = (sys.maxsize,)) -> None:
        self.release = release
        self._by_operator: dict[str, list[Quirk]] = collections.defaultdict(list)
        # A node that is both wrong and slow is wrong.
        for quirk in sorted(
            quirks, key=lambda quirk: quirk.effect in (Effect.SLOW, Effect.LIMITED)
        ):
            if quirk.since <= release and (quirk.fixed_in is None or release < quirk.fixed_in):
                for op_type in quirk.op_types.split():
                    self._by_operator[op_type].append(quirk)

    def __contains__(self, node: TypedNode | ir.Node) -> bool:
        """Say whether the node's operator has any quirk."""
        return _name(node) in self._by_operator

    def of(self, node: TypedNode) -> list[Quirk]:
        """Return the quirks that a node has."""
        return [quirk for quirk in self._by_operator.get(_name(node), ()) if quirk.applies_to(node)]

    def verdict(self, node: TypedNode) -> Verdict | None:
        """Return the verdict of the node's first quirk that has no workaround, if there is one."""
        return next((quirk.verdict(node) for quirk in self.of(node) if not quirk.workaround), None)


def _name(node: TypedNode | ir.Node) -> str:
    return f"{node.domain}::{node.op_type}" if node.domain else node.op_type
