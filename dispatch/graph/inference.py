"""Types the outputs of one ONNX node, even if the node is illegal in those types."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from dispatch.graph.schemas import Formal, formal_at, schema_of
from dispatch.graph.values import array_of, element_type, type_name

# Only small integer constants (shapes, axes, counts) and scales bear on a shape.
_MAX_CONSTANT_SIZE = 16
_STAND_INS = ("tensor(float)", "tensor(int64)", "tensor(uint64)", "seq(tensor(float))")

Typing = tuple[str | None, tuple[Any, ...] | None]


class InvalidNodeError(ValueError):
    """A node that ONNX rejects whatever its dtypes."""


def infer(
    key: tuple[str, str, int],
    inputs: Sequence[ir.Value | None],
    attributes: Mapping[str, ir.Attr],
    count: int,
) -> tuple[Typing, ...]:
    """Return the type and shape of each output of the operator (domain, name, opset)."""
    if any(value is not None and value.type is None for value in inputs):
        return ((None, None),) * count
    frozen = tuple(_freeze_attribute(attribute) for attribute in attributes.values())
    return _infer(key, tuple(_freeze_input(value, key[1]) for value in inputs), frozen, count)


def _freeze_input(value: ir.Value | None, op_type: str) -> Any:
    if value is None:
        return None
    shape, array = value.shape, array_of(value)
    if array is not None and array.size <= _MAX_CONSTANT_SIZE:
        if array.dtype == np.int64 or op_type in ("Resize", "Range"):
            return type_name(value), array.shape, array.tobytes()
    dims = None if shape is None else tuple([d if type(d) is int else d.value for d in shape.dims])  # type: ignore[union-attr]
    return type_name(value), dims, None


def _freeze_attribute(attribute: ir.Attr) -> Any:
    if attribute.type is ir.AttributeType.TENSOR:
        return attribute.name, attribute.type, attribute.value.dtype
    value = attribute.value
    return attribute.name, attribute.type, tuple(value) if isinstance(value, list) else value


@functools.lru_cache(maxsize=16384)
def _infer(
    key: tuple[str, str, int], inputs: tuple[Any, ...], attributes: tuple[Any, ...], count: int
) -> tuple[Typing, ...]:
    schema = schema_of(*key)
    if schema is None:
        return ((None, None),) * count
    names = [f"in{position}" if given else "" for position, given in enumerate(inputs)]
    node = onnx.helper.make_node(key[1], names, [f"out{i}" for i in range(count)], domain=key[0])
    for name, kind, value in attributes:
        if kind is ir.AttributeType.TENSOR:
            value = ir.tensor(np.zeros([1], value.numpy()))
        node.attribute.append(ir.serde.serialize_attribute(ir.Attr(name, kind, value)))

    # onnx infers nothing for a type that the schema forbids, so legal ones stand in for those.
    bound: dict[str, str] = {}
    types, contents = {}, {}
    for position, given in enumerate(inputs):
        if given is None or not schema.inputs:
            continue
        actual, dims, data = given
        formal = formal_at(schema.inputs, position)
        first = bound.setdefault(formal.variable, actual) if formal.homogeneous else actual
        legal = first if first in formal.allowed else _stand_in(formal)
        types[names[position]] = type_proto(legal, dims)
        if data is not None and legal == actual:
            element = element_type(actual)
            contents[names[position]] = onnx.helper.make_tensor("", element, dims, data, raw=True)
    try:
        inferred = onnx.shape_inference.infer_node_outputs(schema.native, node, types, contents)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError) as error:
        raise InvalidNodeError(f"{key[1]} is invalid: {error}") from None

    typings = []
    for position, name in enumerate(node.output):
        formal = formal_at(schema.outputs, position)
        proto = inferred.get(name, onnx.TypeProto())
        shape = ir.serde.deserialize_type_proto_for_shape(proto)
        found = type_name(ir.Value(type=ir.serde.deserialize_type_proto_for_type(proto)))
        if key[1] == "SplitToSequence":
            found = f"seq({inputs[0][0]})"
        elif found is None and len(formal.allowed) == 1:
            (found,) = formal.allowed
        dims = None if shape is None else tuple(getattr(dim, "value", dim) for dim in shape)
        typings.append((bound.get(formal.variable, found), dims))
    return tuple(typings)


def _stand_in(formal: Formal) -> str:
    return next((kind for kind in _STAND_INS if kind in formal.allowed), min(formal.allowed))


def type_proto(kind: str, dims: tuple[Any, ...] | None) -> onnx.TypeProto:
    """Return the protobuf form of a type that is spelled as in ONNX schemas."""
    tensor = onnx.helper.make_tensor_type_proto(element_type(kind), dims)
    return onnx.helper.make_sequence_type_proto(tensor) if kind.startswith("seq(") else tensor
