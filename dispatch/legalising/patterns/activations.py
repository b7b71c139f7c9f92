"""Patterns for activation functions."""

import math
from typing import Any

from dispatch.graph.values import op
from dispatch.legalising.pattern import pattern
from dispatch.legalising.patterns.vocabulary import require_full_precision


@pattern("Relu")
def rectifier_by_maximum(x: Any) -> Any:
    """Opset 14 brought integers."""
    return op.Max(x, 0)


@pattern("LeakyRelu")
def leaky_rectifier(x: Any, *, alpha: float) -> Any:
    """A half float would round the slope."""
    require_full_precision(x)
    return op.PRelu(x, op.CastLike(alpha, x))


@pattern("PRelu")
def rectifier_with_slopes(x: Any, slope: Any) -> Any:
    """Choose the factor and not the result, so that a zero keeps its sign on any runtime."""
    return x * op.Where(x < 0, slope, 1)


@pattern("ThresholdedRelu")
def rectifier_with_threshold(x: Any, *, alpha: float) -> Any:
    """The operator is defined as this choice."""
    require_full_precision(x)
    return op.Where(x > alpha, x, 0)


def _exponential_minus_one(x: Any) -> Any:
    """exp(x) - 1 would cancel near 0. This is exact to rounding for x up to 0."""
    half = op.Tanh(x * 0.5)
    return (half + half) / (1 - half)


@pattern("Elu")
def exponential_unit(x: Any, *, alpha: float) -> Any:
    """The operator is defined as this choice."""
    require_full_precision(x)
    return op.Where(x < 0, _exponential_minus_one(x) * alpha, x)


@pattern("Selu")
def scaled_exponential_unit(x: Any, *, alpha: float, gamma: float) -> Any:
    """It is a multiple of Elu."""
    require_full_precision(x)
    return op.Elu(x, alpha=alpha) * gamma


@pattern("Celu")
def smooth_exponential_unit(x: Any, *, alpha: float) -> Any:
    """Opset 12 brought the operator, for float32 alone."""
    require_full_precision(x)
    if alpha < 0:
        return op.Where(x < 0, (op.Exp(x / alpha) - 1) * alpha, x)
    return op.Where(x < 0, _exponential_minus_one(x / alpha) * alpha, x)


@pattern("Sigmoid")
def sigmoid_by_exponential(x: Any) -> Any:
    """Where the exponential overflows, the result is rightly 0."""
    require_full_precision(x)
    return 1 / (1 + op.Exp(-x))


@pattern("HardSigmoid")
def hard_sigmoid(x: Any, *, alpha: float, beta: float) -> Any:
    """The operator is defined as this line between 0 and 1."""
    require_full_precision(x)
    return op.Clip(x * alpha + beta, 0, 1)


@pattern("HardSwish")
def hard_swish(x: Any) -> Any:
    """Opset 14 brought the operator."""
    require_full_precision(x)
    return x * op.HardSigmoid(x, alpha=1 / 6, beta=0.5)


@pattern("Swish")
def swish(x: Any, *, alpha: float) -> Any:
    """Opset 24 brought the operator."""
    require_full_precision(x)
    return x * op.Sigmoid(x if alpha == 1 else x * alpha)


@pattern("Softplus")
def softplus(x: Any) -> Any:
    """Take the exponential of -|x|, which cannot overflow, and keep the digits of a small one."""
    require_full_precision(x)
    small = op.Exp(-op.Abs(x))
    rounded = 1 + small
    # The second term is what rounding the sum took from its logarithm.
    return op.Relu(x) + (op.Log(rounded) + (small - (rounded - 1)) / rounded)


@pattern("Softsign")
def softsign(x: Any) -> Any:
    """The operator is defined as this quotient."""
    require_full_precision(x)
    return x / (1 + op.Abs(x))


@pattern("Mish")
def mish(x: Any) -> Any:
    """Opset 18 brought the operator."""
    require_full_precision(x)
    return x * op.Tanh(op.Softplus(x))


@pattern("Gelu")
def gelu(x: Any, *, approximate: str) -> Any:
    """Opset 20 brought the operator."""
    require_full_precision(x)
    if approximate == "tanh":
        curve = op.Tanh((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi))
    else:
        curve = op.Erf(x / math.sqrt(2))
    return x * 0.5 * (curve + 1)


@pattern("Clip")
def clip_by_extremes(x: Any, low: Any = None, high: Any = None) -> Any:
    """Opset 12 brought integers. The upper bound wins over a lower one that is above it."""
    x = x if low is None else op.Max(x, low)
    return x if high is None else op.Min(x, high)


@pattern("Tanh")
def hyperbolic_tangent(x: Any) -> Any:
    """Beyond 20 the result is 1 in any dtype, and the two functions would overflow."""
    require_full_precision(x)
    bounded = op.Clip(x, -20, 20)
    return op.Sinh(bounded) / op.Cosh(bounded)
