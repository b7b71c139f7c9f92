"""One small program for each kind of fault that a plain translation has on ONNX Runtime."""

import pytest
import torch
import torch.nn.functional as F

from tests.helpers import export_right

FLAGS = torch.tensor([[False, True, True], [True, False, False]])
COUNTS = torch.tensor([[9, -4, 0], [2, 7, -1]])
REALS = torch.tensor([[0.25, -1.5, 2.0], [3.0, 0.5, -0.75]])
ROUNDED = [-0.0, 0.0, -0.3, 0.3, -1.0, 1.5, -7.7, torch.inf, -torch.inf, torch.nan]
ROWS = torch.tensor([1, 1], dtype=torch.int32)

CASES = {
    "no kernel for bool": (lambda a: (a.masked_fill(a.flip(0), True), *a.min(0)), FLAGS),
    "no kernel for integers": (lambda n: (n.relu(), F.pad(n.short(), (2, 0))), COUNTS),
    "no kernel for bytes": (lambda n: (n.char() @ n.char().T, n.byte().tril()), COUNTS),
    "no kernel for bfloat16": (lambda x: F.conv1d(x @ x.T + 1, x[None, :, :1]), REALS.bfloat16()),
    "a list of mixed dtypes": (lambda a, n: torch.stack([n, a]), FLAGS, COUNTS),
    "float32 weights for halves": (torch.nn.LayerNorm(3), REALS.half()),
    "narrow indices, adding halves": (lambda x, i: x.index_put((i,), x, True), REALS.half(), ROWS),
    "a rounded quotient": (lambda x: x.div(x / 10, rounding_mode="trunc"), REALS.half()),
    "integers through float32": (lambda n: (n + 2**40).div(3, rounding_mode="floor"), COUNTS),
    "float64 through float32": (lambda x: ((x * 1e200).isinf(), x + 2**31 + 0.5), REALS.double()),
    "a shift that keeps no sign": (lambda n: n.byte() >> 3, COUNTS),
    "a float before integers": (lambda n: 0.5 - n, COUNTS),
    "complex numbers": (lambda x: torch.view_as_real(torch.fft.fft(x)[None] + x * 3j), REALS),
    "no function": (
        lambda x: (x.view(torch.int32), torch.searchsorted(x.abs().cumsum(1), x)),
        REALS,
    ),
    "a NaN among scattered maxima": (
        lambda x: x.scatter_reduce(0, torch.zeros(2, 3).long(), x.log(), "amax"),
        REALS,
    ),
    "a NaN in a float64 softmax": (lambda x: x.log().log_softmax(1), REALS.double()),
    "large integers in einsum": (lambda n: torch.einsum("ij,k->i", n + 2**61, n[0]), COUNTS),
    "a normalised vector": (
        lambda x: REALS[1] * (x / (x.pow(2).mean(-1, True) + 1e-6).sqrt()),
        REALS[0],
    ),
    "a float32 attribute": (lambda x: (F.selu(x) * 1e5).frac(), REALS.double()),
    "sorting nothing": (lambda x: x.sum().nonzero().sort(-1), REALS),
    "a branch that is known": (
        lambda x: torch.cond(x[:0].any(), torch.sin, torch.cos, (x,)),
        REALS,
    ),
    "a transposed float64 matrix": (lambda x: (x.T @ x[:, 0], x / 0 @ (x / 0).T), REALS.double()),
    "autocast": (
        torch.autocast("cpu", dtype=torch.float16)(lambda x, y: torch.einsum("ab,cb->ac", x, y)),
        REALS,
        REALS.half(),
    ),
}


@pytest.mark.parametrize("kind", CASES)
def test_equals_eager(kind):
    export_right(*CASES[kind])


def test_arithmetic_on_sizes():
    def scaled(x):
        return x.new_ones(round(x.shape[1] * 1.3)) * -(-x.shape[1] // 2)

    export_right(scaled, REALS, dynamic_shapes=({1: "width"},))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("name", ["floor", "ceil", "round", "trunc", "fix"])
def test_rounding_keeps_the_sign_of_a_zero(name, dtype):
    export_right(lambda x: getattr(x, name)().reciprocal(), torch.tensor(ROUNDED * 5, dtype=dtype))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_a_truncated_quotient_keeps_the_sign_of_a_zero(dtype):
    x = torch.tensor(ROUNDED * 5, dtype=dtype)
    export_right(lambda x: x.div(2, rounding_mode="trunc").reciprocal(), x)
