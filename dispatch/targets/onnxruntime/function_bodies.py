"""Expands an ONNX operator that is defined by a function body, as ONNX Runtime does."""

from typing import Any

import onnx
import onnx.inliner

from dispatch.graph import inference
from dispatch.graph.schemas import schema_of
from dispatch.targets.protocol import TypedNode

_DOMAIN = "expanded"
_SCALARS = (onnx.AttributeProto.INT, onnx.AttributeProto.FLOAT, onnx.AttributeProto.STRING)


def expand(node: TypedNode) -> list[TypedNode] | None:
    """Return the typed nodes of the operator's body, or None if none is valid at this opset."""
    schema = schema_of(node.domain, node.op_type, node.opset)
    if schema is None or any(kind and not kind.startswith("tensor") for kind in node.inputs):
        return None
    call = onnx.helper.make_node(
        node.op_type,
        [f"in{position}" if kind else "" for position, kind in enumerate(node.inputs)],
        [f"out{position}" for position in range(len(node.outputs))],
    )
    given = {name: value for name, value in node.attributes if _is_plain(value)}
    for name, attribute in schema.native.attributes.items():
        if name in given:
            call.attribute.append(onnx.helper.make_attribute(name, given[name]))
        elif attribute.default_value.name:
            call.attribute.append(attribute.default_value)
    types = [inference.type_proto(kind, None) if kind else onnx.TypeProto() for kind in node.inputs]
    body = _body(schema.native, call, types, node.opset)
    if body is None:
        return None

    imports = [onnx.helper.make_opsetid("", node.opset), onnx.helper.make_opsetid(_DOMAIN, 1)]
    body.domain = call.domain = _DOMAIN
    del body.opset_import[:]
    body.opset_import.append(imports[0])
    pairs = zip(call.input, types, strict=True)
    inputs = [onnx.helper.make_value_info(name, kind) for name, kind in pairs if name]
    graph = onnx.helper.make_graph([call], "body", inputs, [])
    model = onnx.helper.make_model(graph, opset_imports=imports, functions=[body])
    graph = onnx.shape_inference.infer_shapes(onnx.inliner.inline_local_functions(model)).graph
    known = {
        value.name: f"tensor({onnx.TensorProto.DataType.Name(element).lower()})"
        for value in (*graph.input, *graph.value_info)
        if (element := value.type.tensor_type.elem_type)
    }
    return [
        TypedNode(
            inner.domain,
            inner.op_type,
            node.opset,
            tuple(map(known.get, inner.input)),
            tuple(map(known.get, inner.output)),
            tuple(sorted((item.name, _scalar(item)) for item in inner.attribute)),
        )
        for inner in graph.node
    ]


def _is_plain(value: Any) -> bool:
    return isinstance(value, int | float | str) or (type(value) is tuple and bool(value))


def _body(
    native: Any, call: onnx.NodeProto, types: list[onnx.TypeProto], opset: int
) -> onnx.FunctionProto | None:
    versions = (*native.function_opset_versions, *native.context_dependent_function_opset_versions)
    written_for = max((version for version in versions if version <= opset), default=None)
    if written_for is None:
        return None
    if native.has_context_dependent_function:
        serialised = native.get_context_dependent_function_with_opset_version(
            written_for, call.SerializeToString(), [kind.SerializeToString() for kind in types]
        )
    else:
        serialised = native.get_function_with_opset_version(written_for)
    body = onnx.FunctionProto.FromString(serialised)
    # A fixed body is dropped once any operator in it has a newer version at the model's opset.
    if not native.has_context_dependent_function and any(
        schema.since > written_for
        for inner in body.node
        if (schema := schema_of(inner.domain, inner.op_type, opset))
    ):
        return None
    return body if body.node else None


def _scalar(attribute: onnx.AttributeProto) -> int | float | str | None:
    value = onnx.helper.get_attribute_value(attribute) if attribute.type in _SCALARS else None
    return value.decode() if isinstance(value, bytes) else value
