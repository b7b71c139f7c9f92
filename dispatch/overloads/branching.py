"""Branches at run time, by which a large tensor pays for a guard only if it needs that guard."""

from collections.abc import Callable, Sequence

from dispatch.overloads.vocabulary import INT32, Tensor, Value, is_static, op

# Below this many elements a guard that always runs costs no more than a branch.
_LARGE = 2**14


def is_large(self: Tensor) -> bool:
    """Say whether a tensor can be large enough for a branch to pay."""
    return not is_static(self.numel()) or self.numel() >= _LARGE


def mended_unless_finite(
    x: Value, results: Sequence[Value], mend: Callable[[], Sequence[Value]]
) -> list[Value]:
    """Return `results` if all of `x` is finite, and otherwise what `mend` makes.

    A sum that overflows takes the second way too, so `mend` must be right for any `x`.
    """
    total = op.ReduceSum(x, keepdims=0)
    return list(op.If(op.IsNaN(total - total), then_branch=mend, else_branch=lambda: results))


def quick_if_all(flags: Value, quick: Callable[[], Value], careful: Callable[[], Value]) -> Value:
    """Return what `quick` makes if every flag is true, and otherwise what `careful` makes."""
    misses = op.ReduceMax(op.Cast(op.Not(flags), to=INT32), keepdims=0)
    return op.If(misses < 1, then_branch=lambda: [quick()], else_branch=lambda: [careful()])[0]
