"""The elements of a step's result that PyTorch leaves open, each with the words that say so.

Every function takes a step's operands and arguments, and returns a mask that broadcasts to its
result. The judge excuses only the elements of an output that those can change.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch

_CASTS = (
    "Tensor.to: where the truncated value cannot fit into the target type, the behavior is "
    "undefined and the result may vary across platforms"
)
_OVERFLOW = (
    "Numerical accuracy, Extremal values: when intermediate results may overflow, the end result "
    "may overflow too, even though it is representable in the original datatype"
)
_PLATFORMS = (
    "Numerical accuracy: PyTorch is not guaranteed to produce bitwise identical results across "
    "releases, individual commits, or different platforms"
)
_BACKENDS = (
    "scaled_dot_product_attention: the output of this function may be different depending on what "
    "backend kernel is chosen"
)


class Exemption(NamedTuple):
    mask: Callable
    source: str


def _citing(source):
    return lambda mask: Exemption(mask, source)


def _working(x):
    return x.to(torch.promote_types(x.dtype, torch.float32))


@_citing(_CASTS)
def out_of_range(x, dtype):
    if not x.is_floating_point() or dtype.is_floating_point or dtype is torch.bool:
        return torch.tensor(False)
    limits, whole = torch.iinfo(dtype), x.double().trunc()
    return ~((whole >= limits.min) & (whole < limits.max + 1.0))


@_citing(_OVERFLOW)
def quotient_overflows(x, y=None, s=None):
    """Eager's vector code then gives NaN, and its code for the last few elements does not."""
    divisor = s if y is None else y
    dtype = torch.result_type(x, divisor)
    x, divisor = x.to(dtype), torch.as_tensor(divisor).to(dtype)
    return x.isfinite() & (divisor != 0) & (x / divisor).isinf()


@_citing(_OVERFLOW)
def sixfold_overflows(x):
    """hardswish is documented to be x from 3 on, and eager's kernel computes x * 6 / 6."""
    return x.isfinite() & (_working(x) * 6).isinf()


def _squares_overflow(x, dims):
    squares = _working(x).nan_to_num(0, 0, 0).square()
    return (squares.sum(dims, keepdim=True) * 4).isinf()


@_citing(_OVERFLOW)
def variance_overflows(x, width=None):
    """With a width it is the last axis that is normalised, and else all but the first."""
    return _squares_overflow(x, -1 if width is not None else tuple(range(1, x.ndim)))


def sum_overflows(function, is_product):
    """Return the exemption for a sum or product of finite terms that overflows in some order."""

    def mask(*operands, **arguments):
        if not any(item.is_floating_point() for item in operands):
            return torch.tensor(False)
        terms = [item.double().nan_to_num(0, 0, 0).abs() for item in operands]
        bound = function(*(item.clamp(min=is_product) for item in terms), **arguments)
        # A sum may come before its division.
        bound = bound * max(item.numel() for item in terms)
        return bound.to(_working(function(*operands, **arguments)).dtype).isinf()

    return Exemption(mask, _OVERFLOW)


@_citing(_PLATFORMS)
def negative_nan(x, y=None):
    """An invalid operation gives a NaN with the sign bit on x86, and one without it on Arm."""
    signed = x if y is None else y
    return signed.isnan() & signed.signbit()


@_citing(_PLATFORMS)
def rounded_exponent(x, s):
    """Eager's vector code rounds the exponent to a whole float32, and its other code does not."""
    return (x < 0) & bool(x.dtype is not torch.float64 and s % 1 and not torch.tensor(s) % 1)


@_citing(_BACKENDS)
def scores_are_not_finite(x, *_, **__):
    """Whether a kernel multiplies such a score by a weight of 0 or skips it is its own choice."""
    return _squares_overflow(x, (-2, -1)) | ~x.isfinite().all((-2, -1), keepdim=True)
