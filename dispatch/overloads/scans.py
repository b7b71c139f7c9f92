"""Running products and extremes, as Scan nodes, which keep eager's order of operations."""

import math
from collections.abc import Callable
from typing import Any

import onnx_ir as ir

from dispatch import dtypes
from dispatch.overloads.elementary import log_of_sum
from dispatch.overloads.registering import emits
from dispatch.overloads.vocabulary import FLOAT, HALVES, Value, op, size_of


def _lengthened(x: Value, dim: int, filler: Value = None) -> Value:
    """Append one element: ONNX Runtime's Scan fails on an axis that is empty at run time."""
    return op.Pad(x, [0, 1], filler, [dim])


def _accumulate(x: Value, dim: int, start: float, combine: Callable[..., Value]) -> Any:
    """Return the final value, and all values on the way."""
    wide = op.Cast(x, to=FLOAT) if x.dtype in HALVES else x
    dim %= len(x.shape)
    others = op.Concat(op.Shape(x, end=dim), op.Shape(x, start=dim + 1), axis=0)
    start = op.CastLike(start, wide)
    total, running = op.Scan(
        op.Expand(start, others),
        _lengthened(wide, dim, start),
        body=lambda total, element: [combine(total, element)] * 2,
        num_scan_inputs=1,
        scan_input_axes=[dim],
        scan_output_axes=[dim],
    )
    return op.CastLike(total, x), op.CastLike(op.Slice(running, [0], [-1], [dim]), x)


def _multiply(first: Value, second: Value) -> Value:
    return op.And(first, second) if first.dtype is ir.DataType.BOOL else first * second


@emits("cumprod")
def cumprod(self: Value, dim: int, *, dtype: int | None = None) -> Value:
    return _accumulate(self, dim, 1, _multiply)[1] if len(self.shape) else self


@emits("prod prod.dim_int", dtypes=dtypes.EXACT)
def exact_product(
    self: Value, dim: int | None = None, keepdim: bool = False, *, dtype: int | None = None
) -> Value:
    """ONNX Runtime's ReduceProd multiplies integers as float64."""
    if dim is None or not len(self.shape):
        self, dim, keepdim = op.Reshape(self, [-1]), 0, False
    product = _accumulate(self, dim, 1, _multiply)[0]
    return op.Unsqueeze(product, [dim]) if keepdim else product


@emits("logcumsumexp")
def logcumsumexp(self: Value, dim: int) -> Value:
    """Subtracting one maximum for the whole axis would flush the early terms to zero."""
    return _accumulate(self, dim, -math.inf, log_of_sum)[1] if len(self.shape) else self


def _running_extreme(x: Value, dim: int, beats: Any) -> Any:
    if not len(x.shape):
        return x, 0
    dim %= len(x.shape)

    def step(best: Value, place: Value, element: Value, position: Value) -> list[Value]:
        wins = beats(element, best)
        if x.dtype.is_floating_point():
            wins = op.Or(wins, op.IsNaN(element))
        return [op.Where(wins, element, best), op.Where(wins, position, place)] * 2

    x = _lengthened(x, dim)
    first = op.Gather(x, 0, axis=dim)
    results = op.Scan(
        first,
        op.Expand(0, op.Shape(first)),
        x,
        op.Range(0, op.Squeeze(size_of(x, dim)), 1),
        body=step,
        num_scan_inputs=2,
        scan_input_axes=[dim, 0],
        scan_output_axes=[dim, dim],
    )
    return [op.Slice(result, [0], [-1], [dim]) for result in results[2:]]


@emits("cummax")
def cummax(self: Value, dim: int) -> Any:
    return _running_extreme(self, dim, op.GreaterOrEqual)


@emits("cummin")
def cummin(self: Value, dim: int) -> Any:
    return _running_extreme(self, dim, op.LessOrEqual)
