"""Matrix products and their sums."""

import string
from collections.abc import Sequence
from typing import Any

import torch

from dispatch import dtypes
from dispatch.matching.overload import Decomposition
from dispatch.overloads.branching import provided_that
from dispatch.overloads.registering import register
from dispatch.overloads.types import Number, NumberTensor, RealTensor
from dispatch.overloads.vocabulary import Tensor, Value, by_torch, is_static, op

# Each batch takes a few nodes of its own.
_MOST_BATCHES = 32


@register(
    ["aten::baddbmm", "aten::addmm", "aten::addmv", "aten::addr"], when=lambda beta: beta == 0
)
@Decomposition
def without_addend(self: RealTensor, *args: Any, aten_operator: Any, **kwargs: Any) -> Any:
    """With beta=0 eager ignores the addend even where it is NaN. torchlib multiplies it by 0."""
    return by_torch(aten_operator, self, *args, **kwargs)


def _broadcasts_to_dynamic_product(self: Tensor, mat: Tensor, beta: float) -> bool:
    return beta != 0 and is_static(*self.shape) and self.numel() == 1 and not is_static(*mat.shape)


@register("aten::addmv", when=_broadcasts_to_dynamic_product)
def addmv(self: Number, mat: Number, vec: Number, *, beta: float, alpha: float) -> Value:
    """With an empty matrix, eager does not broadcast the addend."""
    self = provided_that(op.Size(mat) > 0, "a matrix with elements for addmv", self)
    return self * beta + (mat @ vec) * alpha


@register("aten::addbmm", when=lambda beta: beta == 0)
@Decomposition
def addbmm(
    self: NumberTensor, batch1: NumberTensor, batch2: NumberTensor, *, beta: float, alpha: float
) -> Tensor:
    """With beta=0 eager ignores the addend even where it is NaN. torchlib multiplies it by 0."""
    return (torch.bmm(batch1, batch2).sum(0) * alpha).to(self.dtype)


def _has_few_batches(batch1: Tensor) -> bool:
    return is_static(batch1.shape[0]) and 1 < batch1.shape[0] <= _MOST_BATCHES


@register("aten::addbmm", dtypes=dtypes.HALVES, when=_has_few_batches)
@Decomposition
def addbmm_of_halves(
    self: NumberTensor, batch1: NumberTensor, batch2: NumberTensor, *, beta: float, alpha: float
) -> Tensor:
    """Eager rounds the sum to the half float after each batch, which shows where terms cancel."""
    products = torch.bmm(batch1.float(), batch2.float()) * alpha
    total = (products[0] + self.float() * beta if beta else products[0]).to(self.dtype)
    for product in products[1:]:
        total = (total.float() + product).to(self.dtype)
    return total


def _labels(term: str, hidden: int) -> list[Any]:
    """Return a term's labels. Those behind an ellipsis are numbers, counted from its end."""
    before, ellipsis, after = term.partition("...")
    return [*before, *range(-hidden if ellipsis else 0, 0), *after]


def _spelled_out(equation: str, shapes: Sequence[Any]) -> str:
    """Rewrite an equation with a result, and with no ellipsis and no broadcasting."""
    given, arrow, wanted = equation.replace(" ", "").partition("->")
    terms = [
        _labels(term, len(shape) - len(term.replace("...", "")))
        for term, shape in zip(given.split(","), shapes, strict=True)
    ]
    if not arrow:
        wanted = "..." + "".join(sorted(x for x in given if x.isalpha() and given.count(x) == 1))
    labels = [label for term in terms for label in term]
    result = _labels(wanted, -min([0, *(label for label in labels if isinstance(label, int))]))
    axes = [list(zip(term, shape, strict=True)) for term, shape in zip(terms, shapes, strict=True)]
    long = {label for term in axes for label, size in term if size != 1}
    # An axis of size 1 that meets a longer one gets a label of its own, and is summed away.
    terms = [
        [(label, place) if size == 1 and label in long else label for label, size in term]
        for place, term in enumerate(axes)
    ]
    distinct = dict.fromkeys(label for term in terms for label in term)
    if len(distinct) > len(string.ascii_letters):
        raise NotImplementedError("it needs more labels than there are letters")
    letters = dict(zip(distinct, string.ascii_letters, strict=False))
    *operands, output = ("".join(letters[label] for label in term) for term in [*terms, result])
    return f"{','.join(operands)}->{output}"


@register("aten::einsum")
def einsum(equation: str, tensors: Sequence[Number], *, path: Any = None) -> Value:
    """Einsum cannot sum over an ellipsis, nor broadcast a label or ellipses of unequal ranks."""
    given, _, wanted = _spelled_out(equation, [item.shape for item in tensors]).partition("->")
    operands, terms = [], []
    for x, term in zip(tensors, given.split(","), strict=True):
        # A label that occurs once is a plain sum, which a target knows how to keep accurate.
        alone = [axis for axis, label in enumerate(term) if (given + wanted).count(label) == 1]
        operands.append(op.ReduceSum(x, alone, keepdims=0) if alone else x)
        terms.append("".join(label for axis, label in enumerate(term) if axis not in alone))
    if terms == [wanted]:
        return operands[0]
    return op.Einsum(*operands, equation=f"{','.join(terms)}->{wanted}")
