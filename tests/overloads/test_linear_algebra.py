"""One model of each operator, with every size dynamic, meets hard matrices of many sizes."""

import functools
import itertools

import pytest
import torch
from torch import linalg

import dispatch
from conformance import factorisations
from conformance.factorisations import distance
from tests import comparison
from tests.helpers import export_right, load

each_dtype = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
SQUARES = [(3, 1, 1), (4, 2, 2), (3, 5, 5), (1, 24, 24), (0, 3, 3), (2, 0, 0)]
SHAPES = [*SQUARES, (2, 9, 4), (2, 4, 9), (2, 1, 3), (2, 3, 1), (2, 3, 0), (2, 0, 3)]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@functools.cache
def exported(function, dtype, *shapes):
    """Export with every size dynamic, and return a function that runs the model."""
    args = tuple(torch.randn(shape, dtype=dtype) for shape in shapes)
    sizes = tuple(dict.fromkeys(range(len(shape)), torch.export.Dim.DYNAMIC) for shape in shapes)
    model = lambda *args: function(*args)  # noqa: E731
    # The random example need not be positive definite, and then nothing can verify it.
    return load(dispatch.export(model, args, dynamic_shapes=(sizes,), verify=False))


def with_spectrum(shape, values):
    *batch, rows, columns = shape
    left, right = (
        linalg.qr(torch.randn(*batch, size, len(values), dtype=torch.float64)).Q
        for size in (rows, columns)
    )
    return (left * values) @ right.mT


def regular(shape, dtype):
    """Yield matrices of full rank: plain, ill-conditioned, badly scaled, and in need of pivots."""
    limits, (*_, rows, columns) = torch.finfo(dtype), shape
    plain = torch.randn(shape, dtype=dtype)
    graded = (100 * limits.eps) ** torch.linspace(0, 1, min(rows, columns), dtype=torch.float64)
    yield plain
    yield with_spectrum(shape, graded).to(dtype)
    yield with_spectrum(shape, torch.ones_like(graded)).to(dtype)
    yield plain * limits.max**0.7
    yield plain * limits.tiny**0.7
    yield plain * torch.logspace(-6, 6, columns, dtype=dtype)
    yield plain * torch.logspace(-6, 6, rows, dtype=dtype)[:, None]
    yield torch.eye(rows, columns, dtype=dtype).flip(0).expand(shape).contiguous()


def deficient(shape, dtype):
    *batch, rows, columns = shape
    yield torch.zeros(shape, dtype=dtype)
    yield torch.ones(shape, dtype=dtype)
    yield torch.randn(shape, dtype=dtype) * (torch.arange(columns) % 2)
    left, right = (torch.randint(-3, 4, (*batch, size, 2)).to(dtype) for size in (rows, columns))
    yield left @ right.mT


def matrices(shapes, dtype, kinds=(regular, deficient)):
    for shape, kind in itertools.product(shapes, kinds):
        for number, matrix in enumerate(kind(shape, dtype)):
            yield f"{kind.__name__} {number} {shape}", matrix


def assert_within_ten_times(error_of, ours, eager, label):
    assert ours.shape == eager.shape, label
    errors = ({"the result": error_of(item.double())} for item in (ours, eager))
    assert factorisations.excess(*errors, eager.dtype) is None, label


def backward_error(matrix, sides):
    """Return the function that gives a solution's residual, relative to the terms in it."""
    matrix, sides = matrix.double(), sides.double()

    def error_of(solution):
        terms = matrix.abs() @ solution.abs()
        return distance(matrix @ solution - sides + terms, terms)

    return error_of


def assert_equals_eager(run, function, *args, label=""):
    assert comparison.difference(run(*args), comparison.flatten(function(*args))) is None, label


@pytest.mark.slow
@each_dtype
@pytest.mark.parametrize(
    ("name", "function", "shapes"),
    [
        ("linalg.svd", linalg.svd, SHAPES),
        ("linalg.svd", functools.partial(linalg.svd, full_matrices=False), SHAPES),
        ("linalg.qr", linalg.qr, SHAPES),
        ("linalg.qr", functools.partial(linalg.qr, mode="complete"), SHAPES),
        ("linalg.lu", linalg.lu, SHAPES),
        ("linalg.eigh", linalg.eigh, SQUARES),
    ],
    ids=["svd", "reduced svd", "qr", "complete qr", "lu", "eigh"],
)
def test_a_factorisation_keeps_its_invariants(name, function, shapes, dtype):
    run = exported(function, dtype, (2, 4, 4) if shapes is SQUARES else (2, 4, 3))
    for label, matrix in matrices(shapes, dtype):
        found = factorisations.difference(name, [matrix], {}, run(matrix), function(matrix))
        assert found is None, label


@each_dtype
def test_repeated_and_opposite_eigenvalues_have_orthogonal_vectors(dtype):
    run = exported(linalg.eigh, dtype, (2, 4, 4))
    basis = linalg.qr(torch.randn(4, 30, 30, dtype=dtype)).Q
    for values in ([1.0], [1.0, -1.0], [0.0, 2.0, 2.00001]):
        matrix = (basis * torch.tensor(values).repeat(30 // len(values))) @ basis.mT
        results = run(matrix), linalg.eigh(matrix)
        assert factorisations.difference("linalg.eigh", [matrix], {}, *results) is None


@pytest.mark.parametrize("name", ["linalg.svd", "linalg.eigh", "linalg.qr", "linalg.lu"])
def test_the_judge_notices_a_small_fault_in_any_result(name):
    matrix = torch.randn(2, 4, 4)
    right = list(getattr(linalg, name.removeprefix("linalg."))(matrix))
    assert factorisations.difference(name, [matrix], {}, right, right) is None
    for position, spoil in itertools.product(
        range(len(right)), [lambda x: x * 1.0001, lambda x: x.flip(-1), lambda x: x * torch.nan]
    ):
        wrong = [spoil(item) if index == position else item for index, item in enumerate(right)]
        assert factorisations.difference(name, [matrix], {}, wrong, right)


@each_dtype
def test_solutions_and_inverses_have_small_residuals(dtype):
    solve = exported(linalg.solve, dtype, (2, 4, 4), (2, 4, 3))
    invert = exported(linalg.inv, dtype, (2, 4, 4))
    for label, matrix in matrices(SQUARES, dtype, [regular]):
        sides = torch.randn(*matrix.shape[:-1], 2, dtype=dtype)
        error = backward_error(matrix, sides)
        assert_within_ten_times(error, *solve(matrix, sides), linalg.solve(matrix, sides), label)
        error = backward_error(matrix, torch.eye(matrix.shape[-1]))
        assert_within_ten_times(error, *invert(matrix), linalg.inv(matrix), label)


@each_dtype
def test_many_small_systems_have_small_residuals_and_eagers_info(dtype):
    args = torch.randn(2, 5, 5, dtype=dtype), torch.randn(2, 5, 3, dtype=dtype)
    sizes = ({0: "batch"}, {0: "batch"})

    def both(matrix, sides):
        return linalg.solve_ex(matrix, sides).result, linalg.inv_ex(matrix).info

    run = load(dispatch.export(both, args, dynamic_shapes=sizes, target="onnxruntime"))
    for label, matrix in matrices([(40, 5, 5), (1, 5, 5), (0, 5, 5)], dtype, [regular]):
        sides = torch.randn(*matrix.shape[:-1], 3, dtype=dtype)
        (ours, _), eager = run(matrix, sides), linalg.solve(matrix, sides)
        assert_within_ten_times(backward_error(matrix, sides), ours, eager, label)
    args[0][1, :, 2] = 0
    solution, info = run(*args)
    assert (
        info.tolist() == [0, 3]
        and solution[0].isfinite().all()
        and not solution[1].isfinite().all()
    )


@each_dtype
def test_cholesky_reconstructs_and_reads_one_triangle(dtype):
    run = exported(linalg.cholesky, dtype, (2, 4, 4))
    for label, root in matrices(SQUARES, dtype, [regular]):
        left, values, _ = linalg.svd(root.double())
        values = values + 100 * torch.finfo(dtype).eps * values[..., :1]
        matrix = (left * values[..., None, :]) @ left.mT
        given = matrix.to(dtype) + torch.full_like(root, torch.nan).triu(1)
        error = lambda factor, matrix=matrix: distance(factor @ factor.mT, matrix)  # noqa: E731
        assert_within_ten_times(error, *run(given), linalg.cholesky(given), label)


def through_lu(matrix, sides):
    return linalg.lu_solve(*linalg.lu_factor(matrix), sides)


def through_ldl(matrix, sides):
    return linalg.ldl_solve(*linalg.ldl_factor(matrix), sides)


@pytest.mark.parametrize("function", [through_lu, through_ldl])
def test_packed_factors_solve_indefinite_systems(function):
    run = exported(function, torch.float64, (2, 4, 4), (2, 4, 3))
    for label, matrix in matrices(SQUARES, torch.float64, [regular]):
        matrix = matrix + matrix.mT
        sides = torch.randn(*matrix.shape[:-1], 2, dtype=torch.float64)
        error = backward_error(matrix, sides)
        assert_within_ten_times(error, *run(matrix, sides), function(matrix, sides), label)


@pytest.mark.parametrize(
    "function", [linalg.lu_factor_ex, linalg.ldl_factor_ex, torch.geqrf, linalg.slogdet, linalg.det]
)
def test_packed_results_pivots_and_info_equal_eagers(function):
    run = exported(function, torch.float64, (2, 4, 4))
    for shape in SQUARES:
        plain = torch.randn(shape, dtype=torch.float64)
        gaps = torch.arange(shape[-1]) % 3 != 1
        for matrix in (plain, plain * 0, plain * gaps * gaps[:, None]):
            assert_equals_eager(run, function, matrix + 0, label=shape)


@each_dtype
def test_a_logarithm_of_a_determinant_holds_beyond_the_dtypes_range(dtype):
    run = exported(linalg.slogdet, dtype, (2, 4, 4))
    for scale in (torch.finfo(dtype).max ** 0.5, torch.finfo(dtype).tiny ** 0.5):
        assert_equals_eager(run, linalg.slogdet, torch.randn(3, 9, 9, dtype=dtype) * scale)


def rank_inverse_and_solution(matrix, sides):
    solution = linalg.lstsq(matrix, sides, driver="gelsy")
    return linalg.matrix_rank(matrix), linalg.pinv(matrix), solution.solution


@each_dtype
def test_deficient_matrices_have_eagers_rank_and_the_shortest_solution(dtype):
    run = exported(rank_inverse_and_solution, dtype, (2, 4, 3), (2, 4, 5))
    for label, matrix in matrices(SHAPES, dtype, [deficient]):
        sides = torch.randn(*matrix.shape[:-1], 2, dtype=dtype)
        inverse = linalg.pinv(matrix.double(), rtol=1e-6).to(dtype)
        expected = [linalg.matrix_rank(matrix.double(), rtol=1e-6), inverse, inverse @ sides]
        assert comparison.difference(run(matrix, sides), expected) is None, label


@each_dtype
def test_the_exponential_scales_each_matrix_by_itself(dtype):
    run = exported(linalg.matrix_exp, dtype, (2, 4, 4))
    scales = torch.tensor([0, 1e-8, 0.3, 1, 4], dtype=dtype)[:, None, None]
    for size in (0, 1, 2, 7):
        plain = torch.randn(5, size, size, dtype=dtype)
        for matrix in (plain * scales, (plain - plain.mT) * scales * 10):
            error = distance(*run(matrix), linalg.matrix_exp(matrix.double()))
            assert (error < 200 * torch.finfo(dtype).eps).all()


@pytest.mark.parametrize(
    ("function", "spoilt"),
    [
        (linalg.inv, [[1.0, 2], [2, 4]]),
        (linalg.cholesky, [[1.0, 2], [2, 1]]),
        (linalg.cholesky, [[1.0, 1], [1, 1]]),
        (lambda x: linalg.solve(x, x), [[1.0, 2], [2, 4]]),
    ],
)
def test_where_eager_raises_the_run_stops(function, spoilt):
    batch = torch.stack([torch.eye(2), torch.tensor(spoilt)])
    with pytest.raises(linalg.LinAlgError):
        function(batch)
    run = exported(function, torch.float32, (2, 4, 4))
    assert run(batch[:0])[0].shape == (0, 2, 2)
    with pytest.raises(Exception, match=r"requires a (matrix|positive)"):
        run(batch)


def test_a_trial_on_which_eager_raises_refuses_nothing():
    export_right(lambda x: linalg.cholesky(x), torch.eye(3) + 0.9, verify=True)


def test_only_the_matrix_that_is_not_finite_gives_nan():
    batch = torch.stack([torch.eye(2), torch.tensor([[1.0, 0], [torch.nan, 1]])])
    for result in exported(linalg.svd, torch.float32, (2, 4, 4))(batch):
        assert result[0].isfinite().all() and result[1].isnan().all()


def infos(matrix):
    calls = linalg.inv_ex(matrix), linalg.solve_ex(matrix, matrix), linalg.cholesky_ex(matrix)
    return [call.info for call in calls]


def test_info_names_the_first_step_that_fails():
    diagonals = torch.tensor([[1.0, 2, 3], [0, 2, 0], [1, -2, 0], [1, 0, 3]])
    assert_equals_eager(exported(infos, torch.float32, (2, 4, 4)), infos, diagonals.diag_embed())


@pytest.mark.parametrize(
    "function",
    [
        lambda a: linalg.matrix_power(a, -3),
        lambda a: linalg.matrix_power(a, 0),
        lambda a: linalg.matrix_norm(a, "nuc"),
        lambda a: linalg.matrix_norm(a, -2),
        lambda a: linalg.norm(a, torch.inf, (2, 0), keepdim=True),
        linalg.cond,
        lambda a: linalg.cond(a, 1),
        lambda a: linalg.cond(a * 0, "fro"),
        torch.pinverse,
        lambda a: linalg.matrix_rank(a, 0.5),
    ],
)
def test_what_is_built_on_factorisations_keeps_sizes_dynamic(function):
    run = exported(function, torch.float64, (2, 4, 4))
    assert_equals_eager(run, function, torch.randn(3, 6, 6, dtype=torch.float64))


def test_a_norm_fixes_no_size_that_is_left_to_torch():
    sizes = (dict.fromkeys(range(3), torch.export.Dim.AUTO),)
    norm = functools.partial(linalg.matrix_norm, ord=1)
    run = load(dispatch.export(lambda a: norm(a), torch.randn(2, 4, 3), dynamic_shapes=sizes))
    assert_equals_eager(run, norm, torch.randn(3, 5, 6))


def test_a_general_eigenproblem_is_refused():
    with pytest.raises(dispatch.DispatchError, match="linalg_eig"):
        dispatch.export(linalg.eig, (torch.randn(3, 3),))
