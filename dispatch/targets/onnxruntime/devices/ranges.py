"""Bounds on the elements of integer tensors, which hold for every input."""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence

import numpy as np
import onnx_ir as ir

from dispatch.fusions.neighbours import number
from dispatch.graph import reading
from dispatch.graph.reading import attribute

# The lowest and the highest number that an element can be.
Range = tuple[int, int]

# No axis is longer: one int32 for each of its positions would fill the largest WebGPU buffer.
_LONGEST = 2**30 - 1
# Each element of the result is an element of the first input.
MOVING = frozenset(
    """Expand Flatten Gather GatherElements GatherND Identity Reshape Slice Split Squeeze Tile
    Transpose Unsqueeze""".split()
)
_ARITHMETIC: dict[str, Callable[[int, int], int]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Min": min,
    "Max": max,
}
_BOUNDED = {"Log": 745.0, **dict.fromkeys(["Sigmoid", "Tanh", "Sin", "Cos", "Softmax"], 1.01)}
_TINY, _ROUNDED_UP = 1e-30, 1.01
_INDICES = {"ArgMax": 0, "ArgMin": 0, "TopK": -1}


class Ranges:
    """The ranges of a model's integer and bool values."""

    def __init__(self, graph: ir.Graph) -> None:
        self._known: dict[ir.Value, Range] = {}
        # For floats: a bound on the size of each finite element.
        self._sizes: dict[ir.Value | None, float] = {}
        for node in reading.all_nodes(graph):
            dtype = None if node.domain else node.outputs[0].dtype
            if dtype is not None and dtype.is_floating_point():
                self._sizes |= dict.fromkeys(node.outputs, self._size_of_node(node))
            # TopK's first result is elements of its input, and only the second is indices.
            outputs = node.outputs[1:] if node.op_type == "TopK" else node.outputs
            results = [value for value in outputs if _of_dtype(value)]
            if results and not node.domain and (found := self._of_node(node)) is not None:
                # What leaves the dtype's range wraps, and may then be any of its numbers.
                self._known |= {value: found for value in results if fits(found, _of_dtype(value))}

    def of(self, value: ir.Value | None) -> Range | None:
        """Return a value's range, or None if it is not made of whole numbers."""
        if value is None or (widest := _of_dtype(value)) is None:
            return None
        if value not in self._known and (array := reading.constant(value)) is not None:
            self._known[value] = (int(array.min()), int(array.max())) if array.size else (0, 0)
        return self._known.get(value, widest)

    def may_have_wrapped(self, result: ir.Value) -> bool:
        """Say whether a node's exact result can lie outside its dtype."""
        return result not in self._known

    def _size(self, value: ir.Value | None) -> float:
        if (found := self.of(value)) is not None:
            return max(map(abs, found))
        array = None if value in self._sizes else reading.constant(value)
        if array is not None and array.size == 1 and np.isfinite(array).all():
            return abs(float(array.item()))
        return self._sizes.get(value, math.inf)

    def _size_of_node(self, node: ir.Node) -> float:
        """PyTorch leaves the integer of a NaN or an infinity undefined, so those do not count."""
        op_type = node.op_type
        if op_type in _BOUNDED:
            return _BOUNDED[op_type]
        if op_type in MOVING or op_type in ("Cast", "Neg", "Abs", "Floor", "Ceil", "Round"):
            found = self._size(node.inputs[0]) + 1
        elif op_type == "Clip" and len(node.inputs) == 3:
            found = max(map(self._size, node.inputs[1:]))
        elif op_type in ("Add", "Sub"):
            found = sum(map(self._size, node.inputs))
        elif op_type == "Mul":
            found = math.prod(max(self._size(value), _TINY) for value in node.inputs)
        elif op_type == "Div" and (divisor := number(node.inputs[1])):
            found = self._size(node.inputs[0]) / abs(divisor)
        else:
            return math.inf
        return found * _ROUNDED_UP

    def _of_node(self, node: ir.Node) -> Range | None:
        op_type, given = node.op_type, [self.of(value) for value in node.inputs]
        if op_type == "Shape":
            return 0, _LONGEST
        if op_type in _INDICES:
            return 0, _length(node, [attribute(node, "axis", _INDICES[op_type])]) - 1
        if op_type == "ConstantOfShape" and (fill := attribute(node, "value")) is not None:
            return int(fill.numpy().item()), int(fill.numpy().item())
        if op_type == "Cast" and given[0] is None:
            size = self._size(node.inputs[0])
            return (-math.ceil(size), math.ceil(size)) if size < math.inf else None
        if op_type in MOVING or op_type in ("Cast", "ReduceMax", "ReduceMin"):
            is_empty = op_type.startswith("Reduce") and not _has_elements(node.inputs[0])
            return None if is_empty else given[0]
        if not given or given[0] is None:
            return None
        (low, high), ranges = given[0], [item for item in given if item is not None]
        if op_type in _ARITHMETIC:
            return functools.reduce(functools.partial(_combined, _ARITHMETIC[op_type]), ranges)
        if op_type in ("Concat", "Where", "Range"):
            return _union({"Concat": ranges, "Where": ranges[1:], "Range": ranges[:2]}[op_type])
        if op_type == "Clip":
            lower, upper = (*given[1:], None, None)[:2]
            raised = _combined(max, (low, high), lower or (low, low))
            return _combined(min, raised, upper or (raised[1], raised[1]))
        if op_type in ("CumSum", "ReduceSum"):
            count = _length(node, reading.integers(node, "axes", 1))
            return min(low * count, 0), max(high * count, 0)
        if op_type == "Neg":
            return -high, -low
        if op_type == "Abs":
            return 0, max(-low, high)
        if op_type in ("Div", "Mod") and ranges[1][0] >= 0:
            # A quotient is no farther from 0 than the dividend, nor a remainder than the divisor.
            reach = ranges[1][1]
            return (min(low, 0), max(high, 0)) if op_type == "Div" else (-reach * (low < 0), reach)
        return None


def fits(inner: Range | None, outer: Range | None) -> bool:
    """Say whether one range lies within another."""
    if inner is None or outer is None:
        return False
    return outer[0] <= inner[0] and inner[1] <= outer[1]


def _of_dtype(value: ir.Value) -> Range | None:
    if not isinstance(value.type, ir.TensorType):
        return None
    dtype = value.type.dtype
    if dtype is ir.DataType.BOOL:
        return 0, 1
    if not dtype.is_integer() or dtype.bitwidth < 8:
        return None
    return int(np.iinfo(dtype.numpy()).min), int(np.iinfo(dtype.numpy()).max)


def _combined(function: Callable[[int, int], int], first: Range, second: Range) -> Range:
    corners = list(itertools.starmap(function, itertools.product(first, second)))
    return min(corners), max(corners)


def _union(ranges: Sequence[Range]) -> Range:
    return min(low for low, _ in ranges), max(high for _, high in ranges)


def _has_elements(value: ir.Value | None) -> bool:
    shape = reading.sizes_of(value)
    return shape is not None and all(isinstance(size, int) and size for size in shape)


def _length(node: ir.Node, axes: Sequence[int] | None) -> int:
    """Return the most elements that some axes of the first input can hold together."""
    shape = reading.sizes_of(node.inputs[0])
    if not shape:
        return 1 if shape == () else 2**63
    sizes = [shape[axis] for axis in axes] if axes else shape
    return math.prod(size if isinstance(size, int) else _LONGEST for size in sizes)
