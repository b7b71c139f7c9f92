"""Quantised models give eager's answers at any size, and their weights stay narrow in the file."""

import pkgutil

import pytest
import torch
from torch import nn

from tests.helpers import difference, export_right, op_types
from tests.overloads.cases.quantisation import levels, library

SHAPES = ({0: "batch"},)


def stored_bytes(program):
    return sum(item.const_value.nbytes for item in program.model.graph.initializers.values())


def test_int8_weights_stay_int8():
    weight, scales = levels(16, 64), torch.rand(16) / 50

    def layers(x):
        whole = torch._int_mm(x.mul(20).to(torch.int8), weight.t())
        return whole, torch._weight_int8pack_mm(x, weight, scales)

    program = export_right(layers, torch.randn(3, 64), dynamic_shapes=SHAPES)
    assert difference(program, layers, (torch.randn(1, 64),)) is None
    assert stored_bytes(program) < 2.5 * weight.numel()


def test_fake_quantisation_to_eight_bits_stays_a_pair_of_nodes():
    def fake(x):
        return torch.fake_quantize_per_tensor_affine(x, 0.25, 3, 0, 255)

    program = export_right(fake, torch.randn(3), dynamic_shapes=SHAPES)
    assert op_types(program) == ["QuantizeLinear", "DequantizeLinear"]
    assert difference(program, fake, (torch.randn(9) * 40,)) is None


def test_scales_for_each_token_have_eagers_dtypes():
    export_right(lambda x: library.choose_qparams_per_token(x, torch.int8), torch.randn(3, 4))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("configuration", "bytes_per_weight"),
    [
        ("quantization:Int8WeightOnlyConfig", 1),
        ("quantization:Int8DynamicActivationInt8WeightConfig", 1),
        ("quantization:Int8DynamicActivationIntxWeightConfig", 1),
        ("quantization:Float8WeightOnlyConfig", 1),
        ("prototype.quantization.int4.inference_workflow:PrototypeInt4WeightOnlyConfig", 0.5),
    ],
)
def test_a_model_of_torchaos(configuration, bytes_per_weight):
    quantisation = pytest.importorskip("torchao.quantization")
    model = nn.Sequential(nn.Linear(256, 80)).eval()
    quantisation.quantize_(model, pkgutil.resolve_name(f"torchao.{configuration}")())
    program = export_right(model, torch.randn(3, 256), dynamic_shapes=SHAPES)
    assert difference(program, model, (torch.randn(7, 256),)) is None
    assert stored_bytes(program) < (bytes_per_weight + 0.25) * 256 * 80
