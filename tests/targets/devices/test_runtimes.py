"""Runs exports on the WebGPU provider and in onnxruntime-web. docs/gpus.md says how to get both."""

import os

import pytest
import torch
from onnxscript import opset18
from torch.nn import functional

import dispatch
from benchmarks import device_models
from conformance import comparing
from dispatch.capture.tracing import as_module
from dispatch.targets import selection
from tests.helpers import codes, tensor
from tests.targets.devices.test_placement import ROWS, STAYING

AUTO = torch.export.Dim.AUTO
# They run with `make test`, which lists them if it skips. CI installs the runtimes only later.
pytestmark = [pytest.mark.slow] if os.environ.get("ATEN_DISPATCH_REQUIRE_DEVICES") else []


def require(is_there, what):
    """Skip, except where everything was installed on purpose."""
    if not is_there:
        (pytest.fail if os.environ.get("ATEN_DISPATCH_REQUIRE_DEVICES") else pytest.skip)(what)


def runner_of(target):
    runner = selection.select(target).runner()
    needs = {"webgpu": "onnxruntime-ep-webgpu and a Vulkan driver", "wasm": "onnxruntime-web"}
    require(not runner.is_stand_in, f"needs {needs[target]}")
    return runner


def run_beside_eager(target, function, x, folder, **options):
    runner, path = runner_of(target), folder / "model.onnx"
    program = dispatch.export(function, (x,), path, target=target, **options)
    assert "AD504" not in codes(program)
    results = runner.load(str(path))({program.model.graph.inputs[0].name: x.numpy()})
    actual = [torch.from_numpy(item.copy()) for item in results]
    assert comparing.difference(actual, comparing.flatten(function(x))) is None


@pytest.mark.parametrize("target", ["webgpu", "wasm"])
def test_moved_nodes_are_right(target, tmp_path):
    def together(x):
        return [function(x) for function in STAYING.values()]

    run_beside_eager(target, together, tensor(), tmp_path, dynamic_shapes=ROWS)


def test_a_branch_reads_on_the_cpu_a_constant_that_the_device_reads(tmp_path):
    def branching(x):
        first = x.index_select(0, torch.tensor([0]))
        return torch.cond(x.sum() > 0, lambda x: x.sum(0) * 2, lambda x: x.sum(0) * 3, (x + first,))

    run_beside_eager("webgpu", branching, tensor(), tmp_path)


def test_wasm_is_handed_the_file_of_weights(tmp_path):
    model = torch.nn.Linear(64, 64).eval().requires_grad_(False)
    run_beside_eager("wasm", model, tensor(torch.float32, 2, 64), tmp_path, external_data=True)


def test_functions_keep_their_digits_on_webgpu(tmp_path):
    names = "tanh sinh atan atanh asinh acosh asin acos erf log1p relu".split()
    functions = [
        *(getattr(torch, name) for name in names),
        functional.softplus,
        functional.elu,
        functional.silu,
    ]
    sizes = torch.cat([torch.logspace(-20, 1.5, 44), torch.tensor([1, torch.nan])])

    def logarithms(x):
        return [function(x).abs().log() + 100 for function in functions]

    run_beside_eager("webgpu", logarithms, torch.cat([sizes, -sizes]), tmp_path)


@torch.no_grad()
def test_a_llama_is_right_and_placed_as_predicted():
    runner_of("webgpu")
    from benchmarks import devices

    model, program = devices.export("dispatch", "llama", "float16")
    inputs = device_models.inputs("llama", torch.half, 2, 40)
    session, nodes = devices.profile(program.model_proto.SerializeToString(), inputs)
    found = devices.predictions(program.model, nodes)
    assert found["agree"] > 50
    assert (found["disagree"], found["predicted copies"]) == (0, devices.count(nodes)["copies"])
    assert devices.error_of(session, model, inputs) < devices.TOLERANCES["float16"]


def test_a_branch_may_work_on_the_cpu(tmp_path):
    def branching(x):
        y = x.sin()
        return y.double().cos().float() if x.shape[0] > 2 else y.double().neg().float() + y

    run_beside_eager("webgpu", branching, tensor(), tmp_path, dynamic_shapes=ROWS)


def test_sorting_keeps_infinities_on_webgpu(tmp_path):
    limit = torch.finfo().max
    x = torch.tensor([1, -torch.inf, limit, torch.nan, -limit, torch.inf, -2])

    def both_ways(x):
        return [*x.sort(), *x.sort(descending=True)]

    run_beside_eager("webgpu", both_ways, x, tmp_path)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_long_sums_keep_their_digits_on_webgpu(dtype, tmp_path):
    def sums(x):
        return x.sum(), x.mean(), x.cumsum(0), x @ x

    x = torch.full((70_001,), 0.1, dtype=dtype)
    run_beside_eager("webgpu", sums, x, tmp_path, verify=False, dynamic_shapes=ROWS)


@pytest.mark.parametrize("form", [{"exclusive": 1}, {"reverse": 1}, {"exclusive": 1, "reverse": 1}])
def test_every_form_of_a_long_running_sum_on_webgpu(form, tmp_path):
    runner, path, registry = (
        runner_of("webgpu"),
        tmp_path / "m.onnx",
        dispatch.Registry.from_torchlib(),
    )
    registry.register(
        "aten::cumsum", lambda self, dim, dtype=None: opset18.CumSum(self, dim, **form)
    )
    x = torch.full((70_001,), 0.1)
    dispatch.export(
        lambda x: x.cumsum(0), (x,), path, target="webgpu", registry=registry, verify=False
    )
    expected = x.cumsum(0) - x * form.get("exclusive", 0)
    (actual,) = runner.load(str(path))({"x": x.numpy()})
    expected = expected.flip(0) if "reverse" in form else expected
    assert comparing.difference([torch.from_numpy(actual.copy())], [expected]) is None


@pytest.mark.parametrize("activation", [torch.nn.ReLU, torch.nn.Hardsigmoid])
def test_a_layer_passes_nan_on_webgpu(activation, tmp_path):
    layers = torch.nn.Linear(4, 4), activation(), torch.nn.Linear(4, 4)
    x = torch.tensor([[1, 2, 3, 4], [1, torch.nan, 3, 4]])
    run_beside_eager("webgpu", torch.nn.Sequential(*layers).requires_grad_(False), x, tmp_path)


@pytest.mark.parametrize("target", ["webgpu", "wasm"])
def test_small_cases_that_kernels_get_wrong(target, tmp_path):
    def together(x):
        product = torch.addmm(x, x[:, :0], x[:0], beta=0.5)
        return (
            product,
            (x * 20).byte(),
            torch.addr(x[0, 0], x[0], x[1]),
            x[0, 0].abs().byte().expand(2, 3),
            x[:, :1].abs() ** x[:, :4],
            torch.where(~(x > 0), ~(x > 0), x < 1),
        )

    run_beside_eager(target, together, tensor(), tmp_path)


@pytest.mark.parametrize("target", ["webgpu", "wasm"])
def test_an_empty_axis_gives_eagers_answer_or_names_a_guard(target, tmp_path):
    def together(x):
        products = x.T @ x, x @ x.sum(0), functional.glu(x.repeat(2, 1), 0)
        return x.amax(1), x.softmax(1), x.topk(2).values, x.squeeze(0), *products

    runner, path = runner_of(target), tmp_path / "model.onnx"
    program = torch.export.export(as_module(together), (tensor(),), dynamic_shapes=[{0: AUTO}])
    dispatch.export(program, (), path, target=target, verify=False)
    run, empty = runner.load(str(path)), tensor()[:0]
    actual = [torch.from_numpy(item.copy()) for item in run({"x": empty.numpy()})]
    assert comparing.difference(actual, comparing.flatten(together(empty))) is None
    with pytest.raises(Exception, match=r"requires x.shape.0. != 1"):
        run({"x": tensor()[:1].numpy()})


def test_masks_that_broadcast_in_different_ways_are_joined_rightly(tmp_path):
    def masks(x):
        rows, columns, both = x[:, :1] > 0, x[:1] > 0, x > 0.5
        return rows & columns, columns & rows, both & rows, columns & both, columns | rows

    run_beside_eager("webgpu", masks, tensor(torch.float32, 4, 8), tmp_path, verify=False)


def test_each_normalisation_keeps_its_epsilon_on_webgpu(tmp_path):
    def normalised(x):
        return [functional.group_norm(x * 1e-3, 2, eps=eps) for eps in (1e-5, 1e-6, 0.5, 0.0)]

    run_beside_eager("webgpu", normalised, tensor(torch.float32, 2, 4, 8), tmp_path, verify=False)


def test_float16_does_not_overflow_on_the_way_on_webgpu(tmp_path):
    layer = torch.nn.Conv2d(3, 3, 1).half().requires_grad_(False)
    layer.weight.copy_(torch.eye(3).view(3, 3, 1, 1))

    def inside_layers(x):
        steps = x.norm(dim=1, keepdim=True).expand_as(x), functional.avg_pool2d(x, 16), x.asinh()
        return [layer(item) for item in steps]

    x = tensor(torch.float16, 1, 3, 16, 16) - 400
    run_beside_eager("webgpu", inside_layers, x, tmp_path, verify=False)


def test_a_mask_that_is_negated_and_measured_loads_on_webgpu(tmp_path):
    def bias(x):
        hidden = ~(x > 0)
        return torch.zeros_like(hidden, dtype=x.dtype).masked_fill(hidden, -9)

    run_beside_eager("webgpu", bias, tensor(), tmp_path, dynamic_shapes=ROWS)


def test_float16_layers_find_their_places_on_a_long_axis_on_webgpu(tmp_path):
    layer = torch.nn.ConvTranspose2d(1, 1, (1, 2), (1, 2)).half().requires_grad_(False)

    def upsampled(x):
        return layer(x), layer(functional.interpolate(x * 0 + 1, (2, 9), mode="bicubic"))

    x = torch.arange(3000).remainder(7).half().view(1, 1, 1, -1)
    run_beside_eager("webgpu", upsampled, x, tmp_path, verify=False)


def test_a_sum_far_from_zero_is_centred_beside_a_fused_layer_on_webgpu(tmp_path):
    def normalised(x):
        total = x + x.flip(1)
        return functional.layer_norm(total, [8]) + 9, functional.rms_norm(total, [8], eps=1e-6)

    x = tensor(torch.float32, 2, 5, 8) + 300
    run_beside_eager("webgpu", normalised, x, tmp_path, verify=False, contrib=True)


def test_a_write_to_an_empty_slice_ends_no_process_on_webgpu(tmp_path):
    def shifted(x):
        y = torch.zeros_like(x)
        y[1:, :2] = x[:-1, :2]
        return y

    run_beside_eager("webgpu", shifted, tensor()[:1], tmp_path, dynamic_shapes=ROWS)


def test_wasm_keeps_the_remainder_of_a_large_integer(tmp_path):
    run_beside_eager("wasm", lambda x: x.fmod(7), torch.tensor([2**60 + 3, -9]), tmp_path)


def test_an_rms_normalisation_needs_no_weight_on_webgpu(tmp_path):
    layer = torch.nn.RMSNorm(8, elementwise_affine=False)
    run_beside_eager("webgpu", layer, tensor(torch.float32, 3, 8), tmp_path, opset_version=23)


def test_sorted_integers_are_not_taken_for_indices_on_webgpu(tmp_path):
    x = torch.arange(6) + 2**40
    run_beside_eager("webgpu", lambda x: x.median(0), x, tmp_path, verify=False)


def test_a_small_integer_wraps_around_on_webgpu(tmp_path):
    def doubled(x):
        y = (x * 100).char()
        return (y + y).float(), (y * y).abs() > 9, (y.int() * 3).char().float()

    run_beside_eager("webgpu", doubled, torch.linspace(-1.2, 1.2, 9), tmp_path, verify=False)


def test_guards_may_wait_behind_a_single_byte_on_webgpu():
    runner_of("webgpu")
    example = tensor(), tensor(), torch.tensor(4, dtype=torch.uint8)
    shapes = {0: "n"}, {0: "n"}, None
    program = dispatch.export(
        lambda x, y, z: x * y + z, example, dynamic_shapes=shapes, target="webgpu"
    )
    assert "AD504" not in codes(program)
