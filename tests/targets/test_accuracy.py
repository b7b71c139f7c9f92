"""The digits that ONNX Runtime's kernels lose, and that only the models which need them pay for."""

import math

import pytest
import torch
from torch.nn import functional

import dispatch
from conformance import comparing
from tests.helpers import load, op_types

LINE = torch.cat([torch.linspace(-80, 80, 640), torch.tensor([-1e-20, math.inf, math.nan])])


def export(function, *args, **options):
    return dispatch.export(function, args, **{"target": "onnxruntime", "verify": False, **options})


def difference(program, function, *args):
    return comparing.difference(load(program)(*args), comparing.flatten(function(*args)))


TAILS = {
    "sigmoid": lambda x: x.sigmoid().log(),
    "silu": lambda x: functional.silu(x).abs().log(),
    "elu": lambda x: functional.elu(x).abs().log(),
    "selu": lambda x: functional.selu(x).abs().log(),
    "celu": lambda x: functional.celu(x, 2.0).abs().log(),
    "tanh": lambda x: (x / 8).tanh().abs() > 1,
}


@pytest.mark.parametrize("name", TAILS)
def test_a_tail_keeps_its_digits(name):
    assert difference(export(TAILS[name], LINE), TAILS[name], LINE) is None


def test_what_needs_no_more_digits_keeps_its_nodes():
    def layers(x):
        gated = functional.silu(x) * x.sum(0, keepdim=True).sigmoid()
        return (gated.tanh() @ functional.elu(x.T)).cumsum(0)

    wanted = "CumSum Elu MatMul Mul Mul ReduceSum Sigmoid Sigmoid Tanh Transpose"
    assert sorted(op_types(export(layers, torch.randn(4, 8)))) == wanted.split()


def test_the_test_for_a_masked_row_needs_no_more_digits():
    def attend(x, mask):
        return functional.scaled_dot_product_attention(x, x, x, mask)

    args, axes = (torch.randn(2, 5, 4), torch.rand(5) < 0.5), ({1: "n"}, {0: "n"})
    assert "If" not in op_types(export(attend, *args, dynamic_shapes=axes))


SUMS = {
    "mean": lambda x: x.mean((0, 2)),
    "cumsum": lambda x: x.cumsum(2),
    "einsum": lambda x: torch.einsum("abc->b", x),
    "instance_norm": functional.instance_norm,
}


@pytest.mark.parametrize(("opset", "axes"), [(20, None), (20, {2: "n"}), (11, {2: "n"})], ids=str)
@pytest.mark.parametrize("name", SUMS)
def test_a_long_sum_does_not_drift(name, opset, axes):
    function, long = SUMS[name], (torch.rand(1, 2, 400_000) < 0.9) * 200.1
    example = long[..., :50] + torch.rand(50) if axes else long
    program = export(lambda x: function(x), example, dynamic_shapes=(axes,), opset_version=opset)
    count = len(list(program.model.graph.all_nodes()))
    program.optimize()
    assert len(list(program.model.graph.all_nodes())) <= count
    assert [difference(program, function, x) for x in (example, long)] == [None, None]


@pytest.mark.parametrize("name", ["e5m2", "e5m2fnuz", "e4m3fn", "e4m3fnuz"])
def test_every_float16_becomes_eagers_float8(name):
    def narrowed(x):
        return x.to(getattr(torch, f"float8_{name}")).float()

    every = torch.arange(-(2**15), 2**15).short().view(torch.float16).float()
    assert difference(export(narrowed, every), narrowed, every) is None
