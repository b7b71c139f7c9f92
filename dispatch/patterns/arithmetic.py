"""Patterns for elementwise operators that others can express."""

from typing import Any

from dispatch.graph.values import op
from dispatch.patterns.pattern import pattern


@pattern("Neg")
def negation_by_product(x: Any) -> Any:
    """Multiply by -1, since 0 - x would lose the sign of a zero."""
    return op.Mul(x, -1)


@pattern("Reciprocal")
def reciprocal_by_division(x: Any) -> Any:
    """The operator is defined as this division."""
    return op.Div(1, x)


@pattern("GreaterOrEqual")
def greater_or_equal(left: Any, right: Any) -> Any:
    """Two comparisons, since `not less` would be true of NaN. Opset 11 lacks the operator."""
    return op.Or(op.Greater(left, right), op.Equal(left, right))


@pattern("LessOrEqual")
def less_or_equal(left: Any, right: Any) -> Any:
    """Two comparisons, since `not greater` would be true of NaN. Opset 11 lacks the operator."""
    return op.Or(op.Less(left, right), op.Equal(left, right))
