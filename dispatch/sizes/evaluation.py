"""Evaluates torch's expressions in sizes with Python's integers.

The size after each layer of a network holds the size before it, often twice. sympy's substitution
visits every copy, which takes exponential time.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import sympy

# The meanings of the classes of sympy, and of torch's additions to it, by name.
_ON_INTEGERS: dict[str, Callable[..., Any]] = {
    "Add": lambda *terms: sum(terms),
    "Mul": lambda *factors: math.prod(factors),
    "Min": min,
    "Max": max,
    "FloorDiv": operator.floordiv,
    "CleanDiv": operator.floordiv,
    "Mod": operator.mod,
    "PythonMod": operator.mod,
    "Equality": operator.eq,
    "Unequality": operator.ne,
    "StrictLessThan": operator.lt,
    "LessThan": operator.le,
    "StrictGreaterThan": operator.gt,
    "GreaterThan": operator.ge,
}


def evaluate(expression: Any, known: dict[Any, Any]) -> Any:
    """Return an int or a bool, or else what sympy makes of it. `known` gains every part's value."""
    if (value := known.get(expression)) is not None:
        return value
    value = expression
    if expression.args:
        operands = [evaluate(argument, known) for argument in expression.args]
        meaning = _ON_INTEGERS.get(type(expression).__name__)
        if meaning and all(type(operand) is int for operand in operands):
            value = meaning(*operands)
        else:
            value = expression.func(*map(sympy.sympify, operands))
    known[expression] = value = int(value) if isinstance(value, sympy.Integer) else value
    return value
