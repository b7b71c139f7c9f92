"""Calls that are right at the example in many ways, and at other sizes and values in only one."""

import itertools

import pytest
import torch
from torch.nn import functional

from conformance import comparing
from tests.helpers import export_right, load


def difference(program, function, *args):
    return comparing.difference(load(program)(*args), comparing.flatten(function(*args)))


@pytest.mark.parametrize(
    ("mode", "scale", "dtype", "antialias"),
    [
        ("bicubic", 1.1, torch.float32, False),
        ("bicubic", 1.1, torch.float32, True),
        ("bilinear", (1.1, 2.0), torch.float32, False),
        ("bilinear", 1.1, torch.float64, False),
        ("nearest", (1.25, 2.25), torch.float32, False),
    ],
)
def test_a_scale_that_leaves_a_dynamic_size_as_it_is(mode, scale, dtype, antialias):
    def resize(x):
        return functional.interpolate(x, scale_factor=scale, mode=mode, antialias=antialias)

    def image(*sizes):
        return torch.rand(1, 1, *sizes, dtype=dtype) + 1

    program = export_right(resize, image(20, 21), dynamic_shapes=({2: "h", 3: "w"},), verify=False)
    for sizes in [(8, 8), (3, 3), (8, 20)]:
        assert difference(program, resize, image(*sizes)) is None, sizes


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_sampling_halves_reads_eagers_pixels_with_eagers_weights(dtype):
    from dispatch.overloads.grid_sampling import sample_halves

    for rank, mode, padding, aligns in itertools.product((2, 3), (1, 2), range(3), (False, True)):
        if (rank, mode) != (3, 2):
            x = torch.randn(2, 3, *(9, 30, 13)[:rank]).to(dtype)
            grid = (torch.randn(2, *(9, 9, 2)[:rank], rank) * 1.5).to(dtype)
            arguments = x, grid, mode, padding, aligns
            assert sample_halves(*arguments).equal(torch.grid_sampler(*arguments)), arguments[2:]


def test_the_least_integer_divided_by_minus_one_does_not_end_the_process():
    least = torch.iinfo(torch.int64).min
    export_right(torch.floor_divide, torch.tensor([least, 7, -7]), torch.tensor([-1, -1, 2]))


@pytest.mark.parametrize(
    ("function", "matrix", "condition"),
    [
        (lambda x: torch.linalg.lstsq(x, x.exp(), driver="gelsd").residuals, 1.0, "full rank"),
        (lambda x: torch.linalg.matrix_rank(x), torch.nan, "a finite matrix"),
    ],
)
def test_a_run_stops_where_eager_would_give_no_such_result(function, matrix, condition):
    run = load(export_right(function, torch.randn(5, 3), verify=False))
    with pytest.raises(Exception, match=f"requires {condition}"):
        run(torch.full((5, 3), matrix))


def test_the_loss_of_an_empty_batch_is_nan():
    def loss(x):
        return functional.mse_loss(x, x.exp())

    program = export_right(loss, torch.randn(3), dynamic_shapes=({0: "n"},), verify=False)
    assert load(program)(torch.zeros(0))[0].isnan()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_a_function_through_zero_keeps_its_sign(dtype):
    def signs(x):
        return [getattr(torch, name)(x).signbit() for name in ("log1p", "atan", "asin", "atanh")]

    export_right(signs, torch.tensor([0.0, -0.0], dtype=dtype), verify=False)


def test_the_margin_loss_of_one_row_is_a_scalar():
    loss = torch.nn.MultiLabelMarginLoss(reduction="none")
    export_right(loss, torch.randn(4), torch.tensor([3, 0, -1, 1]))


def padded_attention(x):
    return functional.scaled_dot_product_attention(x, x, x, x[..., :1].mT > 0)


NEARLY_FULL = torch.tensor([[32766], [5]], dtype=torch.int16)
RARE = {
    "einsum sums a lone axis in int64": (
        lambda x, y: torch.einsum("...i,...i->...", x, y),
        NEARLY_FULL,
        torch.tensor([True, True]),
    ),
    "a byte as an index is a mask": (
        lambda x, index: (x[index], x[:, index], x[:index]),
        torch.randn(4, 5),
        torch.tensor(2, dtype=torch.uint8),
    ),
    "a blind query gets a zero without a sign": (
        lambda x: 1 / padded_attention(x),
        -torch.ones(1, 2, 3),
    ),
    "NaN outranks infinity in logsumexp": (
        lambda x: (x.logsumexp(-1), x.bfloat16().logsumexp(-1)),
        torch.tensor([[0, torch.inf, torch.nan], [0, torch.inf, 1], [-torch.inf] * 3, [90, 91, 2]]),
    ),
}


@pytest.mark.parametrize("name", RARE)
def test_rare_inputs(name):
    function, *args = RARE[name]
    export_right(function, *args)


def test_an_empty_batch_leaves_running_statistics_alone():
    def statistics(x):
        mean, variance = x.new_zeros(3), x.new_ones(3)
        return functional.batch_norm(x, mean, variance, training=True), mean, variance

    program = export_right(statistics, torch.randn(4, 3), dynamic_shapes=({0: "n"},))
    assert difference(program, statistics, torch.randn(0, 3)) is None
