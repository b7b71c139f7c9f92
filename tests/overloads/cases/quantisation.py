"""Quantisers, and products of narrow operands."""

import functools

import torch
import torch.ao.quantization.fx._decomposed  # It defines the library's operators.

aten, library = torch.ops.aten, torch.ops.quantized_decomposed
FLOAT8 = torch.float8_e4m3fn


def calling(operator, *fixed, **options):
    return lambda *tensors: operator(*tensors, *fixed, **options)


def levels(*shape, dtype=torch.int8):
    return torch.randint(-128, 128, shape).to(dtype)


def int4_case(rows, dtype):
    packed = aten._convert_weight_to_int4pack_for_cpu(torch.randint(16, (rows, 64)).int(), 1)
    groups = (torch.rand(2, rows, 2) / 8).to(dtype)

    def product(x):
        return aten._weight_int4pack_mm_for_cpu(x, packed, 32, groups)

    return product, torch.randn(3, 64).to(dtype)


def scaled_product(left, right, *rest, **options):
    return torch._scaled_mm(left.to(FLOAT8), right.to(FLOAT8).t(), *rest, **options)


def by_recipe(left, right, scale):
    scales = (scale, torch.nn.functional.ScalingType.TensorWise) * 2
    return torch.nn.functional.scaled_mm(left.to(FLOAT8), right.to(FLOAT8).t(), *scales)


X = torch.randn(4, 6) * 4
# Products with the inverse scale that are exactly between two integers.
HALVES = torch.arange(-20, 20) * 0.05
SCALE, ZERO = torch.tensor([0.1]), torch.tensor([3], dtype=torch.int32)
SCALES, ZEROS = torch.rand(4, 1) + 0.1, torch.randint(5, (4, 1)).int()
LIMITS = torch.tensor(-8), torch.tensor(7)
BYTE, NIBBLE = (-128, 127, torch.int8), (-8, 7, torch.int8)
MATRICES = torch.randn(5, 16), torch.randn(32, 16)
to_float = functools.partial(scaled_product, out_dtype=torch.float32)

_LIBRARY_CASES = {
    "quantize_per_tensor": [
        (calling(library.quantize_per_tensor, 0.3, 1, *NIBBLE), X),
        (calling(library.quantize_per_tensor, 0.001, 1, -70000, 70000, torch.int32), X),
        (calling(library.quantize_per_tensor, 0.3, 1, *BYTE), X.half()),
    ],
    "quantize_per_tensor.tensor": [
        (calling(library.quantize_per_tensor.tensor, *BYTE), HALVES, SCALE.double(), ZERO.long())
    ],
    "quantize_per_tensor.tensor2": [
        (calling(library.quantize_per_tensor.tensor2, torch.int8), X, SCALE, ZERO, *LIMITS)
    ],
    "dequantize_per_tensor": [
        (calling(library.dequantize_per_tensor, 0.3, 9, -999, 999, dtype), levels(5, dtype=dtype))
        for dtype in (torch.int16, torch.int32)
    ],
    "dequantize_per_tensor.tensor": [
        (calling(library.dequantize_per_tensor.tensor, *BYTE), levels(5), SCALE.double(), ZERO)
    ],
    "dequantize_per_tensor.tensor2": [
        (calling(library.dequantize_per_tensor.tensor2, BYTE[2]), levels(5), SCALE, ZERO, *LIMITS)
    ],
    "choose_qparams.tensor": [
        (calling(library.choose_qparams.tensor, -128, 127, 1e-6, torch.int8), x)
        for x in (X, X.abs(), X * 0)
    ],
    "choose_qparams_symmetric.tensor": [
        (calling(library.choose_qparams_symmetric.tensor, *limits, 1e-6, dtype), X)
        for *limits, dtype in [BYTE, (0, 255, torch.uint8)]
    ],
    "choose_qparams_per_token_asymmetric": [
        (calling(library.choose_qparams_per_token_asymmetric, torch.int8), X)
    ],
    "quantize_per_token": [(calling(library.quantize_per_token, *NIBBLE), X, SCALES, ZEROS)],
    "dequantize_per_token": [
        (calling(library.dequantize_per_token, *BYTE, torch.float32), levels(4, 6), SCALES, ZEROS)
    ],
    "quantize_per_channel_group": [
        (calling(library.quantize_per_channel_group, *NIBBLE, 6), X, SCALES, ZEROS)
    ],
    "dequantize_per_channel_group": [
        (
            calling(library.dequantize_per_channel_group, *BYTE, 6, torch.float32),
            *(levels(4, 6), SCALES, ZEROS),
        )
    ],
}
CASES = {f"quantized_decomposed::{name}": cases for name, cases in _LIBRARY_CASES.items()} | {
    "aten::fake_quantize_per_tensor_affine": [
        (calling(torch.fake_quantize_per_tensor_affine, 0.1, 3, -8, 7), x)
        for x in (HALVES, X.half(), X.double())
    ],
    "aten::fake_quantize_per_tensor_affine.tensor_qparams": [
        (calling(torch.fake_quantize_per_tensor_affine, 0, high), HALVES + 0.01, SCALE, ZERO)
        for high in (15, 255, 65535)
    ],
    "aten::fake_quantize_per_channel_affine": [
        (calling(torch.fake_quantize_per_channel_affine, 0, -8, 7), X, SCALES[:, 0], zeros[:, 0])
        for zeros in (ZEROS, ZEROS + 0.3)
    ],
    "aten::_int_mm": [
        (torch._int_mm, levels(20, 64), levels(64, 8)),
        (torch._int_mm, torch.full((2, 64), 255).byte(), torch.full((64, 8), 127).char()),
    ],
    "aten::_weight_int8pack_mm": [
        (
            torch._weight_int8pack_mm,
            torch.randn(2, 32).to(kind),
            levels(4, 32),
            SCALES[:, 0].to(kind),
        )
        for kind in (torch.float32, torch.bfloat16)
    ],
    "aten::_weight_int4pack_mm_for_cpu": [
        int4_case(80, torch.float32),
        int4_case(16, torch.bfloat16),
        int4_case(128, torch.float16),
    ],
    "aten::_scaled_mm_v2": [(by_recipe, *MATRICES, SCALE)],
    "aten::_scaled_mm": [
        (to_float, *MATRICES, SCALE, SCALE * 3, torch.randn(32)),
        (to_float, *MATRICES, torch.rand(5, 1), torch.rand(1, 32)),
        (
            lambda *args: scaled_product(*args[:4], None, args[4]).float(),
            *MATRICES,
            *[SCALE * 5] * 3,
        ),
    ],
}
RIGHT_WITHOUT = {"quantized_decomposed::dequantize_per_tensor"}
