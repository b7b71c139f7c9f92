"""Patterns for the two losses that opset 12 brought."""

from typing import Any

from dispatch.graph.typed_nodes import TypedNode
from dispatch.graph.values import op
from dispatch.legalising.pattern import pattern
from dispatch.legalising.patterns.vocabulary import require_full_precision


@pattern("NegativeLogLikelihoodLoss")
def negative_log_likelihood(
    x: Any, target: Any, weight: Any = None, *, reduction: str, ignore_index: int | None = None
) -> Any:
    """An ignored target adds nothing, even where the class that stands in for it holds NaN."""
    require_full_precision(x)
    if ignore_index is None:
        is_ignored = op.Expand(False, op.Shape(target))
    else:
        is_ignored = op.Equal(target, ignore_index)
    target = op.Where(is_ignored, 0, target)
    losses = -op.Squeeze(op.GatherElements(x, op.Unsqueeze(target, [1]), axis=1), [1])
    weights = op.CastLike(1, x) if weight is None else op.Gather(weight, target)
    losses = op.Where(is_ignored, 0, losses * weights)
    if reduction == "none":
        return losses
    total = op.ReduceSum(losses, keepdims=0)
    if reduction == "sum":
        return total
    return total / op.ReduceSum(op.Where(is_ignored, 0, weights), keepdims=0)


@pattern("SoftmaxCrossEntropyLoss")
def cross_entropy(scores: Any, *others: Any, node: TypedNode, **attributes: Any) -> Any:
    """The operator is defined as these two."""
    require_full_precision(scores)
    logarithms = op.LogSoftmax(scores, axis=1)
    loss = op.NegativeLogLikelihoodLoss(logarithms, *others, **attributes)
    return [loss, logarithms][: len(node.outputs)]
