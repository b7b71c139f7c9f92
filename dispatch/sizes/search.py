"""Chooses other sizes for the inputs, within what the user declared."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import sympy

from dispatch.sizes import evaluation
from dispatch.sizes.axes import Axis, by_symbol
from dispatch.sizes.conditions import Condition, Origin

Sizes = dict[Axis, int]

_SMALL = range(2, 18)
_MOST_WITNESSES, _MOST_HALVINGS = 2, 24


class Space:
    """All the sizes that the model's inputs are declared to take."""

    def __init__(self, axes: Sequence[Axis]) -> None:
        self.axes = list(axes)
        self.example: Sizes = {axis: axis.example for axis in axes}
        self._by_symbol = by_symbol(axes)
        # For each choice of sizes, the values of all the expressions evaluated so far.
        self._known: dict[tuple[int, ...], dict[Any, Any]] = {}
        self._declared = {axis.declared.root: axis.declared for axis in axes}
        self._roots = {
            axis.declared.root: (axis.example - axis.declared.offset) // axis.declared.scale
            for axis in reversed(axes)
            if not axis.size.is_number
        }

    def value(self, expression: Any, sizes: Sizes) -> Any:
        """Evaluate an expression. What depends on the data stays symbolic."""
        key = tuple(sizes[axis] for axis in self.axes)
        if key not in self._known:
            self._known[key] = {symbol: sizes[axis] for symbol, axis in self._by_symbol.items()}
        try:
            return sympy.sympify(evaluation.evaluate(expression, self._known[key]))
        except (ArithmeticError, AssertionError, ValueError, TypeError):
            return sympy.nan  # torch's functions refuse operands that its guards ruled out.

    def breaks(self, condition: Condition, sizes: Sizes) -> bool:
        """Say whether a condition is false at these sizes."""
        return self.value(condition.expression, sizes) is sympy.false

    def witnesses(self, condition: Condition, conditions: Sequence[Condition]) -> list[Sizes]:
        """Return sizes that break a condition and none before it, the most ordinary first.

        Sizes of 1 come only where nothing larger breaks it, and then sizes of 0.
        """
        position = conditions.index(condition)
        earlier, later = conditions[:position], conditions[position + 1 :]
        concerned = condition.axes_among(self.axes)
        for numbers in (self._ordinary_sizes(condition, concerned), [1], [0]):
            found: list[Sizes] = []
            spare: list[Sizes] = []
            for sizes in self._moves(concerned, numbers):
                if self.breaks(condition, sizes) and not self._breaks_any(earlier, sizes):
                    chosen = spare if self._breaks_any(later, sizes) else found
                    chosen += [sizes] * (sizes not in chosen)
                    if len(found) == _MOST_WITNESSES:
                        break
            if found or spare:
                chosen = [*found, *spare][:_MOST_WITNESSES]
                chosen += self._larger_witness(condition, earlier, chosen)
                if condition.origin is not Origin.OPERATOR:
                    chosen += self._nearest_witness(condition, chosen)
                return chosen
        return []

    def _nearest_witness(self, condition: Condition, chosen: Sequence[Sizes]) -> list[Sizes]:
        """Bisect towards the example, since a convolution may refuse all the smallest sizes."""
        breaking, holding = chosen[0], self.example
        for _ in range(_MOST_HALVINGS):
            roots = {
                axis.declared.root: (breaking[axis] + holding[axis]) // 2 - axis.declared.offset
                for axis in self.axes
                if axis.declared.scale == 1 and breaking[axis] != self.example[axis]
            }
            middle = self._with_roots(roots, condition.axes_among(self.axes))
            if middle is None or middle in (breaking, holding, self.example):
                break
            if self.breaks(condition, middle):
                breaking = middle
            else:
                holding = middle
        return [] if breaking in chosen else [breaking]

    def _larger_witness(
        self, condition: Condition, earlier: Sequence[Condition], chosen: Sequence[Sizes]
    ) -> list[Sizes]:
        """Eager may refuse every small size, which says nothing about those above the example's."""

        def is_larger(sizes: Sizes) -> bool:
            return all(size >= axis.example for axis, size in sizes.items())

        if any(is_larger(sizes) or min(sizes.values()) < 2 for sizes in chosen):
            return []
        concerned = condition.axes_among(self.axes)
        for sizes in self._moves(concerned, self._ordinary_sizes(condition, concerned)):
            if is_larger(sizes) and self.breaks(condition, sizes):
                if not self._breaks_any(earlier, sizes):
                    return [sizes]
        return []

    def spread(self) -> list[Sizes]:
        """Return sizes to verify at, the most telling first: 1, odd and unequal, half, double."""
        roots = self._roots
        choices = [
            dict.fromkeys(roots, 1),
            {name: (size + 2 * i + 1) | 1 for i, (name, size) in enumerate(roots.items())},
            {name: max(2, size // 2) for name, size in roots.items()},
            *(
                {name: 1 for name in roots if roots[name] == size}
                for size in sorted({*roots.values()})
            ),
            {name: (size + 1) | 1 for name, size in roots.items()},
            {name: 2 * max(size, 2) for name, size in roots.items()},
        ]
        found = [self.example]
        for choice in choices:
            bounded = {
                name: int(min(max(size, self._declared[name].lowest), self._declared[name].highest))
                for name, size in choice.items()
            }
            if (sizes := self._with_roots(bounded, ())) is not None and sizes not in found:
                found.append(sizes)
        return found[1:]

    def with_one_at(self, size: int) -> list[Sizes]:
        """Return the example's sizes with one root after another at a size, where it is allowed."""
        found = (self._with_roots({name: size}, ()) for name in self._roots)
        return [sizes for sizes in found if sizes is not None and sizes != self.example]

    def _breaks_any(self, conditions: Iterable[Condition], sizes: Sizes) -> bool:
        return any(self.breaks(condition, sizes) for condition in conditions)

    def _ordinary_sizes(self, condition: Condition, concerned: Sequence[Axis]) -> list[int]:
        """A condition changes its truth near the example, or near a number that it mentions."""
        marks = {abs(int(number)) for number in condition.expression.atoms(sympy.Integer)}
        marks |= {self._roots.get(axis.declared.root, 0) for axis in concerned}
        marks |= {first * second for first, second in itertools.combinations(marks, 2)}
        marks |= {2 * mark for mark in marks} | {2**power for power in range(5, 21, 3)}
        near = {mark + step for mark in marks for step in (-1, 0, 1)}
        return sorted(number for number in {*_SMALL, *near} if number > 1)

    def _moves(self, concerned: Sequence[Axis], numbers: Iterable[int]) -> Iterator[Sizes]:
        """Set one named size to each number: with those equal to it in the example, then alone."""
        roots = self._roots
        names = [*dict.fromkeys(a.declared.root for a in concerned if a.declared.root in roots)]
        groups = [tuple(other for other in roots if roots[other] == roots[name]) for name in names]
        groups += [(name,) for name in names] + [tuple(names)]
        for group, number in itertools.product(dict.fromkeys(groups), numbers):
            if (sizes := self._with_roots(dict.fromkeys(group, number), concerned)) is not None:
                yield sizes

    def _with_roots(self, roots: dict[str, int], free: Sequence[Axis]) -> Sizes | None:
        """Return the sizes for these roots. An axis that capture tied to another follows it."""
        sizes = dict(self.example)
        for axis in self.axes:
            declared = axis.declared
            if declared.root in roots and not axis.size.is_number:
                if not declared.lowest <= roots[declared.root] <= declared.highest:
                    return None
                sizes[axis] = declared.scale * roots[declared.root] + declared.offset
        for axis in self.axes:
            if axis.size != axis.symbol and not axis.size.is_number and axis not in free:
                leader = self._by_symbol.get(axis.size)
                if leader is not None and sizes[leader] == leader.example and leader not in free:
                    sizes[leader] = sizes[axis]
                elif (tied := self.value(axis.size, sizes)).is_Integer:
                    sizes[axis] = int(tied)
        return sizes if min(sizes.values(), default=0) >= 0 else None
