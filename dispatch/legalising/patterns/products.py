"""Patterns that write products of matrices with MatMul."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dispatch.graph.values import op
from dispatch.legalising.pattern import pattern
from dispatch.legalising.patterns.vocabulary import (
    count_of,
    is_float,
    length_of,
    rank_of,
    require_full_precision,
    reshaped,
    size_of,
)


@pattern("Gemm")
def scaled_product(
    left: Any, right: Any, bias: Any = None, *, alpha: float, beta: float, transA: int, transB: int
) -> Any:
    """With a `beta` of 0 the bias is not read, so a NaN in it does not spread."""
    if is_float(left):
        require_full_precision(left)
    elif alpha != int(alpha) or beta != int(beta):
        raise NotImplementedError("integers cannot be scaled by a fraction")
    left = op.Transpose(left, perm=[1, 0]) if transA else left
    product = left @ (op.Transpose(right, perm=[1, 0]) if transB else right)
    product = product if alpha == 1 else product * alpha
    if bias is None or beta == 0:
        return product
    return product + (bias if beta == 1 else bias * beta)


class _Term(NamedTuple):
    """A tensor, and a label for each axis. An ellipsis's axes are numbered from the last."""

    value: Any
    labels: list[str]

    def ordered(self, labels: Sequence[str]) -> Any:
        order = [self.labels.index(label) for label in labels]
        return self.value if order == sorted(order) else op.Transpose(self.value, perm=order)

    def sizes(self, labels: Sequence[str]) -> list[Any]:
        return [size_of(self.value, self.labels.index(label)) for label in labels]

    def count(self, labels: Sequence[str]) -> Any:
        return count_of(self.value, map(self.labels.index, labels))


@pattern("Einsum")
def einstein_sum(*operands: Any, equation: str) -> Any:
    """Opset 12 brought the operator. The operands are multiplied from left to right."""
    if is_float(operands[0]):
        require_full_precision(operands[0])
    given, arrow, wanted = equation.replace(" ", "").partition("->")
    terms = [
        _Term(operand, _labels(text, rank_of(operand) - len(text.replace("...", ""))))
        for operand, text in zip(operands, given.split(","), strict=True)
    ]
    if not arrow:
        once = (label for label in given if label.isalpha() and given.count(label) == 1)
        wanted = "..." + "".join(sorted(once))
    final = _labels(wanted, max(sum(map(str.isdigit, term.labels)) for term in terms))
    result, *others = map(_diagonals, terms)
    while others:
        other = others.pop(0)
        needed = {*final, *(label for term in others for label in term.labels)}
        left, right = _summed(result, {*needed, *other.labels}), other
        result = _product(left, _summed(right, {*needed, *left.labels}), needed)
    return _summed(result, set(final)).ordered(final)


def _labels(text: str, ellipsis_rank: int) -> list[str]:
    before, dots, after = text.partition("...")
    return [*before, *map(str, range(ellipsis_rank if dots else 0, 0, -1)), *after]


def _diagonals(term: _Term) -> _Term:
    """Take the diagonal of each two axes that have one label."""
    x, labels = term
    for first, label in enumerate(labels):
        if label in labels[first + 1 :]:
            pair = [first, labels.index(label, first + 1)]
            rest = [axis for axis in range(len(labels)) if axis not in pair]
            moved, size = op.Transpose(x, perm=rest + pair), length_of(x, first)
            flat = reshaped(moved, op.Shape(moved, end=-2), count_of(x, pair))
            diagonal = op.Gather(flat, op.Range(0, size, 1) * (size + 1), axis=len(rest))
            return _diagonals(_Term(diagonal, [*(labels[axis] for axis in rest), label]))
    return term


def _summed(term: _Term, kept: set[str]) -> _Term:
    axes = [axis for axis, label in enumerate(term.labels) if label not in kept]
    total = op.ReduceSum(term.value, axes, keepdims=0) if axes else term.value
    return _Term(total, [label for label in term.labels if label in kept])


def _product(left: _Term, right: _Term, needed: set[str]) -> _Term:
    shared = [label for label in left.labels if label in right.labels]
    batch = [label for label in shared if label in needed]
    inner = [label for label in shared if label not in needed]
    rows, columns = (
        [label for label in term.labels if label not in shared] for term in (left, right)
    )
    left, right = _broadcast(left, right, inner), _broadcast(right, left, inner)
    first, second = (
        reshaped(
            term.ordered(batch + one + other), *term.sizes(batch), *map(term.count, (one, other))
        )
        for term, one, other in ((left, rows, inner), (right, inner, columns))
    )
    product = first @ second if inner else first * second
    sizes = op.Shape(product, end=-2), *left.sizes(rows), *right.sizes(columns)
    return _Term(reshaped(product, *sizes), batch + rows + columns)


def _broadcast(term: _Term, other: _Term, labels: list[str]) -> _Term:
    """MatMul broadcasts no axis that it sums over."""
    sizes = dict(zip(term.labels, term.value.shape or (), strict=False))
    single = [label for label in labels if sizes.get(label) == 1]
    if not single:
        return term
    one = [np.ones(1, np.int64)]
    shape = [(other.sizes([label]) if label in single else one)[0] for label in term.labels]
    return _Term(op.Expand(term.value, op.Concat(*shape, axis=0)), term.labels)
