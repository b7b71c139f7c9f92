"""Patterns for the operators that normalise, from means and square roots."""

from typing import Any

from dispatch.graph.values import op
from dispatch.legalising.pattern import pattern
from dispatch.legalising.patterns.vocabulary import (
    DOUBLE,
    count_of,
    rank_of,
    require_full_precision,
    reshaped,
    size_of,
)


def _stashed(x: Any, stash_type: int) -> Any:
    """Runtimes keep float64 whatever `stash_type` says, and eager does too."""
    return x if x.dtype is DOUBLE else op.Cast(x, to=stash_type)


def _axes_from(x: Any, axis: int) -> list[int]:
    if axis < 0 and x.shape is None:
        return list(range(axis, 0))
    return list(range(axis % rank_of(x), rank_of(x)))


def _moments(x: Any, axes: list[int]) -> tuple[Any, Any, Any]:
    """Return the deviations, the mean and the variance. Two passes lose no digits to the mean."""
    mean = op.ReduceMean(x, axes)
    deviations = x - mean
    return deviations, mean, op.ReduceMean(deviations * deviations, axes)


def _per_channel(vector: Any, x: Any) -> Any:
    return op.Reshape(op.CastLike(vector, x), [-1] + [1] * (rank_of(x) - 2))


@pattern("LayerNormalization")
def layer_normalisation(
    x: Any, scale: Any, bias: Any = None, *, axis: int, epsilon: float, stash_type: int
) -> Any:
    """Opset 17 brought the operator."""
    deviations, mean, variance = _moments(_stashed(x, stash_type), _axes_from(x, axis))
    spread = op.Sqrt(variance + epsilon)
    result = op.CastLike(deviations / spread, x) * scale
    statistics = (op.Cast(item, to=stash_type) for item in (mean, 1 / spread))
    return result if bias is None else result + bias, *statistics


@pattern("RMSNormalization")
def root_mean_square_normalisation(
    x: Any, scale: Any, *, axis: int, epsilon: float, stash_type: int
) -> Any:
    """Opset 23 brought the operator."""
    wide = _stashed(x, stash_type)
    spread = op.Sqrt(op.ReduceMean(wide * wide, _axes_from(x, axis)) + epsilon)
    return op.CastLike(wide / spread, scale) * scale


@pattern("GroupNormalization")
def group_normalisation(
    x: Any,
    scale: Any,
    bias: Any,
    *,
    num_groups: int,
    epsilon: float,
    stash_type: int = 1,
    written_opset: int,
) -> Any:
    """Opset 18 brought the operator, and opset 21 gave each channel its own scale."""
    if written_opset < 21:
        raise NotImplementedError("ONNX has withdrawn the form that scales each group")
    length = count_of(x, range(1, rank_of(x))) / num_groups
    groups = reshaped(_stashed(x, stash_type), size_of(x, 0), [num_groups], length)
    deviations, _, variance = _moments(groups, [2])
    result = op.CastLike(deviations / op.Sqrt(variance + epsilon), x)
    return reshaped(result, op.Shape(x)) * _per_channel(scale, x) + _per_channel(bias, x)


@pattern("InstanceNormalization")
def instance_normalisation(x: Any, scale: Any, bias: Any, *, epsilon: float) -> Any:
    """Each channel of each sample has its own moments."""
    require_full_precision(x)
    deviations, _, variance = _moments(x, _axes_from(x, 2))
    factor = _per_channel(scale, x) / op.Sqrt(variance + epsilon)
    return deviations * factor + _per_channel(bias, x)


@pattern("BatchNormalization")
def batch_normalisation(
    x: Any,
    scale: Any,
    bias: Any,
    mean: Any,
    variance: Any,
    *,
    epsilon: float,
    momentum: float,
    training_mode: int = 0,
) -> Any:
    """Opset 14 brought `training_mode`, and opset 15 statistics of another dtype."""
    require_full_precision(x)
    running = []
    if training_mode:
        _, *current = _moments(x, [0, *range(2, rank_of(x))])
        running = [
            old * momentum + op.CastLike(op.Reshape(new, [-1]), old) * (1 - momentum)
            for old, new in zip((mean, variance), current, strict=True)
        ]
        mean, variance = current
    scale, bias, mean, variance = (_per_channel(item, x) for item in (scale, bias, mean, variance))
    return (x - mean) * (scale / op.Sqrt(variance + epsilon)) + bias, *running


@pattern("LpNormalization")
def division_by_norm(x: Any, *, axis: int, p: int) -> Any:
    """Zeros have no norm, and stay zeros."""
    require_full_precision(x)
    norm = (op.ReduceL1 if p == 1 else op.ReduceL2)(x, [axis])
    return x / op.Where(op.Equal(norm, 0), 1, norm)


def _below_largest(x: Any, axis: int, written_opset: int) -> Any:
    require_full_precision(x)
    if written_opset < 13 and axis != -1:
        raise NotImplementedError("the old operator works on several axes")
    return x - op.ReduceMax(x, [axis])


@pattern("Softmax")
def softmax_by_exponentials(x: Any, *, axis: int, written_opset: int) -> Any:
    """Without the largest element no exponential overflows."""
    powers = op.Exp(_below_largest(x, axis, written_opset))
    return powers / op.ReduceSum(powers, [axis])


@pattern("LogSoftmax")
def log_softmax_by_exponentials(x: Any, *, axis: int, written_opset: int) -> Any:
    """The logarithm of a Softmax would turn small probabilities into -inf."""
    shifted = _below_largest(x, axis, written_opset)
    return shifted - op.Log(op.ReduceSum(op.Exp(shifted), [axis]))
