import pytest
import torch

from benchmarks import models
from tests import comparison
from tests.helpers import codes, difference, export_right, op_types, refusal

pytestmark = pytest.mark.parametrize("name", models.NAMES)


@pytest.mark.slow
@pytest.mark.parametrize("is_dynamic", [False, True], ids=["static", "dynamic"])
def test_float32_needs_no_repair_and_no_more_nodes_than_torch(name, is_dynamic):
    model, inputs = models.build(name), models.inputs(name)
    shapes = models.dynamic_shapes(name) if is_dynamic else None
    program = export_right(model, *inputs, dynamic_shapes=shapes, verify=True)
    assert codes(program) == []
    theirs = torch.onnx.export(model, inputs, dynamic_shapes=shapes, verbose=False)
    # torch's max pooling has no guard against NaN.
    options = {"dynamic_shapes": shapes, "assume_finite": True}
    unguarded = export_right(model, *inputs, **options) if name == "resnet" else program
    assert len(unguarded.model.graph) <= len(theirs.model.graph)
    if is_dynamic:
        assert program.model.graph.inputs[0].shape[0] == "batch"
        assert difference(program, model, models.inputs(name, batch=3, length=11)) is None


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_half_precision_keeps_its_weights_and_shares_its_casts(name, dtype):
    program = export_right(models.build(name, dtype), *models.inputs(name, dtype))
    assert all(item.level == "note" for item in program.report.diagnostics)
    stored = [value.const_value for value in program.model.graph.initializers.values()]
    weights = [item for item in stored if item.size >= 1024]
    assert weights and {item.dtype.bitwidth for item in weights} == {16}
    assert op_types(program).count("Cast") <= len(stored) + 0.25 * len(program.model.graph)


def test_float64(name):
    model, inputs = models.build(name, torch.float64), models.inputs(name, torch.float64)
    export_right(model, *inputs, repair="lossy", tolerance=comparison.TOLERANCES[torch.float32])
    if name in ("resnet", "whisper"):
        assert "AD204" in codes(refusal(model, *inputs))
