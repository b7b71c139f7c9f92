"""One well-conditioned call of each linear algebra supplement. Harder ones have their own tests."""

import torch
from torch import linalg

aten = torch.ops.aten
_GENERATOR = torch.Generator().manual_seed(0)


def _random(*shape):
    return torch.randn(shape, generator=_GENERATOR)


SQUARE = _random(2, 4, 4) + 3 * torch.eye(4).flip(0)
DEFINITE = SQUARE @ SQUARE.mT
TALL, WIDE, SIDES = _random(2, 4, 3), _random(2, 3, 5), _random(2, 4, 5)
FACTOR = linalg.cholesky(DEFINITE)
PACKED, PIVOTS = linalg.lu_factor(SQUARE)
REFLECTIONS, WEIGHTS = torch.geqrf(TALL)
# Zeros on the diagonal call for pivots of two rows.
HOLLOW = SQUARE.tril(-1) + SQUARE.tril(-1).mT
TOLERANCES = torch.tensor([0.1, 1.5])

CASES = {
    "aten::linalg_inv": [(linalg.inv, SQUARE)],
    "aten::inverse": [(torch.inverse, SQUARE.double())],
    "aten::linalg_inv_ex": [(linalg.inv_ex, SQUARE)],
    "aten::linalg_solve": [
        (linalg.solve, SQUARE, SIDES),
        (linalg.solve, SQUARE, _random(2, 4)),
        (linalg.solve, SQUARE, _random(4)),
        (linalg.solve, SQUARE[0], SIDES),
        (lambda a, b: linalg.solve(a, b, left=False), SQUARE, _random(3, 1, 5, 4)),
    ],
    "aten::linalg_solve_ex": [(linalg.solve_ex, SQUARE, SIDES)],
    "aten::_linalg_solve_ex": [(lambda a, b: aten._linalg_solve_ex(a, b)[0], SQUARE, SIDES)],
    "aten::linalg_solve_triangular": [
        (lambda a, b: linalg.solve_triangular(a, b, upper=True), DEFINITE, SIDES),
        (lambda a, b: linalg.solve_triangular(a, b.mT, upper=True, left=False), DEFINITE, SIDES),
    ],
    "aten::triangular_solve": [
        (lambda b, a: torch.triangular_solve(b, a, True, True, True), SIDES, SQUARE[0])
    ],
    "aten::cholesky_solve": [(torch.cholesky_solve, SIDES, FACTOR)],
    "aten::_cholesky_solve_helper": [
        (lambda b, a: aten._cholesky_solve_helper(b, a.mT, True), SIDES, FACTOR)
    ],
    "aten::cholesky_inverse": [(torch.cholesky_inverse, FACTOR)],
    "aten::linalg_lu_solve": [
        (linalg.lu_solve, PACKED, PIVOTS, SIDES),
        (lambda *args: linalg.lu_solve(*args, adjoint=True), PACKED[0], PIVOTS[0], SIDES),
    ],
    "aten::linalg_lu_factor_ex": [(linalg.lu_factor_ex, TALL), (linalg.lu_factor_ex, WIDE * 0)],
    "aten::linalg_lu_factor": [(linalg.lu_factor, WIDE)],
    "aten::linalg_lu": [(linalg.lu, TALL), (linalg.lu, WIDE)],
    "aten::lu_unpack": [(torch.lu_unpack, PACKED, PIVOTS)],
    "aten::linalg_cholesky_ex": [(lambda a: linalg.cholesky_ex(a, upper=True), DEFINITE)],
    "aten::linalg_cholesky": [(linalg.cholesky, DEFINITE)],
    "aten::cholesky": [(torch.cholesky, DEFINITE)],
    "aten::linalg_qr": [
        (linalg.qr, WIDE),
        (lambda a: linalg.qr(a, mode="complete"), TALL),
        (lambda a: linalg.qr(a, mode="r"), TALL),
    ],
    "aten::geqrf": [(torch.geqrf, TALL), (torch.geqrf, WIDE)],
    "aten::linalg_householder_product": [(linalg.householder_product, REFLECTIONS, WEIGHTS)],
    "aten::ormqr": [(torch.ormqr, REFLECTIONS, WEIGHTS, SIDES)],
    "aten::linalg_det": [(linalg.det, SQUARE.double()), (linalg.det, SQUARE)],
    "aten::det": [(torch.det, SQUARE.double()), (torch.det, SQUARE)],
    "aten::_linalg_det": [(lambda a: aten._linalg_det(a)[0], SQUARE.double())],
    "aten::linalg_slogdet": [(linalg.slogdet, SQUARE * 1e20)],
    "aten::_linalg_slogdet": [(lambda a: aten._linalg_slogdet(a)[:2], SQUARE)],
    "aten::logdet": [(torch.logdet, DEFINITE * 1e20)],
    # The vectors' signs are free.
    "aten::_linalg_eigh": [(lambda a: [item.abs() for item in linalg.eigh(a, "U")], SQUARE)],
    "aten::_linalg_svd": [(lambda a: [item.abs() for item in linalg.svd(a)], TALL)],
    "aten::linalg_eigvalsh": [(linalg.eigvalsh, SQUARE)],
    "aten::linalg_svdvals": [(linalg.svdvals, WIDE)],
    "aten::linalg_pinv.atol_rtol_tensor": [
        (lambda a, atol: linalg.pinv(a, atol=atol), TALL, TOLERANCES)
    ],
    "aten::linalg_pinv.atol_rtol_float": [
        (linalg.pinv, WIDE),
        (lambda a: linalg.pinv(a, atol=1e-4, rtol=1e-5), WIDE),
        (lambda a: linalg.pinv(a, hermitian=True), SQUARE),
    ],
    "aten::linalg_matrix_rank.atol_rtol_tensor": [
        (lambda a, atol: linalg.matrix_rank(a, atol=atol), TALL, TOLERANCES)
    ],
    "aten::linalg_matrix_rank.atol_rtol_float": [
        (linalg.matrix_rank, TALL @ TALL.mT),
        (lambda a: linalg.matrix_rank(a, atol=1e-2, rtol=1e-5), TALL @ TALL.mT),
    ],
    "aten::linalg_matrix_exp": [(linalg.matrix_exp, SQUARE)],
    "aten::linalg_lstsq": [
        (linalg.lstsq, TALL, SIDES),
        (lambda a, b: linalg.lstsq(a, b, driver="gelsd"), TALL, _random(2, 4)),
        (lambda a, b: linalg.lstsq(a, b, driver="gels"), TALL[:1], SIDES),
        (lambda a, b: linalg.lstsq(a, b, driver="gelss"), WIDE[:1], _random(2, 3, 2)),
    ],
    "aten::linalg_ldl_factor_ex": [(linalg.ldl_factor_ex, HOLLOW)],
    "aten::linalg_ldl_factor": [(linalg.ldl_factor, SQUARE)],
    "aten::linalg_ldl_solve": [(linalg.ldl_solve, *linalg.ldl_factor(HOLLOW), SIDES)],
}
REFUSALS = {"aten::linalg_matrix_exp": ("exponential_of_halves", torch.matrix_exp, SQUARE.half())}
