"""Supplements for symmetric eigenvalues and singular values. torchlib has none of them."""

from dispatch.overloads.linear_algebra import jacobi, stacks
from dispatch.overloads.linear_algebra.stacks import Batch, Matrix
from dispatch.overloads.registering import register
from dispatch.overloads.vocabulary import Value, op

NOT_FINITE = "a matrix that is not finite gives NaN, where eager may raise an error"
_VECTORS = (
    f"{NOT_FINITE}; vectors may differ from eager's in sign, and where values repeat, in their "
    "basis"
)


@register("aten::_linalg_eigh", note=_VECTORS)
def symmetric_eigen(A: Matrix, UPLO: str = "L", compute_v: bool = True) -> tuple[Value, Value]:
    """As in eager, only one triangle is read."""
    batch = Batch(A)
    stack = batch.stack(A)
    size, _ = stacks.sizes_of(A)
    lower = stack if UPLO.upper() == "L" else stacks.transposed(stack)
    values, vectors = jacobi.eigen(lower, with_vectors=compute_v)
    vectors = batch.unstack(vectors, size, size) if compute_v else stacks.nothing(A)
    return batch.unstack(values, size), vectors


@register("aten::linalg_eigvalsh", note=NOT_FINITE)
def symmetric_eigenvalues(self: Matrix, UPLO: str = "L") -> Value:
    """torch's decomposition computes the vectors too, if a gradient might be wanted."""
    return symmetric_eigen(self, UPLO, compute_v=False)[0]


@register("aten::_linalg_svd", note=_VECTORS)
def svd(
    A: Matrix, full_matrices: bool = False, compute_uv: bool = True, driver: str | None = None
) -> tuple[Value, Value, Value]:
    """`driver` only picks among CUDA's algorithms."""
    batch = Batch(A)
    rows, columns = stacks.sizes_of(A)
    size = op.Min(rows, columns)
    left, values, right = jacobi.singular(batch.stack(A), compute_uv, full_matrices)
    if not compute_uv:
        return stacks.nothing(A), batch.unstack(values, size), stacks.nothing(A)
    return (
        batch.unstack(left, rows, rows if full_matrices else size),
        batch.unstack(values, size),
        batch.unstack(right, columns if full_matrices else size, columns),
    )


@register("aten::linalg_svdvals", note=NOT_FINITE)
def singular_values(A: Matrix, driver: str | None = None) -> Value:
    """torch's decomposition computes the vectors too, if a gradient might be wanted."""
    return svd(A, compute_uv=False)[1]
