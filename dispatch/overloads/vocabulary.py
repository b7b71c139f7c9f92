"""What the overloads are written with."""

import functools
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, cast

import onnx_ir as ir
import torch
from onnxscript import opset18

from dispatch._torch import internals
from dispatch._torch.internals import decomposition_of
from dispatch.graph.builder import FULL_PRECISION_CAST

# A traced ONNX value. It has Python's arithmetic operators, which its static type lacks.
Value = Any
Tensor = torch.Tensor
Function = TypeVar("Function", bound=Callable[..., Any])

op: Any = opset18
aten: Any = torch.ops.aten

BOOL, INT32, INT64 = ir.DataType.BOOL, ir.DataType.INT32, ir.DataType.INT64
FLOAT, DOUBLE = ir.DataType.FLOAT, ir.DataType.DOUBLE
HALVES = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)
FLOAT64 = [torch.float64]


def in_full_precision(function: Function) -> Function:
    """Compute half floats in float32, as eager does, and round once at the end."""

    @functools.wraps(function)
    def widened(*args: Any, **kwargs: Any) -> Value:
        dtype = next(item.dtype for item in args if isinstance(item, ir.Value))
        if dtype not in HALVES:
            return op.Cast(function(*args, **kwargs), to=dtype)
        args = tuple(
            _marked_cast(item, FLOAT) if getattr(item, "dtype", None) is dtype else item
            for item in args
        )
        return _marked_cast(function(*args, **kwargs), dtype)

    return cast(Function, widened)


def _marked_cast(x: Value, dtype: ir.DataType | None) -> Value:
    """Cast so that a repaired neighbour may share the cast."""
    result = op.Cast(x, to=dtype)
    if result is not x and result.producer().op_type == "Cast":
        result.producer().meta[FULL_PRECISION_CAST] = True
    return result


def is_infinite(x: Value) -> Value:
    """IsInf takes no half floats before opset 20."""
    return op.Equal(op.Abs(x), float("inf"))


def has_sign_bit(x: Value) -> Value:
    """Tell -0.0 from 0.0, which only a division can. ONNX cannot read the sign of a NaN."""
    return x < op.Div(-1, x)


def with_sign_of(magnitude: Value, x: Value) -> Value:
    """Multiply rather than select: ONNX Runtime's Where turns -0.0 into 0.0."""
    return magnitude * (1 - 2 * op.CastLike(has_sign_bit(x), magnitude))


def size_of(x: Value, dim: int) -> Value:
    """Return one dimension as a tensor of one element."""
    dim %= len(x.shape)
    return op.Shape(x, start=dim, end=dim + 1)


def moved_last(x: Value, *dims: int) -> Value:
    """Transpose, so that these dimensions come last."""
    last = [dim % len(x.shape) for dim in dims]
    return op.Transpose(x, perm=[*(i for i in range(len(x.shape)) if i not in last), *last])


def is_static(*sizes: Any) -> bool:
    """Say whether no size is symbolic."""
    return {int}.issuperset(map(type, sizes))


def in_the_example(size: Any) -> Any:
    """Return a size's value at capture, or None if it depends on the data."""
    return size if is_static(size) else internals.example_value(size)


def as_tensor(value: Any, like: Tensor) -> Tensor:
    """Return a number as a tensor in another's dtype."""
    if isinstance(value, Tensor):
        return value
    return torch.scalar_tensor(value, dtype=like.dtype, device=like.device)


def positions(x: Tensor, dim: int) -> Tensor:
    """Return each element's index along one dimension, in a shape that broadcasts to `x`."""
    trailing = x.ndim - 1 - dim % x.ndim
    return torch.arange(x.shape[dim], device=x.device)[(..., *[None] * trailing)]


def count_of(x: Value, dims: Iterable[int]) -> Value:
    """Return the product of some dimensions, as a tensor of one element."""
    sizes = [size_of(x, dim) for dim in dims]
    return functools.reduce(op.Mul, sizes) if sizes else op.Constant(value_ints=[1])


def by_torch(operator: Any, *args: Any, **kwargs: Any) -> Any:
    """Call torch's own decomposition of an operator, from a decomposition of ours."""
    decomposition = decomposition_of(operator)
    if decomposition is None:
        raise NotImplementedError("this release of torch has no decomposition for it")
    return decomposition(*args, **kwargs)
