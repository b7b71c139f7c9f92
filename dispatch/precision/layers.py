"""Finds the layers that can be narrowed. A layer is one weight with every node that reads it."""

import dataclasses
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from dispatch.diagnostics.record import Location
from dispatch.graph import reading
from dispatch.graph.reading import attribute, sizes_of
from dispatch.graph.writing import LAYER_NAME
from dispatch.matching.locations import LazyLocation

_FLOATS = (ir.DataType.DOUBLE, ir.DataType.FLOAT, ir.DataType.FLOAT16, ir.DataType.BFLOAT16)
# The nodes that unpack a smaller weight would take more room than it does.
_FEWEST_ELEMENTS = 64


@dataclasses.dataclass(eq=False)
class Layer:
    """A weight, seen as a matrix with one row for each output.

    Attributes:
        is_transposed: Whether the file holds that matrix transposed, as MatMul reads it.
        products: The MatMul and Gemm nodes that multiply their first input by the matrix.
        lookups: The Gather nodes that take rows of it.
        others: The remaining readers, such as convolutions.
    """

    weight: ir.Value
    is_transposed: bool
    products: list[ir.Node]
    lookups: list[ir.Node]
    others: list[ir.Node]

    @property
    def readers(self) -> list[ir.Node]:
        """Every node that computes with the weight."""
        return [*self.products, *self.lookups, *self.others]

    @property
    def tensor(self) -> ir.TensorProtocol:
        """The weight's values."""
        assert self.weight.const_value is not None
        return self.weight.const_value

    @property
    def width(self) -> int:
        """The length of the matrix's rows."""
        shape = self.tensor.shape.numpy()
        if any(node.op_type in ("Conv", "ConvTranspose") for node in self.others):
            return self.tensor.size // shape[0]
        return shape[0] if self.is_transposed else shape[-1]

    @property
    def location(self) -> Location:
        """Where the user's model first uses the weight."""
        origin = self.readers[0].meta.get("node")
        return LazyLocation.of(origin).location() if origin else Location()

    @property
    def name(self) -> str:
        """The module that uses the weight, or else the weight's name in the file."""
        return self.weight.meta.get(LAYER_NAME) or self.location.module or str(self.weight.name)

    def matrix(self) -> NDArray[Any]:
        """Return the matrix in float32."""
        array = self.tensor.numpy().astype(np.float32, copy=False)
        return array.T if self.is_transposed else array.reshape(-1, self.width)


def of(model: ir.Model) -> dict[str, Layer]:
    """Return the layers by their weights' names, in the order in which they run."""
    found: dict[str, Layer] = {}
    for node in reading.all_nodes(model.graph):
        for value in node.inputs:
            if value is not None and value.name not in found and _is_matrix(value, model):
                found[str(value.name)] = _layer(value, model.graph)
    return found


def _is_matrix(value: ir.Value, model: ir.Model) -> bool:
    tensor = reading.stored(value)
    if tensor is None or not reading.is_weight(value) or value.graph is not model.graph:
        return False
    is_large = tensor.size >= _FEWEST_ELEMENTS and max(tensor.shape.numpy()) < tensor.size
    return is_large and tensor.dtype in _FLOATS and not value.is_graph_output()


def _layer(weight: ir.Value, graph: ir.Graph) -> Layer:
    readers = list(weight.consumers())
    if weight.dtype is not ir.DataType.FLOAT or len(sizes_of(weight) or ()) != 2:
        return Layer(weight, False, [], [], readers)
    if all(_multiplies(node, weight, graph) == "columns" for node in readers):
        return Layer(weight, True, readers, [], [])
    layer = Layer(weight, False, [], [], [])
    for node in readers:
        result = node.outputs[0]
        if _multiplies(node, weight, graph) == "rows":
            layer.products.append(node)
        elif _is_lookup(node, weight, graph):
            layer.lookups.append(node)
        elif _is_transpose(node) and all(
            _multiplies(later, result, graph) == "columns" for later in result.consumers()
        ):
            layer.products += result.consumers()
        else:
            layer.others.append(node)
    return layer


def _multiplies(node: ir.Node, matrix: ir.Value, graph: ir.Graph) -> str | None:
    """Say whether a node gives one output for each of a matrix's "rows" or "columns"."""
    if node.graph is not graph or not reading.made_by(node.outputs[0], "MatMul", "Gemm"):
        return None
    is_plain = attribute(node, "alpha", 1) == attribute(node, "beta", 1) == 1
    if not is_plain or attribute(node, "transA") or not sizes_of(node.inputs[0]):
        return None
    if node.inputs[1] is not matrix or node.inputs.count(matrix) > 1:
        return None
    return "rows" if attribute(node, "transB") else "columns"


def _is_lookup(node: ir.Node, table: ir.Value, graph: ir.Graph) -> bool:
    if node.graph is not graph or not reading.made_by(node.outputs[0], "Gather"):
        return False
    is_by_row = node.inputs[0] is table and attribute(node, "axis", 0) == 0
    return is_by_row and sizes_of(node.inputs[1]) is not None


def _is_transpose(node: ir.Node) -> bool:
    is_swap = node.op_type == "Transpose" and list(attribute(node, "perm", [1, 0])) == [1, 0]
    return is_swap and not node.outputs[0].is_graph_output()
