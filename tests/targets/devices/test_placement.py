"""What needs no GPU: the tables say where each node runs, and the CPU provider checks values."""

import json

import numpy as np
import onnx
import onnx.parser
import onnx_ir as ir
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import dispatch
from benchmarks import device_models
from dispatch.targets import selection
from dispatch.targets.onnxruntime import sessions
from dispatch.targets.onnxruntime.devices import placement, ranges
from dispatch.targets.wasm import sessions as wasm_sessions
from dispatch.targets.webgpu import target as webgpu
from tests.helpers import codes, difference, export_right, op_types, refusal, tensor

ROWS = ({0: "rows"},)


def export(model, *args, **options):
    return export_right(model, *args, **{"target": "webgpu", "verify": False, **options})


def copies(program):
    device = selection.select("webgpu").device(program.model.opset_imports[""])
    return [up for item in placement.of_model(program.model, device) for _, up in item.copies()]


def fallbacks(holder):
    return [item for item in getattr(holder, "report", holder).diagnostics if item.code == "AD306"]


STAYING = {
    "positions": lambda x: x * (torch.arange(x.shape[0])[:, None] + 1),
    "flags": lambda x: torch.where((x > 3) | (x < -3) ^ (x > -7), x, -x),
    "counts": lambda x: x * (x > 0).cumsum(1) / ((x > 0).sum(1, keepdim=True) + 1),
    "remainders": lambda x: x * (((x > 0).cumsum(1) - 2) % 3 - 1).abs(),
    "indices": lambda x: x.gather(1, x.topk(2).indices[:, 1:]),
    "buckets": lambda x: x * (x.sigmoid() * 7).long().clamp(max=5),
    "in float16": lambda x: x.half().log_softmax(1),
    "patterns": lambda x: x.log_softmax(1) + x.sign() + torch.zeros(x.shape[0], 1),
}


@pytest.mark.parametrize("name", STAYING)
def test_integers_and_flags_stay_on_the_device(name):
    program = export(STAYING[name], tensor(), dynamic_shapes=ROWS)
    assert (copies(program), fallbacks(program)) == ([], [])
    assert difference(program, STAYING[name], (tensor(torch.float32, 9, 4),)) is None


@pytest.mark.parametrize(
    "function",
    [lambda x, n: x * (n + 1 > 2**32), lambda x, n: x * ((x * 2**32).long() + n > 2**33)],
)
def test_an_integer_of_unknown_range_is_not_narrowed(function):
    program = export(function, tensor(), torch.tensor([2**32, -(2**40), 7, 2**31]))
    assert fallbacks(program)


@given(
    st.sampled_from(["Add", "Sub", "Mul", "Min", "Max", "Div", "Mod"]),
    st.lists(st.integers(-(2**40), 2**40) | st.integers(-9, 9), min_size=2, max_size=2),
    st.lists(st.integers(1, 2**40) | st.integers(-9, -2), min_size=2, max_size=2),
)
def test_a_range_holds_what_the_runtime_computes(op_type, left, right):
    proto = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["": 18]>
        g () => (int64[2, 2] y) <int64[2, 1] a = {{{left[0]}, {left[1]}}},
        int64[2] b = {{{right[0]}, {right[1]}}}> {{ y = {op_type}(a, b) }}""")
    graph = ir.from_proto(proto).graph
    (result,) = sessions.run(proto.SerializeToString(), {})
    assert ranges.fits((result.min(), result.max()), ranges.Ranges(graph).of(graph.outputs[0]))


class Picking(nn.Module):
    def forward(self, x):
        places = x.relu().nonzero()
        return places.float().exp()


def test_a_fallback_has_its_line_its_cause_and_its_copies(tmp_path):
    program = export(Picking().eval(), tensor())
    (found,) = fallbacks(program)
    assert found.location.source.strip() == "places = x.relu().nonzero()"
    assert "NonZero(float32)" in found.notes[0]
    assert "2 copies" in found.headline
    assert sorted(copies(program)) == [False, True]
    program.save(path := tmp_path / "model.onnx")
    (again,) = fallbacks(dispatch.check(path, target="webgpu"))
    assert (again.headline, again.location.file) == (found.headline, str(path))
    assert not fallbacks(dispatch.check(path))


def test_only_the_cpu_gets_a_sum_for_an_addition():
    model = nn.TransformerEncoderLayer(8, 2, 8, batch_first=True).eval()
    x = tensor(torch.float32, 2, 3, 8)
    for target in ("onnxruntime", "onnx", "webgpu"):
        assert ("Sum" in op_types(export(model, x, target=target))) == (target == "onnxruntime")


@pytest.mark.parametrize("contrib", [False, True])
def test_a_float16_llama_has_no_float32_product(contrib):
    model, shapes = device_models.build("llama", torch.half), device_models.dynamic_shapes("llama")
    example = device_models.inputs("llama", torch.half)
    options = {"target": "webgpu", "contrib": contrib, "verify": False}
    program = dispatch.export(model, example, dynamic_shapes=shapes, **options)
    kinds = ("MatMul", "Gemm", "Softmax", "MultiHeadAttention")
    nodes = [node for node in program.model.graph if node.op_type in kinds]
    assert {node.outputs[0].dtype for node in nodes} == {ir.DataType.FLOAT16}
    assert ("MultiHeadAttention" in op_types(program)) == contrib
    assert copies(program) == [True, True]
    ids, mask = device_models.inputs("llama", torch.half, 3, 11)
    mask[1, :4] = 0  # These queries see no key.
    (actual,) = program(ids, mask)
    np.testing.assert_allclose(actual, model(ids, mask).detach(), atol=4e-3)


def test_any_provider_with_kernels_follows_the_same_rules(tmp_path):
    document = json.loads(selection.select("webgpu").to_json().replace("WebGpu", "CUDA"))
    (path := tmp_path / "cuda.json").write_text(json.dumps(document))
    assert not fallbacks(export(STAYING["flags"], tensor(), target=path))
    (found,) = fallbacks(export(Picking().eval(), tensor(), target=path))
    assert "CUDAExecutionProvider has no kernel" in found.notes[0]


@pytest.mark.parametrize("target", ["webgpu", "wasm"])
def test_the_cpu_stands_in_for_a_missing_runtime(target, monkeypatch):
    monkeypatch.setattr(webgpu, "is_available", lambda: False)
    monkeypatch.setattr(wasm_sessions, "find_package", lambda: None)
    assert selection.select(target).runner().is_stand_in
    assert codes(export_right(torch.neg, tensor(), target=target, verify=True)) == ["AD504"]


def test_a_loop_over_int64_exports_for_the_release_that_browsers_have():
    export(torch.gcd, torch.tensor([2**40 * 3, 7]), torch.tensor([2**35 * 9, 0]), target="wasm")


def test_what_a_browser_cannot_take_is_named():
    options = {"target": "wasm", "verify": False}
    assert "AD307" in codes(refusal(torch.neg, tensor(torch.bfloat16), **options))
    assert "AD307" in codes(export(torch.neg, tensor(torch.float64)))
