"""Bits, comparisons, division, elementary functions, integers, windows and symbols."""

import math

import torch

from tests.helpers import tensor
from tests.overloads.cases import DYNAMIC
from tests.overloads.cases.operands import (
    aten,
    big,
    calls,
    inf,
    joined,
    mask,
    nan,
    odd,
    places,
    rows,
    unit,
    whole,
    wide,
    x,
    y,
)

octets = tensor(torch.uint8) * 28
counts = tensor(torch.uint8)
tenths = torch.tensor([1.0, -2.0, 1e18], dtype=torch.float64)


def sized(function):
    """Call a function of a tensor's dynamic first size, and make its result a tensor."""
    return [(lambda x: x.new_zeros(1, dtype=torch.float64) + function(x.shape[0]), x, DYNAMIC)]


def window(name, *args):
    return [(lambda x: x[:, :1] * getattr(aten, name)(*args, dtype=x.dtype), wide)]


# torch.export admits most functions of sizes only inside an operator's decomposition.
LIBRARY = torch.library.Library("testing", "FRAGMENT")
LIBRARY.define("add_function_of_size(Tensor x, str name) -> Tensor")
LIBRARY.impl(
    "add_function_of_size",
    lambda x, name: x + getattr(torch, f"_sym_{name}")(x.shape[0] / 7),
    "CompositeImplicitAutograd",
)


def function_of_size(name):
    return [(lambda x: torch.ops.testing.add_function_of_size(x, name), wide, DYNAMIC)]


def with_error_check(x, info):
    aten._linalg_check_errors(info, "inv", is_matrix=True)
    # Only a program that torch itself makes functional has effects, as one with a cond is.
    return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))


FUNCTIONS_OF_SIZES = "sqrt sin cos tanh log2 tan sinh cosh asin acos atan".split()

CASES = joined(
    calls(
        ("logical_or logical_xor", whole, x),
        ("signbit", whole[0, 0]),
        ("threshold", whole * 0, -0.5, 1.5),
        ("view.dtype view_copy.dtype", odd, torch.int32),
        ("view.dtype", wide, torch.uint8),
        ("view.dtype", whole.to(torch.int8).abs(), torch.float16),
        ("frexp.Tensor sign angle", odd),
        ("clamp clamp_min clamp_max", odd, 0.5),
        ("clamp", odd, None, 1),
        ("clamp", odd, 2, 1),
        ("clamp", odd, nan, 1),
        ("fmax prims::fmax fmin prims::fmin", odd, y),
        ("isclose", whole, whole + 1, 0.3),
        ("remainder.Tensor floor_divide", tenths, torch.full_like(tenths, 0.1)),
        ("remainder.Scalar floor_divide.Scalar", tenths, 0.1),
        ("remainder.Scalar_Tensor", 1.0, tenths / 10),
        ("div.Tensor_mode div.Scalar_mode", big, 3, {"rounding_mode": "floor"}),
        (
            "div.Tensor_mode",
            torch.tensor([3.0, 6]).half(),
            torch.tensor([0.3, 0.6]).half(),
            {"rounding_mode": "trunc"},
        ),
        ("gcd prims::gcd", whole, whole.flip(1)),
        ("linspace.Tensor_Tensor", x[0, 0], x[0, 1], 50, {"dtype": torch.int16}),
        ("linspace", -200.0, 430.0, 50, {"dtype": torch.bfloat16}),
        ("logspace", -2.0, 4.3, 50, {"dtype": torch.bfloat16}),
        ("arange", 3.5, {"dtype": torch.int64}),
        ("linspace.Tensor_Scalar", x[0, 0], -3.0, 50, {"dtype": torch.int16}),
        ("linspace.Scalar_Tensor", 4.3, x[0, 1], 50, {"dtype": torch.int16}),
        ("where.Scalar", mask, 0.1, -inf),
        ("where.Scalar", mask, 2**40, True),
        ("pow.Tensor_Scalar", odd, 0.5),
        ("pow.Tensor_Scalar", odd, -0.5),
        ("selu elu celu leaky_relu hardsigmoid hardswish", wide * 1e-1),
        ("tan atan sinh cosh asinh prims::tan prims::atan prims::sinh prims::cosh", wide),
        ("asin acos atanh prims::asin prims::acos prims::atanh prims::asinh", unit),
        ("acosh prims::acosh", wide.abs() + 1),
        ("atan2", whole * 0, whole),
        ("atan2 prims::atan2", wide, y.double()),
        ("hypot prims::hypot", odd * 1e30, y * 1e30),
        ("logaddexp logaddexp2", x * 100, odd),
        ("log_sigmoid", x * 100),
        ("logit", odd, 0.1),
        ("addcmul", *torch.tensor([[-1e4], [100.0625], [100.0]]).half()),
        ("addcdiv", *torch.tensor([[-1e4], [30016], [3.0]]).half()),
        ("signbit", odd.nan_to_num()),
        ("copysign.Tensor", x, odd.nan_to_num()),
        ("copysign.Scalar", x, -0.0),
        ("floor ceil round trunc", big),
        ("trunc", odd),
        ("bitwise_left_shift.Tensor __lshift__.Tensor", octets, counts),
        ("bitwise_right_shift.Tensor __rshift__.Tensor", octets, counts),
        ("bitwise_left_shift.Tensor_Scalar __lshift__.Scalar", octets, 3),
        ("bitwise_right_shift.Tensor_Scalar __rshift__.Scalar", whole, 3),
        ("bitwise_left_shift.Scalar_Tensor bitwise_right_shift.Scalar_Tensor", 77, counts),
        ("pow.Tensor_Tensor", big, places + 2),
        ("pow.Tensor_Tensor", whole[:1, :1], torch.randint(-2, 9, (128, 128))),
        ("pow.Tensor_Tensor", whole[0, :, None] * 9, torch.randint(40, (4, 4096))),
        ("floor_divide remainder.Tensor", torch.randn(128, 128) * 99, torch.randn(128)),
        ("floor_divide floor_divide.Scalar remainder.Scalar", torch.arange(-8192.0, 8192), 0.1),
        ("logaddexp", odd, odd),
        ("hypot", odd, odd.flip(0)),
        ("pow.Tensor_Scalar", big, 5),
        ("pow.Scalar", 7, places + 20),
    ),
    {
        "aten::nextafter": [(lambda a, b: (torch.nextafter(a, b) - a) * 1e9, x, y)],
        "aten::log1p": [(lambda x: torch.log1p(x * 1e-9) * 1e9, x), (torch.log1p, odd - 1)],
        "aten::expm1": [(lambda x: torch.expm1(x * 1e-9) * 1e9, x), (torch.expm1, odd * 20)],
        "aten::special_expm1": [(lambda x: torch.special.expm1(x * 1e-9) * 1e9, x)],
        "aten::arange": [(lambda x: x[0, 0] + torch.arange(3.000000001), x)],
        "aten::arange.start": [
            (lambda x: x[0, 0] + torch.arange(0.1, 1.1), x),
            (lambda x: torch.arange(1.0, x.shape[0], dtype=torch.int64), x, DYNAMIC),
        ],
        "aten::arange.start_step": [
            (lambda x: x[0, 0] + torch.arange(0.1, 1.1, 0.1), x),
            (lambda x: torch.arange(x.shape[0], -2, -1.0, dtype=torch.int64), x, DYNAMIC),
        ],
        "aten::bartlett_window": window("bartlett_window", 5),
        "aten::bartlett_window.periodic": window("bartlett_window", 5, False),
        "aten::blackman_window": window("blackman_window", 1),
        "aten::blackman_window.periodic": window("blackman_window", 5, False),
        "aten::hamming_window": window("hamming_window", 4),
        "aten::hamming_window.periodic": window("hamming_window", 4, False),
        "aten::hamming_window.periodic_alpha": window("hamming_window", 4, False, 0.6),
        "aten::hamming_window.periodic_alpha_beta": window("hamming_window", 4, True, 0.6, 0.3),
        "aten::hann_window": window("hann_window", 1),
        "aten::kaiser_window": window("kaiser_window", 4),
        "aten::kaiser_window.periodic": window("kaiser_window", 4, False),
        "aten::kaiser_window.beta": window("kaiser_window", 4, False, 5.0),
        "aten::_local_scalar_dense": [
            (lambda x: x * aten._local_scalar_dense(x[0, 0]), wide + 1e-9)
        ],
        "higher_order::with_effects": [(with_error_check, x, rows[1].int())],
        "_operator::mod": sized(lambda n: -n % 2),
        "_operator::floordiv": sized(lambda n: -n // 2),
        "_operator::truediv": sized(lambda n: n / 7),
        "_operator::lshift": sized(lambda n: n << 2),
        "_operator::rshift": sized(lambda n: n >> 1),
        "builtins::round": sized(lambda n: round(n * 1.5)),
        "math::floor": sized(lambda n: math.floor(n * 16777217.5)),
        "math::ceil": sized(lambda n: math.ceil(n * 16777217.5)),
        "math::trunc": sized(lambda n: math.trunc(n * -16777217.5)),
        "torch::sym_float": sized(lambda n: n * 0.1),
        **{f"torch::_sym_{name}": function_of_size(name) for name in FUNCTIONS_OF_SIZES},
    },
)
# These supplements serve targets that lack a float64 kernel.
RIGHT_WITHOUT = {"aten::tan", "aten::where.Scalar"}
# The built-in function is within the tolerance, but has only float32's digits.
RIGHT_WITHOUT |= {"aten::selu"}
