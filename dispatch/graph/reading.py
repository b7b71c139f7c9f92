"""Reads constants, attributes and shapes, however the model's opset spells them."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import onnx_ir as ir
from numpy.typing import NDArray

from dispatch.graph.values import array_of

# A key in a node's `meta`. Such a node is left as it is, and nothing is deduced from it.
KEEP = "dispatch.keep"
# A key in the `meta` of a Mul that clears elements. It can give -0 where eager has 0.
CLEARS = "dispatch.clears"
# A key in an initializer's `meta`. It was written in the program, so it is no weight.
LITERAL = "dispatch.literal"
# No constant with more elements is read or made.
MAX_SIZE = 8192

# A size is a number, a name or unknown. Two names are equal only if they are spelled alike.
Size = int | str | None
Sizes = tuple[Size, ...]


def stored(value: ir.Value | None) -> ir.TensorProtocol | None:
    """Return the tensor that a value always holds, without reading it."""
    if value is None:
        return None
    if (producer := value.producer()) is not None:
        is_constant = producer.op_type == "Constant" and not producer.domain
        return ir.convenience.get_const_tensor(value) if is_constant else None
    # An initializer that is an input too is only a default.
    if value.const_value is None or value.is_graph_input():
        return None
    raw = getattr(value.const_value, "raw", None)
    is_placeholder = getattr(raw, "is_meta", False) or hasattr(raw, "fake_mode")
    return None if is_placeholder else value.const_value


def constant(value: ir.Value | None) -> NDArray[Any] | None:
    """Return the contents of a small constant."""
    tensor = stored(value)
    if tensor is None or tensor.dtype is ir.DataType.STRING:
        return None
    if tensor.size > MAX_SIZE:
        return None
    array = array_of(value)
    return array if array is not None and array is getattr(tensor, "raw", None) else tensor.numpy()


def is_weight(value: ir.Value | None) -> bool:
    """Whether a value is one of the model's own tensors, or was computed from one."""
    return value is not None and value.is_initializer() and LITERAL not in value.meta


def operand(node: ir.Node, position: int) -> ir.Value:
    """Return an input that the operator requires."""
    value = node.inputs[position]
    assert value is not None
    return value


def optional(node: ir.Node, position: int) -> ir.Value | None:
    """Return an input that may be left out."""
    return node.inputs[position] if position < len(node.inputs) else None


def attribute(node: ir.Node, name: str, default: Any = None) -> Any:
    """Return an attribute's value."""
    found = node.attributes.get(name)
    return default if found is None else found.value


def integers(
    node: ir.Node, name: str, position: int, default: Sequence[int] | None = None
) -> list[int] | None:
    """Return a list that older opsets take as an attribute, or None if it is not constant."""
    if name in node.attributes:
        return list(node.attributes[name].value)
    if (value := optional(node, position)) is None:
        return None if default is None else list(default)
    array = constant(value)
    return None if array is None else array.reshape(-1).tolist()


def made_by(value: ir.Value | None, *op_types: str) -> ir.Node | None:
    """Return the value's producer, if it may be rewritten and is one of these operators, if any."""
    node = None if value is None else value.producer()
    if node is None or node.domain or KEEP in node.meta:
        return None
    return node if node.op_type in op_types or not op_types else None


def is_used(value: ir.Value) -> bool:
    """Whether a node reads the value or a graph returns it."""
    return value.is_graph_output() or bool(value.uses())


def is_used_once(value: ir.Value) -> bool:
    """Whether exactly one node reads the value, and no graph returns it."""
    return not value.is_graph_output() and len(value.uses()) == 1


def sizes_of(value: ir.Value | None) -> Sizes | None:
    """Return a tensor's shape, if its rank is known."""
    if value is None or value.shape is None or isinstance(value.type, ir.SequenceType):
        return None
    return tuple([size if isinstance(size, int) else size.value for size in value.shape.dims])


def are_same(first: Sizes | None, second: Sizes | None) -> bool:
    """Whether two shapes are equal in every run."""
    return first is not None and first == second and None not in first


def broadcasts_into(small: Sizes | None, large: Sizes | None) -> bool:
    """Whether broadcasting the two shapes gives the second in every run."""
    if small is None or large is None:
        return small == ()
    pairs = zip(reversed(small), reversed(large), strict=False)
    fits = all(one == 1 or (one is not None and one == other) for one, other in pairs)
    return fits and len(small) <= len(large)


def bodies(node: ir.Node) -> list[ir.Graph]:
    """Return the graphs among a node's attributes."""
    graphs = []
    for item in node.attributes.values():
        if item.type is ir.AttributeType.GRAPH:
            graphs.append(item.value)
        elif item.type is ir.AttributeType.GRAPHS:
            graphs.extend(item.value)
    return graphs


def all_nodes(nodes: Iterable[ir.Node]) -> Iterator[ir.Node]:
    """Yield each node, followed by those in its bodies."""
    for node in nodes:
        yield node
        for body in bodies(node):
            yield from all_nodes(body)
