"""Supplements for the LU, Cholesky, LDL and QR factorisations. torchlib has none of them."""

from dispatch.overloads.linear_algebra import bunch_kaufman, elimination, householder, stacks
from dispatch.overloads.linear_algebra.stacks import Batch, Matrix, Pivots
from dispatch.overloads.registering import register
from dispatch.overloads.vocabulary import INT32, INT64, Value, op

_REGULAR, _DEFINITE = "a matrix with no zero pivot", "a positive definite matrix"
_PARTIAL = "where `info` is not 0, the factor is not finite from that row and column on"


def _require_pivoting(pivot: bool) -> None:
    if not pivot:
        raise NotImplementedError("LU without pivoting is unstable, and eager has none on the CPU")


@register("aten::linalg_lu_factor_ex")
def lu_factor_with_info(
    A: Matrix, pivot: bool = True, check_errors: bool = False
) -> tuple[Value, Value, Value]:
    """Pack L and U into one matrix, and count the pivots from 1, as LAPACK does."""
    _require_pivoting(pivot)
    batch = Batch(A)
    stack = batch.stack(A, fill=1)
    lower, (upper, swaps), _ = elimination.factor(stack)
    padded = stacks.sizes_of(stack)
    packed = stacks.enlarged(lower, *padded) + stacks.enlarged(upper, *padded)
    pivots = op.Cast(swaps + (stacks.indices(op.Min(*padded)) + 1), to=INT32)
    info = elimination.first_zero_pivot(upper)
    if check_errors:
        packed = stacks.stop_unless(op.Equal(info, 0), _REGULAR, packed, A)
    sizes = stacks.sizes_of(A)
    return batch.unstack(packed, *sizes), batch.unstack(pivots, op.Min(*sizes)), batch.unstack(info)


@register("aten::linalg_lu_factor")
def lu_factor(A: Matrix, pivot: bool = True) -> tuple[Value, Value]:
    """torch's decomposition checks `info` in a call that no graph keeps."""
    return lu_factor_with_info(A, pivot, check_errors=True)[:2]


@register("aten::linalg_lu")
def lu(A: Matrix, pivot: bool = True) -> tuple[Value, Value, Value]:
    """Return P, L and U apart."""
    _require_pivoting(pivot)
    batch = Batch(A)
    lower, (upper, _), order = elimination.factor(batch.stack(A, fill=1))
    return (_permutation(batch, order, A), *_triangles(batch, lower, upper, A))


@register("aten::lu_unpack")
def lu_unpack(
    LU_data: Matrix, LU_pivots: Pivots, unpack_data: bool = True, unpack_pivots: bool = True
) -> tuple[Value, Value, Value]:
    """What is not asked for is an empty tensor."""
    permutation = lower = upper = stacks.nothing(LU_data)
    if unpack_pivots:
        pivots = op.Unsqueeze(op.Cast(LU_pivots, to=INT64), [-2])
        batch = Batch(pivots)
        rows = op.Max(stacks.sizes_of(LU_data)[0], 1)
        order = elimination.order_of(op.Squeeze(batch.stack(pivots, fill=1), [1]), rows)
        permutation = _permutation(batch, order, LU_data)
    if unpack_data:
        batch = Batch(LU_data)
        stack = batch.stack(LU_data)
        steps = op.Min(*stacks.sizes_of(stack))
        below = op.Trilu(op.Slice(stack, [0], steps, [2]), -1, upper=0)
        above = op.Trilu(op.Slice(stack, [0], steps, [1]))
        lower, upper = _triangles(batch, below, above, LU_data)
    return permutation, lower, upper


def _permutation(batch: Batch, order: Value, like: Value) -> Value:
    rows, _ = stacks.sizes_of(like)
    positions = op.Unsqueeze(stacks.indices(op.Shape(order, start=1)), [1])
    is_one = op.Equal(positions, op.Unsqueeze(order, [1]))
    return batch.unstack(op.CastLike(is_one, like), rows, rows)


def _triangles(batch: Batch, lower: Value, upper: Value, like: Value) -> tuple[Value, Value]:
    rows, columns = stacks.sizes_of(like)
    steps = op.Min(rows, columns)
    lower = lower + stacks.identity(lower, *stacks.sizes_of(lower))
    return batch.unstack(lower, rows, steps), batch.unstack(upper, steps, columns)


@register("aten::linalg_cholesky_ex", note=_PARTIAL)
def cholesky_with_info(
    self: Matrix, upper: bool = False, check_errors: bool = False
) -> tuple[Value, Value]:
    """As in eager, only the triangle that the factor fills is read."""
    batch = Batch(self)
    stack = batch.stack(self, fill=1)
    factor = elimination.cholesky(stack if upper else stacks.transposed(stack))
    info = stacks.first_failure(op.Not(stacks.diagonal(factor) > 0))
    if check_errors:
        factor = stacks.stop_unless(op.Equal(info, 0), _DEFINITE, factor, self)
    factor = factor if upper else stacks.transposed(factor)
    return batch.unstack(factor, *stacks.sizes_of(self)), batch.unstack(info)


@register(["aten::linalg_cholesky", "aten::cholesky"])
def cholesky(self: Matrix, upper: bool = False) -> Value:
    """torch's decomposition checks `info` in a call that no graph keeps."""
    return cholesky_with_info(self, upper, check_errors=True)[0]


@register("aten::linalg_ldl_factor_ex")
def ldl_factor_with_info(
    self: Matrix, hermitian: bool = False, check_errors: bool = False
) -> tuple[Value, Value, Value]:
    """A real matrix is Hermitian if it is symmetric, so that flag changes nothing."""
    batch = Batch(self)
    packed, pivots = bunch_kaufman.factor(batch.stack(self, fill=1))
    info = stacks.first_failure(op.Equal(stacks.diagonal(packed), 0) & (pivots > 0))
    if check_errors:
        packed = stacks.stop_unless(op.Equal(info, 0), _REGULAR, packed, self)
    size, _ = stacks.sizes_of(self)
    pivots = batch.unstack(op.Cast(pivots, to=INT32), size)
    return batch.unstack(packed, size, size), pivots, batch.unstack(info)


@register("aten::linalg_ldl_factor")
def ldl_factor(self: Matrix, hermitian: bool = False) -> tuple[Value, Value]:
    """torch's decomposition checks `info` in a call that no graph keeps."""
    return ldl_factor_with_info(self, hermitian, check_errors=True)[:2]


@register("aten::linalg_qr")
def qr(A: Matrix, mode: str = "reduced") -> tuple[Value, Value]:
    """The signs are LAPACK's, so the factors of a matrix of full rank equal eager's."""
    batch = Batch(A)
    stack = batch.stack(A)
    reflections, upper = householder.factor(stack)
    rows, columns = stacks.sizes_of(A)
    inner = rows if mode == "complete" else op.Min(rows, columns)
    upper = batch.unstack(stacks.enlarged(upper, inner, columns), inner, columns)
    if mode == "r":
        return stacks.nothing(A), upper
    return batch.unstack(reflections.first_columns(op.Max(inner, 1)), rows, inner), upper


@register("aten::geqrf")
def packed_qr(self: Matrix) -> tuple[Value, Value]:
    """Return R above the reflections' vectors, and their weights."""
    batch = Batch(self)
    reflections, upper = householder.factor(batch.stack(self))
    sizes = stacks.sizes_of(self)
    packed = batch.unstack(householder.packed(reflections, upper), *sizes)
    return packed, batch.unstack(reflections.weights, op.Min(*sizes))


@register("aten::linalg_householder_product")
def householder_product(input: Matrix, tau: Matrix) -> Value:
    """Multiply out the first columns of Q."""
    weights = op.Unsqueeze(tau, [-2])
    batch = Batch(input, weights)
    stack = batch.stack(input)
    reflections = householder.unpacked(stack, batch.stack(weights))
    product = reflections.first_columns(stacks.sizes_of(stack)[1])
    return batch.unstack(product, *stacks.sizes_of(input))


@register("aten::ormqr")
def multiply_by_q(
    self: Matrix, input2: Matrix, input3: Matrix, left: bool = True, transpose: bool = False
) -> Value:
    """Multiply `input3` by the Q that `geqrf` packed, without forming it."""
    weights = op.Unsqueeze(input2, [-2])
    batch = Batch(self, weights, input3)
    reflections = householder.unpacked(batch.stack(self), batch.stack(weights))
    other = batch.stack(input3)
    if left:
        product = reflections.times(other, transpose)
    else:
        product = stacks.transposed(reflections.times(stacks.transposed(other), not transpose))
    return batch.unstack(product, *stacks.sizes_of(input3))
