import functools
import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional

import dispatch
from dispatch import dtypes
from tests import comparison
from tests.helpers import (
    codes,
    difference,
    export_right,
    load,
    op_types,
    refusal,
    tensor,
)

INTEGERS = [torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]


def convolve(x):
    return functional.conv1d(x[None], x[None])


def test_a_graph_that_needs_no_repair_gets_none():
    program = export_right(lambda x: (x @ x.T).relu() + 1, tensor(), repair="off")
    assert "Cast" not in op_types(program) and codes(program) == []


def test_a_safe_repair_is_a_note_and_can_be_ruled_out():
    x = tensor(torch.bfloat16)
    (note,) = export_right(torch.relu, x).report.diagnostics
    assert (note.code, note.level, "Relu(bfloat16)" in note.notes[0]) == ("AD202", "note", True)
    assert 'repair="safe"' in str(refusal(torch.relu, x, repair="off"))
    assert codes(dispatch.export(torch.relu, (x,), target="onnx", verify=False)) == []


@pytest.mark.parametrize("dtype", [torch.float64, torch.int64], ids=str)
def test_a_lossy_repair_needs_its_option_and_warns(dtype):
    x = tensor(dtype)
    assert 'repair="lossy"' in str(refusal(convolve, x))
    (warning,) = export_right(convolve, x, repair="lossy", tolerance=1e-4).report.diagnostics
    assert (warning.code, warning.level) == ("AD203", "warning")


def test_the_help_names_an_opset_that_needs_no_repair():
    x = tensor(torch.bfloat16)
    assert "opset_version=22" in dispatch.check(convolve, (x,), target="onnx").diagnostics[0].help
    assert (
        codes(dispatch.check(convolve, (x,), target="onnx", opset_version=22, verify=False)) == []
    )


def test_neighbouring_repairs_share_their_casts_and_the_users_stay():
    x = tensor(torch.bfloat16)
    chain = export_right(lambda x: (x * x).T.reshape(-1).relu().tanh(), x)
    assert op_types(chain).count("Cast") == 2
    rounded = export_right(lambda x: (x.bfloat16().float() - x) * 1e4, tensor())
    assert op_types(rounded).count("Cast") == 2


def test_attention_shares_its_casts_with_repaired_neighbours():
    def model(x):
        return torch.nn.functional.scaled_dot_product_attention(x * x, x + 1, x.tanh()).relu()

    program = export_right(model, torch.rand(2, 3, 4).bfloat16())
    assert op_types(program).count("Cast") == 2


def test_a_value_is_rounded_before_it_is_compared():
    export_right(
        lambda x: (x + 0.001 == x, (x * 1.001).floor()), torch.tensor([100.0, -200]).bfloat16()
    )


def test_a_divisor_is_rounded_for_each_of_its_readers():
    def remainders(x):
        divisor = x - 0.1
        return torch.remainder(divisor.any(1, keepdim=True), divisor)

    x = torch.linspace(-0.3, 0.09, 400).bfloat16().view(2, 100, 2)
    program = export_right(remainders, x, dynamic_shapes=[[torch.export.Dim.AUTO] * 3])
    assert torch.equal(load(program)(x)[0], remainders(x))


def test_the_finished_graph_is_audited(monkeypatch):
    from dispatch.passes.rewrites import optimiser

    def sabotage(model, *_):
        model.graph[0].op_type = "Erf"

    monkeypatch.setattr(optimiser, "optimise", sabotage)
    assert codes(refusal(torch.tanh, tensor(torch.float64))) == ["AD301"]
    monkeypatch.setattr(
        optimiser, "optimise", lambda model, *_: setattr(model.graph[0], "op_type", "Relu")
    )
    program = dispatch.export(torch.abs, (tensor(torch.int16),), verify=False)
    assert codes(program) == ["AD202"]
    assert difference(program, torch.relu, (tensor(torch.int16),)) is None


@pytest.mark.parametrize("first", INTEGERS + FLOATS, ids=str)
def test_mixed_operands_are_promoted_as_in_pytorch(first):
    def model(x, *others):
        for y in (*others, 2, 2.5):
            yield x + y
            yield torch.where(x > y, x, y)
            if torch.is_tensor(y):
                yield torch.stack([x, y])
                yield x * y[0, 0]
        yield x / 3

    others = [tensor(dtype) for dtype in (torch.bool, torch.uint8, torch.int32, *FLOATS)]
    export_right(lambda *args: list(model(*args)), tensor(first), *others)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64], ids=str)
def test_index_dtypes(dtype):
    def model(x, i):
        written = x.index_put((i,), x[:2], accumulate=True), x.index_add(0, i, x[:2])
        return *written, x[i], x[:, i], x.index_select(0, i), functional.embedding(i, x)

    export_right(model, tensor(torch.float16), torch.tensor([2, 0], dtype=dtype))


@pytest.mark.parametrize("dtype", sorted(dtypes.HALVES, key=str), ids=str)
def test_half_activations_with_float32_parameters(dtype):
    x = tensor(dtype, 2, 4, 4)
    for layer in (torch.nn.LayerNorm(4), torch.nn.BatchNorm1d(4), torch.nn.GroupNorm(2, 4)):
        export_right(layer.eval(), x)
    export_right(
        lambda x, m: functional.scaled_dot_product_attention(x, x, x, m),
        x / 4,
        tensor(torch.float32, 4, 4),
    )


def nonzero(y):
    return torch.where((y == 0) | (y == -1), 3, y)


EXACT_OPERATORS = {
    "add": lambda x, y: x + y,
    "sub": lambda x, y: x - y,
    "mul": lambda x, y: x * y * y,
    "neg, abs": lambda x, y: (-x, x.abs()),
    "relu": lambda x, y: x.relu(),
    "floor": lambda x, y: (x // nonzero(y), x % nonzero(y)),
    "trunc": lambda x, y: (x.div(nonzero(y), rounding_mode="trunc"), x.fmod(nonzero(y))),
    "shift": lambda x, y: (x << y, x >> y),
    "invert": lambda x, y: ~x ^ y,
    "power": lambda x, y: (x**4, x ** (y % 70)),
    "matmul": lambda x, y: x[None] @ y[:, None],
    "sum": lambda x, y: (x.sum(), x.cumsum(0), x.sum(dtype=x.dtype)),
    "prod": lambda x, y: (x.prod(), x.cumprod(0)),
    "extremes": lambda x, y: (x.max(0), x.amin(), torch.maximum(x, y), x.argmin()),
    "select": lambda x, y: (torch.where(x < y, x, y), functional.pad(x, (1, 1)), x[None].triu(1)),
    "sort": lambda x, y: (x.sort(stable=True, descending=True), x.cummax(0)),
    "bits": lambda x, y: x.view(torch.uint8),
}
FLOAT_OPERATORS = {
    "arithmetic": lambda x, y: (x + y, x * y, x / y, -x, x.abs(), x.sign()),
    "relu": lambda x, y: (x.relu(), x.clamp(-1, 1), functional.leaky_relu(x, 0.25)),
    "rounding": lambda x, y: (x.floor(), x.ceil(), x.round(), x.trunc()),
    "tests": lambda x, y: (x.isinf(), x.isnan(), x.isfinite(), x.isposinf(), x.nan_to_num()),
    "compare": lambda x, y: (x < y, x == y, x >= y, x != y),
    "extremes": lambda x, y: (x.max(0), x.amin(), torch.maximum(x, y), x.argmin(), x.fmax(y)),
    "sort": lambda x, y: (x.sort(stable=True), x.cummax(0), x.median()),
    "inverse": lambda x, y: (x.atan(), x.acos(), x.log1p(), x.expm1(), x.erf(), x.erfinv()),
    "pairs": lambda x, y: (x.atan2(y), x.hypot(y), x.logaddexp(y), x.nextafter(y)),
    "bits": lambda x, y: (x.nan_to_num(1, math.inf, -math.inf).abs().view(torch.uint8), x.frexp()),
}


def edges(dtype):
    if dtype is torch.bool:
        return st.booleans()
    if not dtype.is_floating_point:
        low, high = torch.iinfo(dtype).min, torch.iinfo(dtype).max
        near = st.integers(max(low, -9), 70)
        return st.sampled_from([low, high, high - 1]) | near | st.integers(low, high)
    limits = torch.finfo(dtype)
    special = [math.nan, math.inf, -math.inf, limits.max, limits.min, limits.tiny, 0.0, 1.0, -1.0]
    return st.sampled_from(special) | st.integers(-999, 999).map(lambda number: number / 16)


@functools.cache
def exported(dtype, shape):
    """Export at once every operator that eager has for this dtype and shape."""
    supported = {}
    example = torch.ones(shape, dtype=dtype)
    for name, function in (FLOAT_OPERATORS if dtype.is_floating_point else EXACT_OPERATORS).items():
        try:
            function(example, example)
        except (RuntimeError, IndexError, TypeError):
            continue
        supported[name] = function
    model = lambda x, y: [function(x, y) for function in supported.values()]  # noqa: E731
    return supported, load(dispatch.export(model, (example, example.clone()), target="onnxruntime"))


@pytest.mark.parametrize("shape", [(5,), (), (0,)], ids=["vector", "0-d", "empty"])
@pytest.mark.parametrize("dtype", INTEGERS + FLOATS, ids=str)
@settings(max_examples=100)
@given(data=st.data())
def test_operators_equal_eager_at_the_edges(dtype, shape, data):
    supported, run = exported(dtype, shape)
    numbers = st.lists(edges(dtype), min_size=math.prod(shape), max_size=math.prod(shape))
    x, y = (torch.tensor(data.draw(numbers), dtype=dtype).reshape(shape) for _ in range(2))
    actual = iter(run(x, y))
    for name, function in supported.items():
        expected = comparison.flatten(function(x, y))
        assert comparison.difference([next(actual) for _ in expected], expected) is None, name
