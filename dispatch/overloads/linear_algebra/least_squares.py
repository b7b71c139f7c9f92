"""Supplements that drop the small singular values: rank, pseudoinverse and least squares."""

import contextlib
from typing import Any

import torch

from dispatch.overloads.linear_algebra import jacobi, stacks
from dispatch.overloads.linear_algebra.spectra import NOT_FINITE
from dispatch.overloads.linear_algebra.stacks import Batch, Matrix
from dispatch.overloads.linear_algebra.systems import is_vector
from dispatch.overloads.registering import register
from dispatch.overloads.types import Real
from dispatch.overloads.vocabulary import Tensor, Value, op

_NO_RANK = "a matrix that is not finite has rank 0, where eager may raise an error"
_DEFICIENT = (
    f"{NOT_FINITE}; the rank is read from singular values with every driver, and where it is not "
    "full, the residuals are NaN instead of empty"
)


def _is_significant(matrices: Value, values: Value, atol: Any, rtol: Any) -> Value:
    """Say which of a stack's values count, by PyTorch's rule. A tolerance may be None."""
    absolute = op.CastLike(0.0 if atol is None else atol, values)
    if rtol is None:
        longer = op.CastLike(op.Squeeze(op.Max(*stacks.sizes_of(matrices))), values)
        rtol = op.Where(absolute > 0, 0, longer * float(stacks.precision_of(values).eps))
    magnitudes = op.Abs(values)
    relative = op.Unsqueeze(op.CastLike(rtol, values), [-1]) * op.ReduceMax(magnitudes, [1])
    return magnitudes > op.Max(op.Unsqueeze(absolute, [-1]), relative)


def _divided(vectors: Value, values: Value, is_significant: Value) -> Value:
    """Divide each column by its value, or make it 0 if that does not count. NaN stays."""
    return vectors / op.Unsqueeze(op.Where(is_significant, values, float("inf")), [1])


def _as_tensors(like: Value, *numbers: float | None) -> list[Value]:
    return [None if number is None else op.CastLike(number, like) for number in numbers]


@register("aten::linalg_pinv.atol_rtol_tensor", note=NOT_FINITE)
def pseudoinverse(
    self: Matrix, atol: Real = None, rtol: Real = None, hermitian: bool = False
) -> Value:
    """Invert the singular values that count."""
    batch = Batch(self)
    rows, columns = stacks.sizes_of(self)
    if hermitian:
        values, left = jacobi.eigen(batch.stack(self), with_vectors=True)
        right = stacks.transposed(left)
    else:
        left, values, right = jacobi.singular(batch.stack(self), with_vectors=True)
    atol, rtol = (None if item is None else batch.spread(item) for item in (atol, rtol))
    left = _divided(left, values, _is_significant(self, values, atol, rtol))
    return batch.unstack(stacks.transposed(left @ right), columns, rows)


@register("aten::linalg_pinv.atol_rtol_float", note=NOT_FINITE)
def pseudoinverse_with_numbers(
    self: Matrix, atol: float | None = None, rtol: float | None = None, hermitian: bool = False
) -> Value:
    """torch's decomposition goes through float64 tensors, which not every target has."""
    absolute, relative = _as_tensors(self, atol, rtol)
    return pseudoinverse(self, absolute, relative, hermitian)


@register("aten::linalg_matrix_rank.atol_rtol_tensor", note=_NO_RANK)
def rank(input: Matrix, atol: Real = None, rtol: Real = None, hermitian: bool = False) -> Value:
    """torch's decomposition fixes the default tolerance at the example's size."""
    batch = Batch(input)
    stack = batch.stack(input)
    if hermitian:
        values, _ = jacobi.eigen(stack, with_vectors=False)
    else:
        _, values, _ = jacobi.singular(stack, with_vectors=False)
    atol, rtol = (None if item is None else batch.spread(item) for item in (atol, rtol))
    return batch.unstack(stacks.count_of(_is_significant(input, values, atol, rtol)))


@register("aten::linalg_matrix_rank.atol_rtol_float", note=_NO_RANK)
def rank_with_numbers(
    self: Matrix, atol: float | None = None, rtol: float | None = None, hermitian: bool = False
) -> Value:
    """torch's decomposition fixes the default tolerance at the example's size."""
    absolute, relative = _as_tensors(self, atol, rtol)
    return rank(self, absolute, relative, hermitian)


@register("aten::linalg_lstsq", note=_DEFICIENT)
def least_squares(
    self: Matrix, b: Matrix, rcond: float | None = None, driver: str | None = None
) -> tuple[Value, Value, Value, Value]:
    """Return the shortest best solution. What the driver leaves empty is dropped afterwards."""
    has_vectors = is_vector(self, b)
    sides = op.Unsqueeze(b, [-1]) if has_vectors else b
    batch = Batch(self, sides)
    stack, wanted = batch.stack(self), batch.stack(sides)
    left, values, right = jacobi.singular(stack, with_vectors=True)
    assumes_full_rank = (driver or "").lower() == "gels"
    if assumes_full_rank:
        rcond = 0.0
    elif rcond is not None and rcond < 0:
        rcond = float(stacks.precision_of(self).eps) / 2  # LAPACK's "machine precision"
    counts = _is_significant(self, values, None, rcond)
    coordinates = _divided(stacks.transposed(wanted) @ left, values, counts)
    solution = stacks.transposed(coordinates @ right)

    rows, columns = stacks.sizes_of(self)
    size, (_, width) = op.Min(rows, columns), stacks.sizes_of(sides)
    found = stacks.count_of(counts)
    is_full = op.Equal(found, size)
    error = stack @ solution - wanted
    residuals = stacks.nan_unless(is_full, op.ReduceSum(error * error, [1], keepdims=0), rank=2)
    if assumes_full_rank:
        solution = stacks.nan_unless(is_full, solution)
    solution = batch.unstack(solution, columns, width)
    return (
        op.Squeeze(solution, [-1]) if has_vectors else solution,
        batch.unstack(residuals, width),
        batch.unstack(found),
        batch.unstack(values, size),
    )


def _least_squares_shapes(
    self: Tensor, b: Tensor, rcond: float | None = None, *, driver: str | None = None
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Give eager's shapes for matrices of full rank."""
    driver = (driver or ("gelsy" if self.device.type == "cpu" else "gels")).lower()
    if driver not in ("gels", "gelsy", "gelsd", "gelss"):
        raise ValueError(f"torch.linalg.lstsq has no driver {driver!r}")
    has_vectors = b.ndim == 1 or (b.ndim == self.ndim - 1 and b.shape == self.shape[:-1])
    sides = b.unsqueeze(-1) if has_vectors else b
    rows, columns = self.shape[-2:]
    torch._check(rows == sides.shape[-2], lambda: "lstsq needs as many rows in `b` as in `input`")
    batch = torch.broadcast_shapes(self.shape[:-2], sides.shape[:-2])
    width, has_values = sides.shape[-1], driver in ("gelsd", "gelss")
    # The solution's columns are contiguous, which decides whether a later `view` is legal.
    solution = self.new_empty((*batch, width, columns)).mT
    return (
        solution.squeeze(-1) if has_vectors else solution,
        self.new_empty((*batch, width) if driver != "gelsy" and rows > columns else (0,)),
        self.new_empty(batch if driver != "gels" else (0,), dtype=torch.int64),
        self.new_empty((*batch, torch.sym_min(rows, columns)) if has_values else (0,)),
    )


# torch.export cannot capture lstsq, because the residuals' shape depends on the rank. torch
# refuses this registration if it has shapes of its own by now, and then those serve.
with contextlib.suppress(RuntimeError):
    torch.library.register_fake("aten::linalg_lstsq", _least_squares_shapes)
