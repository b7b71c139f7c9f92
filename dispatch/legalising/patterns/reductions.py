"""Patterns for reductions that simpler ones can express."""

from typing import Any

from dispatch.graph.typed_nodes import TypedNode
from dispatch.graph.values import op
from dispatch.legalising.pattern import pattern
from dispatch.legalising.patterns.vocabulary import (
    count_of,
    is_float,
    numbers_of,
    rank_of,
    require_full_precision,
)


@pattern("ReduceMean")
def mean_by_sum(x: Any, axes: Any = None, **attributes: Any) -> Any:
    """The mean of nothing is NaN, as it is in eager."""
    require_full_precision(x)
    chosen = numbers_of(axes)
    if not chosen and attributes.get("noop_with_empty_axes"):
        return x
    count = op.Gather(count_of(x, chosen or range(rank_of(x))), 0)
    return _total(x, axes, attributes) / op.CastLike(count, x)


def _total(x: Any, axes: Any, attributes: dict[str, Any]) -> Any:
    if "axes" in attributes:
        raise NotImplementedError("the node has the form of an older opset")
    return op.ReduceSum(x, axes, **attributes)


@pattern("ReduceL1")
def sum_of_magnitudes(x: Any, axes: Any = None, **attributes: Any) -> Any:
    """The operator is defined as this sum."""
    return _total(op.Abs(x), axes, attributes)


@pattern(["ReduceSumSquare", "ReduceL2"])
def sum_of_squares(x: Any, axes: Any = None, *, node: TypedNode, **attributes: Any) -> Any:
    """A square soon overflows a half float."""
    if is_float(x) or node.op_type == "ReduceL2":
        require_full_precision(x)
    total = _total(x * x, axes, attributes)
    return op.Sqrt(total) if node.op_type == "ReduceL2" else total


@pattern("ReduceLogSum")
def logarithm_of_sum(x: Any, axes: Any = None, **attributes: Any) -> Any:
    """The operator is defined as this logarithm."""
    require_full_precision(x)
    return op.Log(_total(x, axes, attributes))


@pattern("ReduceLogSumExp")
def logarithm_of_summed_exponentials(x: Any, axes: Any = None, *, keepdims: int) -> Any:
    """Without the largest element no exponential overflows. An infinite one would leave NaN."""
    require_full_precision(x)
    largest = op.ReduceMax(x, axes)
    shift = op.Where(op.IsInf(largest), 0, largest)
    result = op.Log(op.ReduceSum(op.Exp(x - shift), axes)) + shift
    return result if keepdims else op.ReduceSum(result, axes, keepdims=0)


def _reversed_order(x: Any) -> Any:
    """Turn the order of numbers round. -x would overflow for the least integer."""
    return -x if is_float(x) else -1 - x


@pattern(["ReduceMin", "ReduceMax"])
def mirrored_extreme(x: Any, axes: Any = None, *, keepdims: int, node: TypedNode) -> Any:
    """Each is the other of the mirrored numbers."""
    other = op.ReduceMax if node.op_type == "ReduceMin" else op.ReduceMin
    return _reversed_order(other(_reversed_order(x), axes, keepdims=keepdims))


@pattern(["ArgMin", "ArgMax"])
def mirrored_index(x: Any, *, node: TypedNode, **attributes: Any) -> Any:
    """Each is the other of the mirrored numbers."""
    return (op.ArgMax if node.op_type == "ArgMin" else op.ArgMin)(_reversed_order(x), **attributes)


@pattern(["GlobalAveragePool", "GlobalMaxPool"])
def global_pooling_by_reduction(x: Any, *, node: TypedNode) -> Any:
    """The window is all of the spatial axes."""
    reduce = op.ReduceMax if node.op_type == "GlobalMaxPool" else op.ReduceMean
    return reduce(x, list(range(2, rank_of(x))))
