"""Whole models at old and new opsets, and for targets that lack an operator."""

import onnx
import pytest
import torch
from onnxscript import opset11
from torch import nn
from torch.nn import functional

import dispatch
from benchmarks import models
from dispatch.graph.reading import all_nodes
from tests.helpers import codes, difference, export_right, op_types, refusal, tensor

RUNTIME = dispatch.KernelTarget.from_onnxruntime()
FREE = torch.export.Dim.DYNAMIC


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU())
        self.middle = nn.Sequential(
            nn.MaxPool2d(2),
            nn.Conv2d(4, 4, 3, padding=1, padding_mode="reflect"),
            nn.GroupNorm(2, 4),
            nn.Hardswish(),
            nn.Upsample(scale_factor=2),
        )
        self.up = nn.Sequential(nn.Conv2d(8, 2, 1), nn.Softmax(1))

    def forward(self, image):
        skipped = self.down(image)
        grown = functional.interpolate(self.middle(skipped), skipped.shape[2:], mode="bilinear")
        return self.up(torch.cat([skipped, grown], 1))


def opset_of(program):
    return program.model.opset_imports[""]


@pytest.mark.parametrize(
    ("name", "opset"),
    [
        ("bert", 13),
        ("bert", 17),
        ("llama", 13),
        ("llama", 17),
        *(("resnet", n) for n in (11, 12, 13, 17)),
    ],
)
def test_a_model_is_right_at_an_old_opset(name, opset):
    model, shapes = models.build(name, layers=1), models.dynamic_shapes(name)
    program = export_right(model, *models.inputs(name), opset_version=opset, dynamic_shapes=shapes)
    assert opset_of(program) == opset and codes(program) == []
    assert difference(program, model, models.inputs(name, batch=3, length=11)) is None


@pytest.mark.parametrize("opset", [11, 12, RUNTIME.max_opset])
def test_a_u_net_resizes(opset):
    model, shapes = UNet().eval(), ({0: FREE, 2: FREE, 3: FREE},)
    image = torch.randn(2, 3, 8, 12)
    program = export_right(model, image, opset_version=opset, dynamic_shapes=shapes)
    assert opset_of(program) == opset and op_types(program).count("Resize") == 2
    assert difference(program, model, [torch.randn(3, 3, 11, 9)]) is None


@pytest.mark.parametrize("opset", range(11, RUNTIME.max_opset + 1))
def test_what_changed_between_opsets(opset):
    def model(x):
        first, second = x.chunk(2, 2)
        return (
            first.mean(-1).amax(0),
            second.softmax(0).sum(1).triu(),
            functional.layer_norm(x, [5]),
            functional.group_norm(functional.gelu(x), 2),
        )

    program = export_right(model, tensor(torch.float32, 3, 4, 5), opset_version=opset)
    assert opset_of(program) == opset and codes(program) == []


def test_an_empty_selection_keeps_its_shape_without_allowzero():
    def model(x):
        chosen = x[x[:, 0] > 0]
        return chosen.view(chosen.shape[0], 2, 2).transpose(0, 1).reshape(4, chosen.shape[0])

    program = export_right(model, tensor(), opset_version=13)
    assert difference(program, model, [-torch.ones(3, 4)]) is None


def test_an_overload_of_an_old_opset_keeps_its_meaning():
    def old_softmax(x):
        return opset11.Unsqueeze(opset11.Softmax(opset11.Squeeze(x, axes=[0]), axis=1), axes=[0])

    x, table = tensor(torch.float32, 1, 3, 4, 5), {torch.ops.aten.sin.default: old_softmax}
    program = dispatch.export(torch.sin, (x,), custom_translation_table=table, verify=False)
    assert difference(program, lambda x: x.flatten(2).softmax(2).view_as(x), [x]) is None


def test_a_transform_needs_no_float64_when_repairs_are_off():
    shapes = ({1: FREE},)
    program = export_right(torch.fft.rfft, torch.randn(2, 30), repair="off", dynamic_shapes=shapes)
    dtypes = {value.dtype for node in program.model.graph for value in node.outputs}
    assert onnx.TensorProto.DOUBLE not in dtypes
    assert difference(program, torch.fft.rfft, [torch.randn(2, 1201)]) is None


class Without:
    """ONNX Runtime, less some operators."""

    def __init__(self, *names):
        self.names = names

    def judge(self, node):
        return dispatch.Verdict(False) if node.op_type in self.names else RUNTIME.judge(node)


USERS = {
    "Neg Reciprocal Sub Abs Sign": lambda x: (-x, x.reciprocal(), x - 2, x.abs(), x.sign()),
    "GreaterOrEqual LessOrEqual Less IsNaN IsInf": lambda x: (
        x >= 1,
        x <= 1,
        x < 1,
        x.isnan(),
        x.isinf(),
    ),
    "Not And Or Xor": lambda x: (~(x > 0), (x > 0) & (x < 2), (x > 2) | (x < 0), (x > 0) ^ (x > 2)),
    "Relu LeakyRelu Clip Max Min": lambda x: (
        x.relu(),
        functional.leaky_relu(x),
        functional.hardtanh(x),
        x.maximum(x[0]),
        x.minimum(x[0]),
    ),
    "HardSwish HardSigmoid Sigmoid Elu": lambda x: (
        functional.hardswish(x),
        x.sigmoid(),
        functional.elu(x),
    ),
    "Softmax LogSoftmax": lambda x: (x.softmax(0), x.log_softmax(1)),
    "Split Squeeze Unsqueeze Tile": lambda x: (
        *x.split(3, 1),
        x[:1].squeeze(0),
        x[None],
        x.repeat(2, 1),
    ),
    "Expand Identity Trilu Pad": lambda x: (
        x.expand(2, 3, 4),
        x.clone(),
        x.triu(),
        functional.pad(x, [1, 2]),
    ),
    "ReduceMean ReduceL2 ReduceMin": lambda x: (x.mean(1), x.norm(dim=1), x.amin(0)),
    "Gemm Einsum LayerNormalization": lambda x: (
        torch.addmm(x[:, 0], x, x.T),
        torch.einsum("ij,kj", x, x),
        functional.layer_norm(x, [4]),
    ),
    "Ceil Round Where": lambda x: (x.ceil(), x.round(), torch.where(x > 0, x, x[0])),
}


@pytest.mark.parametrize("names", USERS)
def test_a_target_that_lacks_operators_gets_a_right_model_without_them(names):
    model, x = USERS[names], tensor()
    program = export_right(model, x, target=Without(*names.split()))
    assert not {node.op_type for node in all_nodes(program.model.graph)} & {*names.split()}
    x[1] = torch.tensor([0.0, -0.0, 2.5, -0.5])
    x[2, :2] = torch.tensor([torch.inf, -torch.inf])
    assert difference(program, model, [x]) is None


def test_patterns_that_lead_to_each_other_end_in_a_refusal():
    error = refusal(torch.ceil, tensor(), target=Without("Ceil", "Floor"))
    assert "Ceil" in str(error)
