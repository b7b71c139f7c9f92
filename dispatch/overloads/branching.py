"""Guards that cost a large tensor one sum, unless it really holds what they guard against."""

from collections.abc import Callable, Sequence

from dispatch.overloads.vocabulary import Tensor, Value, is_static, op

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
