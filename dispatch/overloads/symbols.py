"""What graphs hold besides tensors: symbolic sizes, the results of `item()`, and tokens."""

import math
from typing import Any

import torch

from dispatch._torch.internals import OpOverload
from dispatch.overloads import elementary
from dispatch.overloads.registering import register
from dispatch.overloads.types import Float, Real
from dispatch.overloads.vocabulary import DOUBLE, INT64, Value, aten, op

_ERROR_CHECK = aten._linalg_check_errors.default
_ROUNDINGS = {
    math.floor: op.Floor,
    math.ceil: op.Ceil,
    math.trunc: op.Identity,
}
_FUNCTIONS = {
    "_sym_sqrt": op.Sqrt,
    "_sym_sin": op.Sin,
    "_sym_cos": op.Cos,
    "_sym_tanh": op.Tanh,
    "_sym_log2": lambda x: op.Log(x) / math.log(2),
    "_sym_tan": elementary.tan,
    "_sym_sinh": elementary.sinh,
    "_sym_cosh": elementary.cosh,
    "_sym_asin": elementary.asin,
    "_sym_acos": elementary.acos,
    "_sym_atan": elementary.atan,
}


@register("torch::sym_float")
def to_float(a: Real) -> Value:
    """Python's floats are float64, and the built-in function makes a float32."""
    return op.Cast(a, to=DOUBLE)


@register("_operator::truediv")
def true_divide(a: Real, b: Real) -> Value:
    """Python divides in float64, and the built-in function in float32."""
    return op.Div(a, b)


@register("aten::_local_scalar_dense")
def item(self: Real) -> Value:
    """A Python number is a float64, an int64 or a bool, whatever tensor it came from."""
    number = op.Reshape(self, [])
    if self.dtype.is_floating_point():
        return op.Cast(number, to=DOUBLE)
    return op.Cast(number, to=INT64) if self.dtype.is_integer() else number


@register("aten::sym_size.int", complex=True)
def size_of_complex(self: Float, dim: int) -> Value:
    """torchlib has no function for complex tensors, whose last axis holds the two parts."""
    return op.Gather(op.Shape(self, end=-1), dim)


@register("builtins::round", when=lambda number, digits=None: digits is None)
def round_to_integer(number: Real, digits: None = None) -> Value:
    """torch has no function for it. Round, like Python, takes a half to the even number."""
    return number if number.dtype is INT64 else op.Cast(op.Round(number), to=INT64)


@register(list(_ROUNDINGS))
def to_integer(a: Real, *, aten_operator: Any) -> Value:
    """Python returns an integer, where the built-in functions keep a float or go through one."""
    if a.dtype is INT64:
        return a
    return op.Cast(_ROUNDINGS[aten_operator](to_float(a)), to=INT64)


@register([f"torch::{name}" for name in _FUNCTIONS])
def function_of_number(a: Real, *, aten_operator: Any) -> Value:
    """torch has no functions for these, which Python computes in float64."""
    return _FUNCTIONS[aten_operator.__name__](to_float(a))


@register("higher_order::with_effects", when=lambda token, effect, *_, **__: effect is _ERROR_CHECK)
def skip_error_check(token: Any, effect: OpOverload, *args: Any, **kwargs: Any) -> list[Value]:
    """Like the assertions that torch removes, this only raises, which a model cannot."""
    return [token, None]


@register(["torch::sym_max", "torch::sym_min"], when=lambda a, b: _is_float(a) or _is_float(b))
def extreme_of_floats(a: Real, b: Real, *, aten_operator: Any) -> Value:
    """The built-in functions take only integers."""
    return (op.Max if aten_operator is torch.sym_max else op.Min)(to_float(a), to_float(b))


def _is_float(number: Any) -> bool:
    return isinstance(number, float | torch.SymFloat)
