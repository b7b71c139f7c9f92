"""Finds or makes the step that computes a symbolic number, once something needs it."""

import collections
import functools
import itertools
import operator
import pkgutil
from typing import Any

import sympy
import torch

from dispatch._torch import internals, shape_facts
from dispatch._torch.shape_facts import Facts, as_made, kind_of
from dispatch.capture.control_flow.errors import Refusal
from dispatch.capture.control_flow.record.steps import Step, Tape, mapped

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_MOST_PARTS = 18
_FUNCTIONS: dict[Any, Any] = {
    sympy.Add: operator.add,
    sympy.Mul: operator.mul,
    sympy.Pow: operator.pow,
    sympy.Abs: operator.abs,
    sympy.Mod: operator.mod,
    sympy.Max: torch.sym_max,
    sympy.Min: torch.sym_min,
    sympy.Eq: operator.eq,
    sympy.Ne: operator.ne,
    sympy.Lt: operator.lt,
    sympy.Le: operator.le,
    sympy.Gt: operator.gt,
    sympy.Ge: operator.ge,
    sympy.And: operator.and_,
    sympy.Or: operator.or_,
    sympy.Not: torch.sym_not,
    **{key: pkgutil.resolve_name(name) for key, name in shape_facts.FUNCTION_NAMES.items()},
}


class OutOfReach(Refusal):
    """Nothing on this path gives a number's value."""


class Symbols:
    """Where each symbolic number can be read from."""

    def __init__(self, tape: Tape, facts: Facts) -> None:
        self._tape, self._facts = tape, facts
        self._steps: dict[Any, list[Step]] = collections.defaultdict(list)
        self._axes: dict[Any, list[tuple[Step, int]]] = collections.defaultdict(list)
        # Python's own order of operations is kept, since sympy's would round floats differently.
        self._recipes: dict[int, tuple[Any, Any, Any]] = {}

    def note_result(self, step: Step) -> None:
        """Remember a step that gives a number, or a tensor with symbolic sizes."""
        if isinstance(step.value, SYMBOLIC):
            self._steps[as_made(step.value)].append(step)
        for axis, size in enumerate(step.value.shape if torch.is_tensor(step.value) else ()):
            if isinstance(size, torch.SymInt):
                for expression in {as_made(size), internals.expression_of(size)}:
                    self._axes[expression].append((step, axis))

    def note_recipe(self, function: Any, args: Any, result: Any) -> None:
        """Remember how Python computed a number."""
        if isinstance(result, SYMBOLIC) and function is not torch.sym_sum:
            if all(result.node is not getattr(item, "node", None) for item in args):
                self._recipes[id(result.node)] = result, function, args

    def step_of(self, number: Any) -> Any:
        """Return a step for a symbolic number, or its value if that is known."""
        expression = internals.expression_of(number)
        if not expression.free_symbols:
            return kind_of(number)(expression)
        if found := self._at_hand(as_made(number)):
            return found
        if recipe := self._recipes.get(id(number.node)):
            try:
                args = mapped(self.step_of, recipe[2], SYMBOLIC)
                return self._add(recipe[1], args, number)
            except OutOfReach:
                pass  # The operands may have cancelled out.
        try:
            return self.step_of_expression(as_made(number))
        except OutOfReach:
            return self.step_of_expression(expression)

    def step_of_expression(self, expression: Any) -> Any:
        """Return a step for an expression just as it is written, or its value."""
        if not expression.free_symbols:
            return _kind(expression)(expression)
        if found := self._at_hand(expression):
            return found
        number = self._facts.number(expression, _kind(expression))
        for tensor, axis in self._axes.get(expression, ()):
            if self._tape.holds(tensor):
                return self._add(torch.ops.aten.sym_size.int, (tensor, axis), number)
        if expression.is_Symbol and (truth := self._at_hand(sympy.Eq(expression, 1))):
            return self._add(torch.sym_ite, (truth, 1, 0), number)
        function = _FUNCTIONS.get(expression.func)
        if function is None:
            if (other := self._facts.simplified(expression)) != expression:
                return self.step_of_expression(other)
            cause = f"a size, {expression}, is used where nothing gives its value"
            raise OutOfReach(cause, "compute it from the shape of a tensor that is at hand here")
        parts = expression.args
        if len(parts) > 2:
            parts = expression.func(*parts[:-1]), parts[-1]
        if expression.is_Mul and expression.is_integer:
            above, below = expression.as_numer_denom()
            function, parts = (
                (operator.floordiv, (above, below)) if below != 1 else (function, parts)
            )
        return self._add(function, tuple(map(self.step_of_expression, parts)), number)

    def _at_hand(self, expression: Any) -> Step | None:
        return next(filter(self._tape.holds, self._steps.get(expression, ())), None)

    def _add(self, function: Any, args: Any, number: Any) -> Step:
        step = self._tape.add(function, args, number)
        self.note_result(step)
        return step


def is_long(size: Any) -> bool:
    """Say whether a size should get a name. sympy's time grows fast with an expression's length."""
    parts = sympy.preorder_traversal(as_made(size)) if isinstance(size, torch.SymInt) else ()
    return any(True for _ in itertools.islice(parts, _MOST_PARTS, None))


@functools.lru_cache(maxsize=1024)
def _kind(expression: Any) -> type:
    if isinstance(expression, sympy.logic.boolalg.Boolean) and not expression.is_Symbol:
        return bool
    return int if expression.is_integer else float
