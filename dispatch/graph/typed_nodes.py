"""An ONNX node reduced to plain, hashable data: what a target is asked about."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import onnx_ir as ir
from numpy.typing import NDArray

from dispatch.graph.reading import made_by, sizes_of
from dispatch.graph.values import Value, array_of, tensor_type, type_name

# Larger constants are data. Shapes, axes, scales and bounds are all smaller.
MOST_ELEMENTS = 64

Shape = tuple[int | str | None, ...] | None

_KIND = ir.AttributeType
_SINGLE = (_KIND.INT, _KIND.FLOAT, _KIND.STRING)
_LISTS = (_KIND.INTS, _KIND.FLOATS, _KIND.STRINGS)


class TensorAttribute(NamedTuple):
    """An attribute that is a tensor. `values` is flat, and None for a large one."""

    type: str
    shape: tuple[int, ...]
    values: tuple[Any, ...] | None


class TypedNode(NamedTuple):
    """An ONNX node reduced to what decides whether it can run, and how fast.

    Attributes:
        opset: The version of the node's domain that the model imports.
        inputs: A type such as `tensor(float)` for each input, or None for an omitted one.
        outputs: The same for the outputs.
        attributes: Sorted (name, value) pairs. A list is a tuple, and a graph is None.
        shapes: For each input, None or its sizes: a number, a name or None each.
        output_shapes: The same for the outputs.
        constants: For each input that is a constant of at most 64 elements, a number or nested
            tuples of numbers. None for the others.
        bounds: (position, lowest, highest) for each int8 input that a Clip holds within constants.
    """

    domain: str
    op_type: str
    opset: int
    inputs: tuple[str | None, ...]
    outputs: tuple[str | None, ...]
    attributes: tuple[tuple[str, Any], ...] = ()
    shapes: tuple[Shape, ...] = ()
    output_shapes: tuple[Shape, ...] = ()
    constants: tuple[Any, ...] = ()
    bounds: tuple[tuple[int, int, int], ...] = ()

    def attribute(self, name: str, default: Any = None) -> Any:
        """Return an attribute's value, if the node gives it."""
        return dict(self.attributes).get(name, default)

    def shape(self, position: int = 0) -> Shape:
        """Return an input's sizes, if its rank is known."""
        return self.shapes[position] if position < len(self.shapes) else None

    def constant(self, position: int) -> Any:
        """Return an input's numbers, if it is a small constant."""
        return self.constants[position] if position < len(self.constants) else None

    def without_sizes(self) -> "TypedNode":
        """Keep the types and attributes alone."""
        return self._replace(shapes=(), output_shapes=(), constants=())

    def __str__(self) -> str:
        domain = f"{self.domain}::" if self.domain else ""
        return f"{domain}{self.op_type}({', '.join(short(kind) for kind in self.inputs if kind)})"


def short(onnx_type: str) -> str:
    """Spell an ONNX type as torch names dtypes: `tensor(double)` is `float64`."""
    if onnx_type.startswith("seq("):
        return f"[{short(onnx_type[4:-1])}]"
    element = onnx_type.removeprefix("tensor(").removesuffix(")")
    return {"float": "float32", "double": "float64"}.get(element, element)


def describe(node: ir.Node, opset: int) -> TypedNode:
    """Reduce a node, in a model that imports this version of the node's domain."""
    return describe_parts(
        (node.domain, node.op_type, opset), node.inputs, node.attributes, node.outputs
    )


def describe_parts(
    identity: tuple[str, str, int],
    inputs: Sequence[ir.Value | None],
    attributes: Mapping[str, ir.Attr],
    outputs: Sequence[ir.Value],
) -> TypedNode:
    """Do what `describe` does, for a node that has not been made: (domain, operator, opset)."""
    return TypedNode(
        *identity,
        tuple(map(type_name, inputs)),
        tuple(map(type_name, outputs)),
        tuple([(name, _attribute(attributes[name])) for name in sorted(attributes)]),
        tuple(map(sizes_of, inputs)),
        tuple(map(sizes_of, outputs)),
        tuple(map(_constant, inputs)),
        tuple(_bounds(inputs)),
    )


def small_array(value: ir.Value | None) -> NDArray[Any] | None:
    """Return the contents of a small constant, whether a builder made it or a model holds it."""
    if value is None:
        return None
    if (array := array_of(value)) is not None:
        return array if array.size <= MOST_ELEMENTS else None
    tensor, producer = value.const_value, value.producer()
    if producer is not None and producer.op_type == "Constant":
        tensor = ir.convenience.get_const_tensor(value)
    # A weight is not read: it may be on the meta device or in a file, and may be replaced.
    if type(tensor) in (ir.Tensor, ir.serde.TensorProtoTensor) and tensor is not None:
        if tensor.size <= MOST_ELEMENTS and not value.is_graph_input():
            return tensor.numpy()
    return None


def traced_twin(value: ir.Value) -> Value:
    """Stand in for a value of the model with one that has Python's arithmetic, as patterns need."""
    twin = Value(type=value.type, shape=value.shape)
    twin.array = small_array(value)
    return twin


def _constant(value: ir.Value | None) -> Any:
    array = small_array(value)
    return None if array is None else _nested(array.tolist())


def _bounds(inputs: Sequence[ir.Value | None]) -> Iterator[tuple[int, int, int]]:
    for position, value in enumerate(inputs):
        if value is not None and value.dtype is ir.DataType.INT8:
            clip = made_by(value, "Clip")
            match clip and [_constant(bound) for bound in clip.inputs[1:]]:
                case [int(lowest), int(highest)]:
                    yield position, lowest, highest


def _nested(numbers: Any) -> Any:
    return tuple(map(_nested, numbers)) if isinstance(numbers, list) else numbers


def _attribute(attribute: ir.Attr) -> Any:
    if attribute.type in _SINGLE:
        return attribute.value
    if attribute.type in _LISTS:
        return tuple(attribute.value)
    if attribute.type is _KIND.TENSOR:
        tensor = attribute.value
        shape = tuple(tensor.shape)
        is_read = math.prod(shape) <= MOST_ELEMENTS and not isinstance(tensor, ir.ExternalTensor)
        values = tuple(tensor.numpy().ravel().tolist()) if is_read else None
        return TensorAttribute(tensor_type(tensor.dtype), shape, values)
    return None
