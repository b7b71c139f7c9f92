"""Predicts which nodes ONNX Runtime gives to a device, and which tensors it then copies."""

import dataclasses
import math
from collections.abc import Callable, Container, Iterator

import onnx_ir as ir

from dispatch.graph import reading
from dispatch.graph.typed_nodes import TypedNode
from dispatch.graph.values import type_name

_REDUCTIONS = """ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin
ReduceProd ReduceSum ReduceSumSquare"""
# The inputs that a device's kernel reads in the CPU's memory, because they decide its launch.
_HOST_INPUTS = {
    op_type: positions
    for op_types, positions in [
        (f"Reshape Expand Squeeze Unsqueeze Split Tile TopK Trilu CumSum {_REDUCTIONS}", {1}),
        ("If ConstantOfShape", {0}),
        ("Range", {0, 1, 2}),
        ("Slice", {1, 2, 3, 4}),
        ("Pad Resize", {1, 2, 3}),
        ("DFT", {1, 2}),
        ("GroupQueryAttention", {6}),
    ]
    for op_type in op_types.split()
}
READING_SIZES = ("Shape", "Size")
_RANDOM = ("Random", "Bernoulli", "Multinomial", "Dropout")
_HALVES = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)
# A node with a larger constant is not worth running on the CPU.
_SMALL_CONSTANT = 100


@dataclasses.dataclass(frozen=True)
class Device:
    """A provider with memory of its own, at one opset.

    Attributes:
        leaves_sizes: Whether it leaves to the CPU what follows from sizes, kernel or not.
    """

    name: str
    opset: int
    has_kernel: Callable[[TypedNode], bool]
    leaves_sizes: bool

    def runs(self, node: ir.Node) -> bool:
        """Say whether there is a kernel for the node's operator and types."""
        inputs, outputs = (tuple(map(type_name, values)) for values in (node.inputs, node.outputs))
        opset = (node.version or 1) if node.domain else self.opset
        return self.has_kernel(TypedNode(node.domain, node.op_type, opset, inputs, outputs))


def is_host_input(node: ir.Node, position: int) -> bool:
    """Say whether the node reads this input in the CPU's memory, wherever it runs."""
    return position in _HOST_INPUTS.get(node.op_type, ())


class Placement:
    """Where the nodes of one graph run. The graphs inside its nodes have placements of their own.

    Attributes:
        folded: The nodes that read only constants, which the runtime evaluates as it loads.
        on_device: The nodes that run on the device.
        on_cpu: All others, in order.
    """

    def __init__(self, graph: ir.Graph, device: Device, moved: Container[ir.Node] = ()) -> None:
        """`moved` are nodes to count as having a kernel."""
        self.graph = graph
        self.folded: set[ir.Node] = set()
        self.on_device: set[ir.Node] = set()
        self.on_cpu: dict[ir.Node, None] = {}
        # The results of a Shape on the device, and of the nodes on the CPU that follow from one.
        self._from_sizes: set[ir.Value | None] = set()
        for node in graph:
            follows = device.leaves_sizes and not self._from_sizes.isdisjoint(node.inputs)
            if self._is_folded(node):
                self.folded.add(node)
            elif (node in moved or device.runs(node)) and not (follows and self._prefers_cpu(node)):
                self.on_device.add(node)
                self._from_sizes.update(node.outputs if node.op_type in READING_SIZES else ())
            else:
                self.on_cpu[node] = None
                self._from_sizes.update(node.outputs if follows else ())

    def is_constant(self, value: ir.Value) -> bool:
        """Say whether a value is stored. The runtime then puts it wherever it is read."""
        is_stored = value.is_initializer() and not value.is_graph_input()
        return is_stored or value.producer() in self.folded

    def is_made_on_cpu(self, value: ir.Value) -> bool:
        """Say whether a node of this graph writes the value to the CPU's memory."""
        node = value.producer()
        return node in self.on_cpu or (node in self.on_device and node.op_type in READING_SIZES)

    def readers(self, value: ir.Value, on_device: bool) -> list[ir.Node]:
        """Return the nodes that need a value in the device's memory, or in the CPU's."""
        return [
            node
            for node, position in value.uses()
            if node in self.on_device or node in self.on_cpu
            if (node in self.on_device and not is_host_input(node, position)) == on_device
        ]

    def copies(self) -> Iterator[tuple[ir.Value, bool]]:
        """Yield each tensor that a Memcpy node copies, and whether it goes to the device.

        An input that only one side reads is delivered there, and needs no such node.
        """
        for value in self.graph.inputs:
            if self.readers(value, True) and self.readers(value, False):
                yield value, True
        for node in self.graph:
            for value in node.outputs if node not in self.folded else ():
                is_upload = self.is_made_on_cpu(value)
                if self.readers(value, on_device=is_upload):
                    yield value, is_upload

    def _is_folded(self, node: ir.Node) -> bool:
        if node.op_type.startswith(_RANDOM) or reading.bodies(node):
            return False
        if node.op_type == "Shape" and (shape := reading.sizes_of(node.inputs[0])) is not None:
            if all(isinstance(size, int) for size in shape):
                return True
        is_kept = node.op_type == "DequantizeLinear"
        return not is_kept and all(self.is_constant(value) for value in node.inputs if value)

    def _prefers_cpu(self, node: ir.Node) -> bool:
        """The runtime leaves on the CPU what follows from sizes, inputs and small constants."""
        return all(
            value.dtype not in _HALVES
            and (
                (value in self._from_sizes and not is_host_input(node, position))
                or value in self.graph.inputs
                or self._is_small_constant(value)
            )
            for position, value in enumerate(node.inputs)
            if value is not None
        )

    def _is_small_constant(self, value: ir.Value) -> bool:
        shape = value.shape
        is_small = shape is not None and shape.is_static() and _count(shape) <= _SMALL_CONSTANT
        return self.is_constant(value) and is_small


def _count(shape: ir.Shape) -> int:
    return math.prod(shape.numpy())


def of_model(model: ir.Model, device: Device) -> list[Placement]:
    """Return the placement of each graph, the main one first."""
    return [Placement(graph, device) for graph in (model.graph, *model.graph.subgraphs())]
