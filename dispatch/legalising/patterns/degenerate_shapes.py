"""Patterns for nodes on no axes or no elements. OpenVINO takes an empty constant for a scalar."""

from typing import Any

import numpy as np
import onnx_ir as ir

from dispatch.graph.values import array_of, op
from dispatch.legalising.pattern import pattern
from dispatch.targets.protocol import TypedNode


@pattern("Expand")
def expansion_to_no_axes(x: Any, shape: Any, *, node: TypedNode) -> Any:
    """Broadcasting with the shape of a scalar changes nothing."""
    if node.shape(1) != (0,):
        raise NotImplementedError("the shape has axes")
    return x


@pattern("Identity")
def empty_constant_by_filling(x: Any) -> Any:
    """A tensor with no elements is told by its shape alone."""
    array = array_of(x)
    if array is None or array.size:
        raise NotImplementedError("it is not an empty constant")
    return op.ConstantOfShape(list(array.shape), value=ir.tensor(np.zeros(1, array.dtype)))
