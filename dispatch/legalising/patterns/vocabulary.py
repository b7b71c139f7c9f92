"""What the patterns are written with. Each reader declines where it cannot tell."""

import functools
import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from dispatch.graph import evaluation
from dispatch.graph.reading import sizes_of
from dispatch.graph.values import array_of, op

BOOL, INT32, INT64 = ir.DataType.BOOL, ir.DataType.INT32, ir.DataType.INT64
FLOAT, DOUBLE = ir.DataType.FLOAT, ir.DataType.DOUBLE
# A Slice's end that no axis reaches.
END = 2**63 - 1

# The operators with which overloads compute axes and lengths from constants.
_FOLDED = frozenset("Add Sub Mul Div Neg Less Equal Where Reshape Range Concat".split())


def known(value: Any) -> NDArray[Any] | None:
    """Return the contents of a constant, or of a vector of integers made from constants."""
    array, producer = array_of(value), value.producer()
    if array is not None or producer is None or value.dtype not in (INT64, BOOL):
        return array
    if producer.op_type == "Size":
        sizes: Any = sizes_of(producer.inputs[0])
        return np.asarray(math.prod(sizes)) if sizes is not None and is_static(*sizes) else None
    if producer.op_type == "Identity":
        return known(producer.inputs[0])
    if producer.op_type not in _FOLDED or len(value.shape or ()) > 1:
        return None
    arrays = []
    for given in producer.inputs:
        if (array := known(given)) is None or array.ndim > 1:
            return None
        arrays.append(array)
    results = evaluation.evaluate(producer, arrays)
    return results[0] if results else None


def folded(value: Any) -> Any:
    """Return a constant for what is made from constants. Shapes are inferred only from those."""
    array = known(value)
    return value if array is None else op.Constant(value=ir.tensor(array))


def numbers_of(value: Any) -> list[Any]:
    """Return a constant's numbers as a flat list, and none for an omitted input."""
    if value is None:
        return []
    if (array := known(value)) is None:
        raise NotImplementedError("an input is not constant")
    return list(array.ravel().tolist())


def rank_of(x: Any) -> int:
    """Return the number of axes."""
    if x.shape is None:
        raise NotImplementedError("the rank is not known")
    return len(x.shape)


def is_static(*sizes: Any) -> bool:
    """Say whether every size is a number."""
    return all(type(size) is int for size in sizes)


def size_of(x: Any, axis: int) -> Any:
    """Return one size as a vector of one element."""
    return op.Shape(x, start=axis, end=axis + 1 or None)


def length_of(x: Any, axis: int) -> Any:
    """Return one size as a scalar."""
    return op.Gather(size_of(x, axis), 0)


def count_of(x: Any, axes: Iterable[int]) -> Any:
    """Return the product of some sizes as a vector of one element."""
    sizes = [size_of(x, axis) for axis in axes]
    return folded(functools.reduce(op.Mul, sizes)) if sizes else op.Constant(value_ints=[1])


def reshaped(x: Any, *parts: Any) -> Any:
    """Reshape to the sizes in these vectors, of which any may be 0."""
    return op.Reshape(x, folded(op.Concat(*parts, axis=0)), allowzero=1)


def swapped_with_last(x: Any, axis: int) -> Any:
    """Exchange an axis with the last. Doing so again undoes it."""
    order = list(range(rank_of(x)))
    order[axis], order[-1] = order[-1], order[axis]
    return x if order == sorted(order) else op.Transpose(x, perm=order)


def filled(like: Any, number: float, shape: Any) -> Any:
    """Return a tensor of one number, in another's dtype."""
    return op.Expand(op.CastLike(number, like), shape)


def is_float(x: Any) -> bool:
    """Say whether a tensor has a floating-point dtype."""
    return bool(x.dtype.is_floating_point())


def require_full_precision(x: Any) -> None:
    """Decline half floats, which each step would round. Widening brings them back as float32."""
    if x.dtype not in (FLOAT, DOUBLE):
        raise NotImplementedError("it needs float32 or float64")
