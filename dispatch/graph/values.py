"""ONNX values as traced functions see them: typed, and with Python's arithmetic operators."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray
from onnxscript import opset18

op: Any = opset18


def _binary(op_type: str, reflected: bool = False) -> Callable[..., Any]:
    def method(self: ir.Value, other: Any) -> Any:
        return getattr(op, op_type)(*((other, self) if reflected else (self, other)))

    return method


class Value(ir.Value):
    """A value that the recorder made.

    Attributes:
        array: Its contents, if it is a constant.
        unrounded: The Python numbers behind a constant that got its type only by default.
    """

    array: NDArray[Any] | None = None
    unrounded: NDArray[Any] | None = None

    __add__, __radd__ = _binary("Add"), _binary("Add", True)
    __sub__, __rsub__ = _binary("Sub"), _binary("Sub", True)
    __mul__, __rmul__ = _binary("Mul"), _binary("Mul", True)
    __truediv__, __rtruediv__ = _binary("Div"), _binary("Div", True)
    __and__, __or__ = _binary("And"), _binary("Or")
    __pow__, __matmul__ = _binary("Pow"), _binary("MatMul")
    __lt__, __le__ = _binary("Less"), _binary("LessOrEqual")
    __gt__, __ge__ = _binary("Greater"), _binary("GreaterOrEqual")
    __hash__ = ir.Value.__hash__

    def __ne__(self, other: object) -> Any:
        return op.Not(op.Equal(self, other))

    def __neg__(self) -> Any:
        return op.Neg(self)

    def __mod__(self, other: Any) -> Any:
        return op.Mod(self, other, fmod=bool(self.dtype and self.dtype.is_floating_point()))

    @property
    def rank(self) -> int | None:
        """The number of dimensions, if it is known."""
        return None if self.shape is None else len(self.shape)


def array_of(value: ir.Value | None) -> NDArray[Any] | None:
    """Return a constant's contents."""
    return getattr(value, "array", None)


def convert(array: NDArray[Any], dtype: ir.DataType) -> NDArray[Any]:
    """Convert numbers as a Cast does: floats overflow to infinity, and integers wrap."""
    with np.errstate(all="ignore"):
        return array.astype(dtype.numpy())


@functools.cache
def tensor_type(dtype: ir.DataType) -> str:
    """Spell a tensor type as ONNX schemas do."""
    return f"tensor({dtype.name.lower()})"


def type_name(value: ir.Value | None) -> str | None:
    """Spell a value's type as ONNX schemas do."""
    if value is None or value.type is None:
        return None
    name = tensor_type(value.type.dtype)
    return f"seq({name})" if type(value.type) is ir.SequenceType else name


def element_type(name: str) -> ir.DataType:
    """Return the dtype in a type that is spelled as in ONNX schemas."""
    return ir.DataType[name.rpartition("(")[2].rstrip(")").upper()]


def parse_type(name: str) -> ir.TypeProtocol:
    """Undo `type_name`."""
    tensor = ir.TensorType(element_type(name))
    return ir.SequenceType(tensor) if name.startswith("seq(") else tensor
