import runpy

import onnx
import onnx_ir as ir
import onnxruntime
import pytest
import torch

import dispatch
from tests.helpers import ROOT

EXAMPLE = str(ROOT / "examples/own_exporter.py")
export = runpy.run_path(EXAMPLE)["export"]


class Mixed(torch.nn.Module):
    """Has mixed dtypes, a buffer, a constant, an in-place call and a call with two results."""

    def __init__(self):
        super().__init__()
        self.register_buffer("steps", torch.arange(16), persistent=False)

    def forward(self, x):
        scaled = (x.double() * self.steps).add_(torch.tensor([0.5]))
        return *scaled.max(-1), x.flatten(0, 1).bfloat16().abs().float()


@pytest.mark.parametrize(
    "model", [Mixed(), torch.nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval()]
)
def test_the_file_gives_eagers_answers_at_other_sizes(model, tmp_path):
    path = tmp_path / "model.onnx"
    export(model, (torch.randn(2, 5, 16),), path, [{0: torch.export.Dim.DYNAMIC}])
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime.InferenceSession(path)
    for batch in (2, 7):
        x = torch.randn(batch, 5, 16)
        answers = session.run(None, {session.get_inputs()[0].name: x.numpy()})
        expected = model(x)
        expected = expected if isinstance(expected, tuple) else (expected,)
        torch.testing.assert_close(tuple(map(torch.from_numpy, answers)), expected)


def test_a_model_that_changes_a_buffer_is_refused(tmp_path):
    with pytest.raises(ValueError, match="changes a buffer"):
        export(torch.nn.BatchNorm1d(2), (torch.randn(3, 2),), tmp_path / "model.onnx")


def test_apply_asks_for_the_node_where_values_do_not_decide_the_results():
    x = ir.val("x", ir.DataType.FLOAT, ["n", 3])
    dispatcher = dispatch.Dispatcher(dispatch.Registry.from_torchlib())
    match = dispatcher.resolve("aten::split.Tensor", torch.ones(4, 3), 2)
    graph = ir.Graph([x], [], nodes=[], opset_imports={"": 20})
    with pytest.raises(ValueError, match="node="):
        dispatch.apply(match, graph, [x, 2])
