"""Supplements for determinants. ONNX's Det overflows, and runtimes seldom have it in float64."""

import math

import torch

from dispatch.overloads.linear_algebra import elimination, stacks
from dispatch.overloads.linear_algebra.factors import lu_factor_with_info
from dispatch.overloads.linear_algebra.stacks import Batch, Matrix
from dispatch.overloads.registering import register
from dispatch.overloads.vocabulary import Value, op

_DETERMINANT = ["aten::linalg_det", "aten::det"]


def _signed_pivots(batch: Batch, matrices: Value) -> Value:
    """Return the numbers whose product is the determinant: each swap of rows negates one."""
    upper, swaps = elimination.echelon(batch.stack(matrices, fill=1))
    return stacks.diagonal(upper) * (1 - 2 * op.CastLike(swaps > 0, matrices))


@register(_DETERMINANT)
def determinant(A: Matrix) -> Value:
    """Multiply the pivots, as eager does."""
    batch = Batch(A)
    return batch.unstack(op.ReduceProd(_signed_pivots(batch, A), [1], keepdims=0))


@register(_DETERMINANT, dtypes=[torch.float32])
def determinant_by_node(A: Matrix) -> Value:
    """One node is quicker than a loop, where the target has it."""
    batch = Batch(A)
    return batch.unstack(op.Det(batch.stack(A, fill=1)))


@register("aten::_linalg_det")
def determinant_with_factors(A: Matrix) -> tuple[Value, ...]:
    """The factors come from a loop of their own, which goes if nothing reads them."""
    return determinant(A), *lu_factor_with_info(A)[:2]


@register("aten::linalg_slogdet")
def sign_and_logarithm(A: Matrix) -> tuple[Value, Value]:
    """Add the pivots' logarithms, which holds where the determinant overflows."""
    batch = Batch(A)
    pivots = _signed_pivots(batch, A)
    signs = op.CastLike(pivots > 0, A) - op.CastLike(pivots < 0, A)
    logarithm = op.ReduceSum(op.Log(op.Abs(pivots)), [1], keepdims=0)
    return batch.unstack(op.ReduceProd(signs, [1], keepdims=0)), batch.unstack(logarithm)


@register("aten::_linalg_slogdet")
def sign_and_logarithm_with_factors(A: Matrix) -> tuple[Value, ...]:
    """The factors come from a loop of their own, which goes if nothing reads them."""
    return *sign_and_logarithm(A), *lu_factor_with_info(A)[:2]


@register("aten::logdet")
def logarithm(self: Matrix) -> Value:
    """torchlib takes the logarithm of a determinant that may have overflowed."""
    sign, magnitude = sign_and_logarithm(self)
    return op.Where(sign < 0, math.nan, magnitude)
