import copy
import logging

import onnx
import onnx_ir as ir
import pytest
import torch
from onnxscript import BOOL, DOUBLE, FLOAT, INT64
from onnxscript import opset18 as op
from torch._higher_order_ops import scan, while_loop

import dispatch
from tests.helpers import codes, difference, double, export_right, load, op_types, refusal, tensor


def by_adding(x: FLOAT):
    return op.Add(x, x)


def by_multiplying(x: INT64):
    return op.Mul(x, 2)


def test_bool_plus_bool():
    assert op_types(export_right(torch.add, tensor(torch.bool), tensor(torch.bool))) == ["Or"]


def test_each_call_gets_the_overload_of_its_dtype():
    table = {torch.ops.testing.double.default: [by_adding, by_multiplying]}
    args = tensor(), tensor(torch.int64)
    program = export_right(
        lambda x, n: (double(x), double(n)), *args, custom_translation_table=table
    )
    assert op_types(program) == ["Add", "Mul"]


def test_a_bool_override_leaves_float_calls_alone(registry):
    @registry.register("aten::add.Tensor")
    def either(self: BOOL, other: BOOL):
        return op.Not(op.And(op.Not(self), op.Not(other)))

    args = tensor(), tensor(torch.bool)
    program = export_right(lambda x, m: (x + x, m + m), *args, registry=registry)
    assert {"Add", "And"} <= set(op_types(program))


def test_a_nearest_match_is_cast_there_and_back(registry):
    registry.register(double, by_adding)
    program = export_right(lambda x: double(x), tensor(torch.float16), registry=registry)
    assert (op_types(program), codes(program)) == (["Cast", "Add", "Cast"], ["AD202"])


def test_a_registration_keeps_its_operator_from_being_decomposed(registry):
    registry.register("aten::square", lambda self: op.Einsum(self, self, equation="...,...->..."))
    assert op_types(export_right(torch.square, tensor(), registry=registry)) == ["Einsum"]


def test_an_overload_can_be_written_in_pytorch(registry):
    registry.register(double, dispatch.Decomposition(lambda x: x + x))
    export_right(lambda x: double(x), tensor(torch.bfloat16), registry=registry)


def conditional(x):
    return torch.cond(x.sum() > 0, lambda x: x.softmax(0), lambda x: (x * x).relu() - 1, (x,))


def looping(x):
    start = torch.zeros((), dtype=torch.int64)
    return while_loop(lambda i, x: i < 3, lambda i, x: (i + 1, x * 0.5 + i), (start, x))


def scanning(x):
    return scan(lambda total, row: (total + row, total * row), torch.ones_like(x[0]), x)


@pytest.mark.parametrize("model", [conditional, looping, scanning])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_bodies_of_control_flow_are_dispatched_and_repaired(model, dtype):
    x = tensor(dtype).abs()
    program = export_right(model, x, verify="nodes")
    assert difference(program, model, (-x,)) is None


class Keyworded(torch.nn.Linear):
    def forward(self, x, *, shift):
        return {"y": super().forward(x) + shift}


@pytest.mark.parametrize("external_data", [True, False])
def test_the_arguments_of_torch_onnx_export(tmp_path, external_data):
    path = tmp_path / "model.onnx"
    program = dispatch.export(
        Keyworded(4, 300),
        (tensor(),),
        path,
        kwargs={"shift": torch.ones(300)},
        input_names=["data", "offset"],
        output_names=["result"],
        dynamic_shapes={"x": {0: "rows"}, "shift": None},
        opset_version=21,
        external_data=external_data,
        verify=True,
    )
    assert isinstance(program, torch.onnx.ONNXProgram)
    saved = onnx.load(path)
    assert [value.name for value in (*saved.graph.input, *saved.graph.output)] == [
        "data",
        "offset",
        "result",
    ]
    assert saved.graph.output[0].type.tensor_type.shape.dim[0].dim_param == "rows"
    assert saved.opset_import[0].version == 21
    assert len(list(tmp_path.iterdir())) == 1 + external_data


def test_dynamic_axes():
    model = torch.nn.Linear(4, 2)
    program = export_right(model, tensor(), input_names=["x"], dynamic_axes={"x": {0: "rows"}})
    assert difference(program, model, (tensor(torch.float32, 5, 4),)) is None


@pytest.mark.parametrize("opset", [17, 18, 19, 20, 21, 22, 23, 24])
@pytest.mark.parametrize("optimize", [True, False])
def test_opsets(opset, optimize):
    functional = torch.nn.functional

    def model(x):
        sampled = functional.grid_sample(x, x[:, :, :, :2].tanh(), align_corners=False)
        attended = functional.scaled_dot_product_attention(x, x, x, is_causal=True)
        return functional.gelu(functional.group_norm(x, 2)), sampled, attended

    plain = lambda x: functional.gelu(x).softmax(-1)  # noqa: E731
    x = tensor(torch.float32, 1, 4, 3, 4)
    program = export_right(
        model if opset > 17 else plain, x, opset_version=opset, optimize=optimize
    )
    assert program.model.opset_imports[""] == opset


def test_the_callers_model_and_program_are_unchanged():
    model, x = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4)), tensor()
    state = copy.deepcopy(model.state_dict())
    captured = torch.export.export(model, (x,))
    code = str(captured.graph)
    for source in (model, captured):
        dispatch.export(source, (x,), verify="nodes")
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    assert (str(captured.graph), model.training, model._forward_pre_hooks) == (code, True, {})


def test_results_that_are_inputs_repeats_or_constants():
    export_right(lambda x: (x, x, x.clone(), torch.ones(2), torch.ones(2)), tensor())


def test_the_optimiser_keeps_a_small_epsilon():
    export_right(lambda x: (x + 1e-9).log() + (x + 1) * 1.000001, torch.zeros(3))


@pytest.mark.parametrize("layer", [torch.nn.LSTM, torch.nn.GRU])
def test_recurrent_layers(layer):
    export_right(layer(4, 3).eval(), tensor(torch.float32, 5, 2, 4))


def test_t5_with_attention_in_grad_mode():
    import transformers

    from benchmarks.models import FirstOutput

    sizes = {"d_model": 16, "d_kv": 4, "d_ff": 32, "num_layers": 1, "num_heads": 4}
    configuration = transformers.T5Config(vocab_size=50, use_cache=False, **sizes)
    inner = transformers.AutoModel.from_config(configuration, attn_implementation="sdpa")
    model = FirstOutput(inner, ["input_ids", "decoder_input_ids"]).eval()
    export_right(model, torch.randint(50, (2, 5)), torch.randint(50, (2, 4)))


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: torch.einsum("ij,kj->ik", a, b),
        lambda a, b: a @ b.T,
        lambda a, b: torch.nn.functional.linear(a, b, a[:, 0]),
        lambda a, b: torch.nn.functional.conv1d(a[None], b[None]),
        lambda a, b: torch.nn.functional.scaled_dot_product_attention(a[None], b[None], a[None]),
        lambda a, b: torch.cat([a, b]).softmax(-1),
    ],
)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_mixed_operands_under_autocast(function, dtype):
    export_right(torch.autocast("cpu", dtype=dtype)(function), tensor() / 9, tensor(dtype) / 9)


def wrong_dtype(self: FLOAT):
    return op.Cast(self, to=INT64.dtype)


def wrong_rank(self: FLOAT):
    return op.Unsqueeze(self, [0])


def raising(self: FLOAT):
    raise KeyError("oops")


def invalid(self: FLOAT):
    return op.Add(self, op.Cast(self, to=DOUBLE.dtype))


@pytest.mark.parametrize("function", [wrong_dtype, wrong_rank, raising, invalid])
def test_an_overload_that_fails_its_proof_is_skipped_with_a_warning(registry, function, caplog):
    registry.register("aten::relu", function)
    assert codes(export_right(torch.relu, tensor(), registry=registry)) == ["AD303"]
    assert [record.levelno for record in caplog.records if record.name == "dispatch"] == [
        logging.WARNING
    ]
    assert codes(refusal(torch.relu, tensor(), registry=registry, warnings_as_errors=True))


@pytest.mark.parametrize("function", [wrong_dtype, wrong_rank, raising, invalid])
def test_with_nothing_else_to_try_all_that_was_tried_is_reported(registry, function):
    registry.register(double, lambda x: function(x))
    (found, *_) = refusal(lambda x: double(x), tensor(), registry=registry).diagnostics
    assert found.code in ("AD301", "AD302")
    assert found.notes[0].startswith("custom <lambda>: ")


def test_a_node_in_a_custom_domain_is_unproven_unless_the_runtime_knows_it(registry):
    import onnxscript

    domain = onnxscript.values.Opset("com.microsoft", 1)
    registry.register("aten::gelu", lambda self: onnxscript.values.Op(domain, "Gelu")(self))
    for target, expected in (("onnx", True), ("onnxruntime", False)):
        program = export_right(torch.nn.GELU(), tensor(), registry=registry, target=target)
        assert ("AD304" in codes(program)) == expected


@pytest.mark.parametrize(
    ("operator", "args"),
    [
        (torch.ops.aten.add.Tensor, (tensor(), tensor(torch.int64))),
        (torch.ops.aten.mul.Tensor, (tensor(torch.bfloat16), 2.5)),
        (torch.ops.aten.fmax.default, (tensor(), tensor(torch.float64))),
    ],
)
def test_an_exporter_can_apply_a_match(registry, operator, args):
    match = dispatch.Dispatcher(registry).resolve(operator, *args)
    tensors = [item for item in args if torch.is_tensor(item)]
    values = [
        ir.val(f"x{i}", dispatch.dtypes.TO_ONNX[item.dtype], ["rows", 4])
        for i, item in enumerate(tensors)
    ]
    graph = ir.Graph(values, [], nodes=[], name="main", opset_imports={"": 20})
    result = dispatch.apply(match, graph, [*values, *args[len(values) :]], target="onnxruntime")
    graph.outputs.append(result)
    assert result.shape == ir.Shape(["rows", 4])
    program = torch.onnx.ONNXProgram(ir.Model(graph, ir_version=10), None)
    torch.testing.assert_close(load(program)(*tensors)[0], operator(*args))


def test_one_example_tensor_for_two_inputs():
    model, x = lambda x, y: x - 2 * y, tensor()
    assert difference(dispatch.export(model, (x, x)), model, (x, tensor())) is None


def test_results_that_are_plain_numbers():
    export_right(lambda x: (2.5, x + 1, None, x.shape[0], True), tensor(), verify=True)
    assert codes(refusal(lambda x: None, tensor())) == ["AD403"]


@pytest.mark.parametrize("name", ["relu", "0.bias"])
def test_a_name_that_the_model_already_uses(name):
    model = torch.nn.Sequential(torch.nn.Linear(4, 2), torch.nn.ReLU(), torch.nn.Tanh())
    assert export_right(model, tensor(), input_names=[name]).model.graph.inputs[0].name == name
    assert export_right(model, tensor(), output_names=[name]).model.graph.outputs[0].name == name
    with pytest.raises(ValueError, match="two inputs or outputs"):
        dispatch.export(model, (tensor(),), input_names=[name], output_names=[name])
    with pytest.raises(ValueError, match="'typo'"):
        dispatch.export(model, (tensor(),), input_names=[name], dynamic_axes={"typo": [0]})


@pytest.mark.parametrize("layer", [torch.nn.LSTM, torch.nn.GRU])
def test_a_recurrent_layer_with_a_dynamic_length(layer):
    model = layer(4, 3, num_layers=2).eval()
    program = export_right(model, tensor(torch.float32, 5, 2, 4), dynamic_shapes=({0: "length"},))
    assert difference(program, model, (tensor(torch.float32, 7, 2, 4),)) is None
    export_right(model.double(), tensor(torch.float64, 5, 2, 4))


@pytest.mark.parametrize("size", [torch.export.Dim("n"), torch.export.Dim.AUTO])
def test_a_specialised_size_is_declared_static(size):
    model = lambda x: torch.hann_window(x.shape[0]) + x  # noqa: E731
    program = export_right(model, torch.ones(6), dynamic_shapes=({0: size},))
    assert program.model.graph.inputs[0].shape == ir.Shape([6])
    assert ("AD406" in codes(program)) == (size is not torch.export.Dim.AUTO)


def test_a_selection_that_is_empty_at_run_time():
    def model(x):
        kept = x[x > 0]
        reduced = (kept > 5).any(), (kept > 5).all(), kept.mean(), kept.sum(), kept.long().prod()
        return *reduced, kept.long().sum(), kept.cumprod(0), kept.logcumsumexp(0)

    program = export_right(model, tensor())
    assert difference(program, model, (-tensor().abs(),)) is None


def test_an_opset_that_cannot_be_reached_names_the_operators():
    error = refusal(torch.erf, tensor(), opset_version=8)
    assert codes(error) == ["AD301"] and "opset 8 has no operator Erf" in str(error)
    assert "opset_version=9" in str(error)


def test_a_scripted_module_is_exported():
    export_right(torch.jit.script(torch.nn.Linear(4, 2)), tensor())
