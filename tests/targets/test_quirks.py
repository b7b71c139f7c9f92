"""The quirk suite and the near misses on the installed ONNX Runtime, and a slice on older ones."""

import functools

import pytest
import torch

import dispatch
from conformance import near_misses, quirk_cases, releases, stacks
from dispatch.processes.child import Child
from dispatch.targets import selection
from dispatch.targets.onnxruntime import sessions
from tests.helpers import op_types, tensor

CASES = quirk_cases.cases()
RUNTIME = Child(sessions.run)
# Without its workaround, each of these ends the process or is wrong on the newest release.
CURRENT = """LSTM|GRU|einsum, batch|einsum, sum|matmul, int8|transposed convolution|instance norm
|unique rows""".replace("\n", "").split("|")


@pytest.mark.parametrize("name", CURRENT)
def test_an_empty_input_does_not_end_the_process(name):
    case = CASES[f"empty: {name}"]
    assert releases.judge(case, releases.export(case, "onnxruntime"), RUNTIME) == ("right", "")


def test_the_judge_sees_a_crash_without_the_workaround():
    case = CASES["empty: einsum, batch"]
    assert releases.judge(case, releases.export(case, "spec"), RUNTIME)[0] == "crashes"


def test_static_sizes_and_the_newest_release_need_no_workaround():
    layers = torch.nn.Sequential(torch.nn.LayerNorm(4), torch.nn.ConvTranspose1d(3, 3, 2))
    export = functools.partial(dispatch.export, layers, (tensor(torch.float32, 2, 3, 4),))
    assert op_types(export(verify=False)) == ["LayerNormalization", "ConvTranspose"]
    older = export(target="onnxruntime==1.26")
    before = op_types(older)
    older.optimize()
    assert before[:2] == ["ReduceMean", "Sub"] and op_types(older) == before


@pytest.mark.parametrize("layer", near_misses.LAYERS, ids=lambda layer: layer.__name__)
def test_a_near_miss_keeps_its_meaning_on_loading(layer):
    run, target = functools.partial(RUNTIME.call, seconds=60), selection.select("onnxruntime")
    count = 40 if "norm" in layer.__name__ else 12
    found = [near_misses.fault(layer, seed, target, run) for seed in range(count)]
    assert set(found) - {None} == {""}


def test_near_misses_are_changed_without_the_workarounds():
    run, target = functools.partial(RUNTIME.call, seconds=60), selection.select("spec")
    assert any(near_misses.fault(near_misses.layer_norm, seed, target, run) for seed in range(10))


@pytest.mark.slow
@pytest.mark.parametrize("release", ["1.20", "1.26", "1.31"])
def test_an_older_release_gives_no_wrong_answer(release):
    child, found = Child(sessions.run), {}
    with releases.importable(release, stacks.FOLDER):
        for name, case in CASES.items():
            if exported := releases.export(case, f"onnxruntime=={release}"):
                found[name] = releases.judge(case, exported, child)
    assert {name: pair for name, pair in found.items() if pair[0] not in ("right", "stops")} == {}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_an_exact_normalisation_is_left_for_the_runtime_to_fuse(dtype):
    weight = torch.rand(4, dtype=dtype)

    def normalise(x):
        wide = x.float()
        scaled = wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)
        return weight * scaled.to(dtype) @ x.mT

    options = {"dynamic_shapes": ({0: "batch"},), "verify": False}
    found = op_types(dispatch.export(normalise, (tensor(dtype, 2, 3, 4),), **options))
    assert found[found.index("Sqrt") - 1] == "Add"
