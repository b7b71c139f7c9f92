"""What graphs hold besides tensors: symbolic sizes, the results of `item()`, and tokens."""

import math
from collections.abc import Callable
from typing import Any

import torch

from dispatch.overloads import elementary
from dispatch.overloads.registering import SUPPLEMENTS, UNTYPED, emits
from dispatch.overloads.vocabulary import DOUBLE, INT64, Value, aten, op

_ERROR_CHECK = aten._linalg_check_errors.default


@emits("torch::sym_float")
def to_float(a: Value) -> Value:
    return op.Cast(a, to=DOUBLE)


@emits("_operator::truediv")
def true_divide(a: Value, b: Value) -> Value:
    return op.Div(a, b)


@emits("_local_scalar_dense")
def item(self: Value) -> Value:
    number = op.Reshape(self, [])
    if self.dtype.is_floating_point():
        return op.Cast(number, to=DOUBLE)
    return op.Cast(number, to=INT64) if self.dtype.is_integer() else number


@emits("sym_size.int", complex=True)
def size_of_complex(self: Value, dim: int) -> Value:
    return op.Gather(op.Shape(self, end=-1), dim)


@emits("builtins::round", when=lambda number, digits=None: digits is None)
def round_to_integer(number: Value, digits: None = None) -> Value:
    return number if number.dtype is INT64 else op.Cast(op.Round(number), to=INT64)


def _register_unary(target: Any, emit: Callable[[Value], Value], to: int) -> None:
    def of_number(a: Value) -> Value:
        return a if a.dtype is INT64 is to else op.Cast(emit(to_float(a)), to=to)

    UNTYPED.add(of_number)
    SUPPLEMENTS.register(target, of_number)


for _target, _emit in {
    math.floor: op.Floor,
    math.ceil: op.Ceil,
    math.trunc: op.Identity,
    torch.sym_int: op.Identity,
}.items():
    _register_unary(_target, _emit, INT64)

for _name, _emit in {
    "sqrt": op.Sqrt,
    "sin": op.Sin,
    "cos": op.Cos,
    "tanh": op.Tanh,
    "log2": lambda x: op.Log(x) / math.log(2),
    **{name: getattr(elementary, name) for name in "tan sinh cosh asin acos atan".split()},
}.items():
    _register_unary(getattr(torch, f"_sym_{_name}"), _emit, DOUBLE)


@emits("higher_order::with_effects", when=lambda token, effect, *_, **__: effect is _ERROR_CHECK)
def skip_error_check(token: Value, *args: Any, **kwargs: Any) -> list[Value]:
    """Like the assertions that torch removes, this only raises, which a model cannot."""
    return [token, None]
