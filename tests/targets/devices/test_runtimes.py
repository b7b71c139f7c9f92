"""Runs exports on the WebGPU provider and in onnxruntime-web. docs/gpus.md says how to get both."""

import os

import pytest
import torch
from torch.nn import functional

import dispatch
from benchmarks import device_models
from conformance import comparing
from dispatch.targets import selection
from tests.helpers import codes, tensor
from tests.targets.devices.test_placement import ROWS, STAYING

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
    functions = [*(getattr(torch, name) for name in names), functional.softplus, functional.elu]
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
