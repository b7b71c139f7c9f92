"""Keeps torch's expressions for sizes small, since its reasoning visits every copy of a part.

"Same" padding is max((ceil(n / stride) - 1) * stride + kernel - n, 0). torch cannot see that the
maximum is idle, so each strided layer triples the expression, and five take minutes to capture.
"""

from typing import Any

import sympy

from dispatch._torch import internals, patching


def without_idle_maxima() -> Any:
    """Let `max(size, number)` be the size, where that is certain however its quotients round."""
    original = internals.SymNode.sym_max

    def maximum(left: Any, right: Any) -> Any:
        for size, number in ((left, right), (right, left)):
            if size.is_int() and number.expr.is_Integer and not size.expr.is_number:
                lowest = lower_bound(size.expr)
                if lowest.is_number and lowest >= number.expr:
                    return size
        return original(left, right)

    return patching.attribute(internals.SymNode, "sym_max", maximum)


def lower_bound(expression: Any) -> Any:
    """Bound a sum from below, with each rounded quotient in it replaced by the exact one."""
    coefficients = expression.as_coefficients_dict()
    total = sympy.Integer(0)
    for term, factor in coefficients.items():
        name = type(term).__name__
        is_ceiling = name == "CeilToInt" and type(term.args[0]).__name__ == "IntTrueDiv"
        if is_ceiling or name == "FloorDiv":
            dividend, divisor = term.args[0].args if is_ceiling else term.args
            # Only a quotient that another term can cancel is of use, and not one inside that term.
            is_cancelled = any(
                part in coefficients for part in dividend.as_coefficients_dict() if part != 1
            )
            if divisor.is_Integer and divisor > 0 and is_cancelled:
                slack = (divisor - 1) / divisor
                below, above = (0, slack) if is_ceiling else (-slack, 0)
                term = dividend / divisor + (below if factor > 0 else above)
        total += factor * term
    return total
