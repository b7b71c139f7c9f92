"""Max pooling. In eager a NaN wins its window, and padding is minus infinity."""

import math
from collections.abc import Sequence
from typing import Any

from dispatch.graph.assumptions import is_finite
from dispatch.overloads.branching import is_large, mended_unless_finite
from dispatch.overloads.registering import register
from dispatch.overloads.types import Float
from dispatch.overloads.vocabulary import FLOAT, Value, count_of, op

_POOLS = ["aten::max_pool1d", "aten::max_pool2d", "aten::max_pool3d"]
_POOLS_WITH_INDICES = [f"{name}_with_indices" for name in _POOLS]


def _attributes(
    rank: int,
    kernel_size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    ceil_mode: bool,
) -> dict[str, Any]:
    """Spell a call as MaxPool's attributes."""
    kernel, steps, before, gaps = (
        [items[axis % len(items)] for axis in range(rank)]
        for items in (kernel_size, stride or kernel_size, padding, dilation)
    )
    attributes = {"kernel_shape": kernel, "strides": steps, "dilations": gaps}
    if not ceil_mode:
        return {**attributes, "pads": [*before, *before]}
    # Eager drops a last window that starts in the padding, and opsets differ on that. The right
    # amount of padding at the end gives eager's count in all of them.
    axes = list(zip(before, steps, kernel, gaps, strict=True))
    after = [min(pad + step - 1, (size - 1) * gap) for pad, step, size, gap in axes]
    if all(pad < size for pad, size in zip(after, kernel, strict=True)):
        return {**attributes, "pads": [*before, *after]}
    after = [max(pad - step + 1, 0) for pad, step in zip(after, steps, strict=True)]
    return {**attributes, "pads": [*before, *after], "ceil_mode": 1}


def _pool(x: Value, attributes: dict[str, Any], with_indices: bool) -> list[Value]:
    """Pool a batch. MaxPool counts positions through the whole tensor, and eager in each plane."""
    values, indices = op.MaxPool(x, **attributes)
    if not with_indices:
        return [values]
    return [values, op.Mod(indices, count_of(x, range(2, len(x.shape))))]


def _mended(x: Value, attributes: dict[str, Any], pooled: list[Value]) -> list[Value]:
    """Put right the windows that hold a NaN, or nothing but minus infinity."""
    is_nan = op.Cast(op.IsNaN(x), to=FLOAT)
    (kind,) = _pool(op.Cast(x > -math.inf, to=FLOAT) + is_nan * 2, attributes, False)
    values = op.Where(kind > 1, math.nan, op.Where(kind < 1, -math.inf, pooled[0]))
    if len(pooled) == 1:
        return [values]
    # Of several NaNs in a window, eager points to the last.
    plane = op.Range(0, op.Squeeze(count_of(x, range(2, len(x.shape)))), 1)
    lateness = op.Reshape(op.Cast(plane + 1, to=FLOAT), op.Shape(x, start=2))
    _, last_nan = _pool(is_nan * lateness, attributes, True)
    return [values, op.Where(kind > 1, last_nan, pooled[1])]


def _max_pool(x: Value, options: Sequence[Any], operator: Any, branches: bool) -> list[Value]:
    rank = int(operator.name().removeprefix("aten::max_pool")[0])
    if len(x.shape) == rank + 1:
        results = _max_pool(op.Unsqueeze(x, [0]), options, operator, branches)
        return [op.Squeeze(result, [0]) for result in results]
    attributes = _attributes(rank, *options)
    pooled = _pool(x, attributes, operator.name() in _POOLS_WITH_INDICES)
    # A dilated window can step over a small image, and meet nothing but padding.
    may_miss = any(attributes["pads"]) and max(attributes["dilations"]) > 1
    if is_finite() and not may_miss:
        return pooled
    if may_miss or not branches:
        return _mended(x, attributes, pooled)
    return mended_unless_finite(x, pooled, lambda: _mended(x, attributes, pooled))


@register([*_POOLS, *_POOLS_WITH_INDICES])
def max_pool(self: Float, *options: Any, aten_operator: Any) -> list[Value]:
    """MaxPool leaves open what a NaN does, and torchlib adds nothing."""
    return _max_pool(self, options, aten_operator, branches=False)


@register([*_POOLS, *_POOLS_WITH_INDICES], when=is_large)
def max_pool_of_many(self: Float, *options: Any, aten_operator: Any) -> list[Value]:
    """Looking for a NaN in each window takes several times as long as the pooling itself."""
    return _max_pool(self, options, aten_operator, branches=True)
