"""Patterns for Fourier transforms and windows, which opset 17 brought."""

import math
from typing import Any

import numpy as np

from dispatch.graph.typed_nodes import TypedNode
from dispatch.graph.values import op
from dispatch.legalising.pattern import pattern
from dispatch.legalising.patterns.vocabulary import (
    DOUBLE,
    INT64,
    folded,
    is_static,
    known,
    length_of,
    numbers_of,
    rank_of,
    require_full_precision,
    reshaped,
    size_of,
    swapped_with_last,
)

# A longer signal is summed in interleaved parts, so that no matrix grows as its length squared.
_MOST_ROWS = 512

# The real and the imaginary part. The latter is None for real numbers.
_Complex = tuple[Any, Any]


def _roots_of_unity(length: Any, like: Any, sign: int) -> _Complex:
    """Return exp(sign * 2 pi i * k / length) for each k below the length."""
    if (array := known(length)) is not None:
        roots = np.exp(sign * 2j * np.pi * np.arange(array.item()) / array.item())
        # What should be 0 is not, in floats.
        parts = (np.where(abs(part) < 1e-15, 0, part) for part in (roots.real, roots.imag))
        real, imaginary = (op.CastLike(part, like) for part in parts)
        return real, imaginary

    def sine(quarters: Any) -> Any:
        """Fold the angle into the quarter turns around 0 while it is still a whole number."""
        near = op.Abs(op.Mod(quarters - length, 4 * length) - 2 * length) - length
        return op.Sin(op.CastLike(near, like) / op.CastLike(length, like) * (math.pi / 2))

    quarters = op.Range(0, length, 1) * 4
    return sine(quarters + length), sine(quarters * sign)


def _times(multiply: Any, left: _Complex, right: _Complex) -> _Complex:
    real, imaginary = multiply(left[0], right[0]), multiply(left[0], right[1])
    if left[1] is None:
        return real, imaginary
    return real - multiply(left[1], right[1]), imaginary + multiply(left[1], right[0])


def _transform(signal: _Complex, length: Any, count: Any, sign: int) -> _Complex:
    """Return the first `count` terms of the transform along the last axis."""
    length, count = folded(length), folded(count)
    roots, frequencies = _roots_of_unity(length, signal[0], sign), op.Range(0, count, 1)

    def powers(times: Any) -> _Complex:
        # The angle is reduced in integers, so that it is as exact for any length.
        index = op.Mod(op.Unsqueeze(times, [1]) * frequencies, length)
        return op.Gather(roots[0], index), op.Gather(roots[1], index)

    size = length_of(signal[0], -1)
    if (array := known(size)) is not None and array.item() <= _MOST_ROWS:
        return _times(op.MatMul, signal, powers(op.Range(0, size, 1)))
    parts = size / _MOST_ROWS + 1
    rows = (size + parts - 1) / parts
    rank = rank_of(signal[0])

    def interleaved(x: Any) -> Any:
        pads = op.Concat([0] * (2 * rank - 1), op.Reshape(rows * parts - size, [1]), axis=0)
        split = reshaped(op.Pad(x, pads), op.Shape(x, end=-1), [rows, parts])
        return op.Transpose(split, perm=[*range(rank - 1), rank, rank - 1])

    signal = interleaved(signal[0]), None if signal[1] is None else interleaved(signal[1])
    sums = _times(op.MatMul, signal, powers(op.Range(0, rows, 1) * parts))
    real, imaginary = _times(op.Mul, sums, powers(op.Range(0, parts, 1)))
    return op.ReduceSum(real, [rank - 1], keepdims=0), op.ReduceSum(
        imaginary, [rank - 1], keepdims=0
    )


@pattern("DFT")
def transform_by_product(
    x: Any,
    length: Any = None,
    axis_input: Any = None,
    *,
    axis: int = -2,
    inverse: int,
    onesided: int,
) -> Any:
    """It takes time as the length squared, and is exact to rounding at every length."""
    require_full_precision(x)
    rank = rank_of(x)
    axis = (numbers_of(axis_input) or [axis])[0] % rank
    if not is_static(x.shape[-1]):
        raise NotImplementedError("it is not known whether the signal is complex")
    is_half_spectrum = inverse and onesided
    if length is None:
        length = 2 * (length_of(x, axis) - 1) if is_half_spectrum else length_of(x, axis)
    else:
        length = op.Reshape(op.Cast(length, to=INT64), np.zeros(0, np.int64))
        read = length / 2 + 1 if is_half_spectrum else length
        x = op.Slice(x, [0], folded(op.Reshape(read, [1])), [axis])
    parts = [swapped_with_last(op.Gather(x, part, axis=-1), axis) for part in range(x.shape[-1])]
    if is_half_spectrum:
        # Each term but the first and the middle one also stands for its mirror image.
        is_single = op.Equal(op.Mod(op.Range(0, length_of(x, axis), 1) * 2, length), 0)
        parts = [part * (2 - op.CastLike(is_single, x)) for part in parts]
    count = length / 2 + 1 if onesided and not inverse else length
    signal = parts[0], parts[1] if len(parts) == 2 else None
    results = _transform(signal, length, count, 1 if inverse else -1)[
        : 1 if is_half_spectrum else 2
    ]
    stacked = [op.Unsqueeze(swapped_with_last(part, axis), [rank - 1]) for part in results]
    result = op.Concat(*stacked, axis=rank - 1)
    return result / op.CastLike(length, x) if inverse else result


@pattern("STFT")
def transform_of_frames(
    signal: Any, step: Any, window: Any = None, length: Any = None, *, onesided: int
) -> Any:
    """The frames are gathered, and then each is transformed."""
    require_full_precision(signal)
    if rank_of(signal) == 2:
        signal = op.Unsqueeze(signal, [2])
    if length is None:
        length = size_of(signal, 1) if window is None else size_of(window, 0)
    scalar = np.zeros(0, np.int64)
    step, length = (op.Reshape(op.Cast(item, to=INT64), scalar) for item in (step, length))
    starts = op.Range(0, folded(length_of(signal, 1) - length + 1), step)
    within = op.Range(0, length, 1)
    frames = op.Gather(signal, op.Unsqueeze(starts, [1]) + within, axis=1)
    if window is not None:
        frames = frames * op.Unsqueeze(window, [1])
    return op.DFT(frames, axis=2, onesided=onesided)


@pattern(["HannWindow", "HammingWindow", "BlackmanWindow"])
def window_by_cosines(
    size: Any,
    *,
    output_datatype: int,
    periodic: int,
    alpha: float = 25 / 46,
    beta: float = 21 / 46,
    node: TypedNode,
) -> Any:
    """Hamming's coefficients are attributes from opset 29, where their defaults changed."""
    weights = {"HannWindow": [0.5, -0.5], "BlackmanWindow": [0.42, -0.5, 0.08]}
    constant, *others = weights.get(node.op_type, [alpha, -beta])
    like = np.zeros([], np.float64 if output_datatype == DOUBLE else np.float32)
    size = op.Reshape(op.Cast(size, to=INT64), np.zeros(0, np.int64))
    turns = op.CastLike(op.Range(0, size, 1), like) / op.CastLike(size - (1 - periodic), like)
    terms = (op.Cos(turns * (2 * math.pi * k)) * weight for k, weight in enumerate(others, 1))
    return op.Cast(sum(terms, constant), to=output_datatype)
