"""Elementwise nodes, on each dtype's edge values."""

import numpy as np
import torch

from tests.legalising.cases import Case, Constant, edges, normal, pairs

FLOATS = edges()
SCALES, POINTS = np.float32([0.5, 0.1, 2, 1]), np.int8([0, -100, 7, 127])
INTEGERS = (np.int8, np.uint8, np.int32, np.int64)
# ONNX Runtime's Where may turn a -0.0 that it picks into 0.0.
CHOOSES = {"signed_zeros": False}


def eager(function, **keywords):
    """ONNX Runtime's own activations are approximate, and some lose NaN or infinity."""
    return lambda *arrays: function(*map(torch.from_numpy, arrays), **keywords).numpy()


def unary(name, *dtypes, **options):
    return [Case(name, edges(dtype), **options) for dtype in dtypes or [np.float32]]


def binary(name, *dtypes, **options):
    return [Case(name, *pairs(dtype), **options) for dtype in dtypes or [np.float32]]


def remainders(dtype, function, fmod):
    left, right = pairs(dtype)
    return Case("Mod", left, right[right != 0], fmod=fmod, truth=function)


F = torch.nn.functional
CASES = {
    "negation_by_product": unary("Neg", np.float32, np.int64),
    "reciprocal_by_division": unary("Reciprocal"),
    "difference_by_sum": binary("Sub", np.float32, np.uint8, np.int64),
    "sum_by_difference": binary("Add", np.float32, np.uint8, np.int64),
    "sum_in_pairs": [
        Case("Sum", *pairs(), FLOATS, truth=lambda a, b, c: a + b + c),
        Case("Mean", normal(3), normal(3) + 1, normal(3) * 2),
    ],
    "magnitude_by_sign": unary("Abs", np.float32, *INTEGERS),
    "sign_by_comparisons": unary("Sign", np.float32, *INTEGERS, truth=np.sign),
    "extreme_by_choice": [
        *binary("Max", np.float32, np.int64, truth=np.maximum, opset=11, **CHOOSES),
        *binary("Min", np.float32, np.int32, truth=np.minimum, opset=11, **CHOOSES),
    ],
    "ceiling_by_floor": unary("Ceil"),
    "floor_by_ceiling": unary("Floor"),
    "rounding_by_floor": unary("Round", np.float32, np.float64, truth=np.round),
    "remainder_by_division": [
        *(remainders(dtype, np.mod, 0) for dtype in INTEGERS),
        remainders(np.int64, np.fmod, 1),
        *binary("Mod", fmod=1, declines=True),
    ],
    "small_power_by_products": [
        Case("Pow", FLOATS, 2.0),
        Case("Pow", FLOATS, 3),
        Case("Pow", FLOATS, 2.5, declines=True),
    ],
    "tangent_by_quotient": [Case("Tan", normal(9))],
    "cast_to_named_type": [Case("CastLike", normal(5), np.array(1), opset=14)],
    "dropout_outside_training": [
        Case("Dropout", FLOATS, 0.5, False, outputs=2, opset=11),
        Case("Dropout", FLOATS, 0.5, True, opset=11, declines=True),
    ],
    "greater_or_equal": binary("GreaterOrEqual", np.float32, np.int64, opset=11),
    "less_or_equal": binary("LessOrEqual", np.float32, np.int64, opset=11),
    "mirrored_comparison": binary("Greater") + binary("Less"),
    "equality_by_order": binary("Equal", np.float32, np.int64, bool),
    "nan_by_inequality": unary("IsNaN"),
    "infinity_by_equality": [
        *unary("IsInf"),
        *unary("IsInf", detect_negative=0),
        *unary("IsInf", detect_positive=0),
    ],
    "negation_by_equality": unary("Not", bool),
    "logic_by_counting": [case for name in ("And", "Or", "Xor") for case in binary(name, bool)],
    "choice_by_product": [
        Case("Where", edges(bool)[:, None, None], *pairs(dtype), truth=np.where)
        for dtype in (bool, np.uint8, np.int64)
    ],
    "choice_by_index": [Case("Where", edges(bool)[:, None, None], *pairs(), truth=np.where)],
    "complement_by_difference": unary("BitwiseNot", *INTEGERS, opset=17),
    "low_bits_by_remainder": [
        Case("BitwiseAnd", edges(np.int64), 255, opset=11),
        Case("BitwiseAnd", edges(np.int8), Constant(127, np.int8), declines=True),
        Case("BitwiseAnd", edges(np.int64), 6, declines=True),
    ],
    "logic_bit_by_bit": [
        case
        for name in ("BitwiseAnd", "BitwiseOr", "BitwiseXor")
        for case in binary(name, *INTEGERS, np.uint64, opset=11)
    ],
    "rectifier_by_maximum": unary("Relu", np.float32, np.int64, truth=eager(F.relu), **CHOOSES),
    "leaky_rectifier": unary(
        "LeakyRelu", alpha=0.25, truth=eager(F.leaky_relu, negative_slope=0.25), **CHOOSES
    ),
    "rectifier_with_slopes": [Case("PRelu", FLOATS, np.float32([0.25]), truth=eager(F.prelu))],
    "rectifier_with_threshold": unary("ThresholdedRelu", alpha=1.5),
    "exponential_unit": unary("Elu", alpha=2.0, truth=eager(F.elu, alpha=2.0), **CHOOSES),
    "scaled_exponential_unit": unary("Selu", truth=eager(F.selu), **CHOOSES),
    "smooth_exponential_unit": [
        case
        for alpha in (2.0, -2.0)
        for case in unary(
            "Celu", alpha=alpha, truth=eager(F.celu, alpha=alpha), opset=11, **CHOOSES
        )
    ],
    "sigmoid_by_exponential": unary("Sigmoid", truth=eager(F.sigmoid)),
    "hard_sigmoid": unary("HardSigmoid", alpha=1 / 6, truth=eager(F.hardsigmoid)),
    "hard_swish": unary("HardSwish", opset=13, truth=eager(F.hardswish)),
    "swish": unary("Swish", written=24, truth=eager(F.silu), **CHOOSES),
    "softplus": unary("Softplus", np.float32, truth=eager(F.softplus)),
    "softsign": unary("Softsign"),
    "mish": unary("Mish", opset=17, truth=eager(F.mish)),
    "gelu": [Case("Gelu", normal(40), approximate=kind, written=20) for kind in ("none", "tanh")],
    "clip_by_extremes": [
        Case("Clip", FLOATS, -1.0, 2.0, truth=np.clip),
        Case("Clip", FLOATS, 2.0, 1.0, truth=np.clip),
        Case("Clip", edges(np.int64), None, 5, opset=11, truth=np.clip),
    ],
    "quantisation_by_rounding": [
        Case("QuantizeLinear", normal(3, 4) * 20, SCALES, POINTS, opset=11),
        Case("QuantizeLinear", np.float32([-1, 0.25, 0.75, 1e4]), 0.5),
    ],
    "dequantisation_by_product": [
        Case("DequantizeLinear", normal(4, 3, dtype=np.int8), SCALES, POINTS, axis=0, opset=11),
        Case("DequantizeLinear", edges(np.uint8), 0.5),
    ],
    "hyperbolic_tangent": unary("Tanh", truth=np.tanh),
}
