"""Patterns for the operators that read an image between and around its pixels."""

import itertools
import math
from typing import Any

from dispatch.graph.values import op
from dispatch.legalising.pattern import pattern
from dispatch.legalising.patterns.vocabulary import (
    INT64,
    count_of,
    filled,
    length_of,
    rank_of,
    require_full_precision,
    reshaped,
    size_of,
)

# The slope of the cubic kernel one pixel from its centre.
_SLOPE = -0.75


def _brought_inside(position: Any, size: Any, padding_mode: str, align_corners: int) -> Any:
    if padding_mode == "zeros":
        return position
    if padding_mode == "reflection":
        low, span = (0.0, op.Max(size - 1, 1)) if align_corners else (-0.5, size)
        position = low + span - op.Abs(op.Mod(op.Abs(position - low), 2 * span, fmod=1) - span)
    return op.Clip(position, 0, size - 1)


def _cubic_weight(distance: Any, is_near: bool) -> Any:
    if is_near:
        return ((_SLOPE + 2) * distance - (_SLOPE + 3)) * distance * distance + 1
    return ((distance - 5) * distance + 8) * distance * _SLOPE - 4 * _SLOPE


def _taps(coordinate: Any, size: Any, mode: str, *padding: Any) -> list[tuple[Any, Any]]:
    """Return the pixels that one axis reads, each with its weight."""
    _, align_corners = padding
    if align_corners:
        position = (coordinate + 1) / 2 * (size - 1)
    else:
        position = ((coordinate + 1) * size - 1) / 2
    if mode != "cubic":
        position = _brought_inside(position, size, *padding)
    if mode == "nearest":
        return [(op.Round(position), None)]
    below = op.Floor(position)
    fraction = position - below
    if mode == "linear":
        return [(below, 1 - fraction), (below + 1, fraction)]
    return [
        (
            _brought_inside(below + offset, size, *padding),
            _cubic_weight(op.Abs(fraction - offset), offset in (0, 1)),
        )
        for offset in (-1, 0, 1, 2)
    ]


@pattern("GridSample")
def sampling_by_gathering(
    x: Any, grid: Any, *, align_corners: int, mode: str, padding_mode: str
) -> Any:
    """Opset 16 brought the operator, and opset 20 any number of axes."""
    require_full_precision(x)
    require_full_precision(grid)
    rank = rank_of(x)
    points = reshaped(grid, size_of(grid, 0), [1], count_of(grid, range(1, rank - 1)), [rank - 2])
    # A border of zeros is read by whatever falls outside, so no weight of 0 meets an infinity.
    padded = op.Pad(x, [0] * rank + [0, 0] + [1] * (rank - 2))
    pixels = reshaped(padded, op.Shape(x, end=2), count_of(padded, range(2, rank)))
    axes = []
    for axis in range(2, rank):
        size = op.CastLike(length_of(x, axis), grid)
        coordinate = op.Gather(points, rank - 1 - axis, axis=3)
        stride = count_of(padded, range(axis + 1, rank))
        taps = _taps(coordinate, size, mode.removeprefix("bi"), padding_mode, align_corners)
        axes.append(
            [
                (op.Cast(op.Where((at > -1) & (at < size), at, size), to=INT64) * stride, weight)
                for at, weight in taps
            ]
        )
    shape = op.Concat(op.Shape(x, end=2), size_of(points, 2), axis=0)
    terms = []
    for corner in itertools.product(*axes):
        (first, *others), weights = zip(*corner, strict=True)
        term = op.GatherElements(pixels, op.Expand(sum(others, first), shape), axis=2)
        if mode != "nearest":
            term = term * op.CastLike(math.prod(weights[1:], start=weights[0]), x)
        terms.append(term)
    return reshaped(sum(terms[1:], terms[0]), op.Shape(x, end=2), op.Shape(grid, start=1, end=-1))


@pattern("AveragePool")
def pooling_by_convolution(
    x: Any, *, kernel_shape: Any, count_include_pad: int, **window: Any
) -> Any:
    """Opset 19 brought `dilations`, which Conv always had."""
    require_full_precision(x)
    if window.get("ceil_mode"):
        raise NotImplementedError("Conv has no window that overhangs the padding")
    kernel, sizes = filled(x, 1, [1, 1, *kernel_shape]), op.Shape(x, start=2)
    sums = op.Conv(reshaped(x, count_of(x, [0, 1]), [1], sizes), kernel, **window)
    if count_include_pad:
        means = sums / math.prod(kernel_shape)
    else:
        means = sums / op.Conv(filled(x, 1, op.Concat([1, 1], sizes, axis=0)), kernel, **window)
    return reshaped(means, op.Shape(x, end=2), op.Shape(sums, start=2))
