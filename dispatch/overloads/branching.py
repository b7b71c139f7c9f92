"""Branches at run time, by which a large tensor pays for a guard only if it needs that guard."""

from collections.abc import Callable, Sequence

from dispatch.graph.reading import KEEP
from dispatch.overloads.vocabulary import INT32, INT64, Tensor, Value, is_static, op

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


def provided_that(flags: Value, condition: str, value: Value) -> Value:
    """Return `value` if every flag is true. Otherwise the run stops, and names the condition."""
    misses = op.ReduceSum(op.Cast(op.Not(flags), to=INT32), keepdims=0)
    # No runtime can make more elements of one. Its error then gives the node's name.
    one = op.Reshape([1], op.Reshape(op.Cast(misses, to=INT64) + 1, [1]))
    one.producer().name, one.producer().meta[KEEP] = f"requires {condition}", True
    return value * op.CastLike(op.Gather(one, 0), value)


def quick_if_all(flags: Value, quick: Callable[[], Value], careful: Callable[[], Value]) -> Value:
    """Return what `quick` makes if every flag is true, and otherwise what `careful` makes."""
    misses = op.ReduceMax(op.Cast(op.Not(flags), to=INT32), keepdims=0)
    return op.If(misses < 1, then_branch=lambda: [quick()], else_branch=lambda: [careful()])[0]
