"""Builds the model that holds one node, and the arrays to run it on."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnx.parser
import onnx_ir as ir
from onnx import helper, numpy_helper

from dispatch.graph.schemas import schema_of
from dispatch.graph.values import convert, element_type
from dispatch.targets.probing import arguments, values
from dispatch.targets.probing.arguments import Sizes
from dispatch.targets.probing.questions import ANY_CONSTANT, Shape
from dispatch.targets.probing.values import Array
from dispatch.targets.protocol import TensorAttribute, TypedNode

_MOST_ELEMENTS = 2**22
_HALVES = (onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16)

# A node does not show its subgraphs, whose nodes are judged by themselves, so these stand in.
CONTROL_FLOW = {
    "If": """probe (float[3] x, bool go) => (float[3] y) {
        y = If(go) <then_branch = yes () => (float[3] a) { a = Add(x, x) },
                    else_branch = no () => (float[3] b) { b = Mul(x, x) }> }""",
    "Loop": """probe (float[3] x, bool go, int64 count) => (float[3] y, float[?, 3] steps) {
        y, steps = Loop(count, go, x) <body =
            step (int64 i, bool on, float[3] a) => (bool still, float[3] b, float[3] c) {
                still = Identity(on)  b = Add(a, x)  c = Mul(a, x) }> }""",
    "SequenceMap": """probe (float[3] x, int64 count) => (float[3] y) {
        all = SequenceConstruct(x, x, x, x)
        twice = SequenceMap(all) <body = each (float[3] a) => (float[3] b) { b = Add(a, a) }>
        y = SequenceAt(twice, count) }""",
    "Scan": """probe (float[3] x, float[2, 3] rows) => (float[3] y, float[2, 3] steps) {
        y, steps = Scan(x, rows) <num_scan_inputs = 1, body =
            step (float[3] a, float[3] row) => (float[3] b, float[3] c) {
                b = Add(a, row)  c = Mul(a, row) }> }""",
}


class Probe(NamedTuple):
    """A model with ordinary inputs for it, and extreme ones where there are such."""

    model: onnx.ModelProto
    ordinary: dict[str, Array]
    extreme: dict[str, Array] | None = None


def candidates(node: TypedNode, ir_version: int | None) -> Iterator[Probe]:
    """Yield well-formed probes of a node, one for each guess at the sizes that it leaves open."""
    if node.op_type in CONTROL_FLOW and not node.domain:
        yield _control_flow(node, ir_version)
        return
    for shapes in dict.fromkeys(_guesses(node)):
        if any(math.prod(shape) > _MOST_ELEMENTS for shape in shapes):
            continue
        try:
            probe = _build(node, shapes, ir_version)
            model = onnx.shape_inference.infer_shapes(probe.model, strict_mode=True)
        except (ValueError, TypeError, LookupError, onnx.shape_inference.InferenceError):
            continue  # The guess does not fit the node.
        yield probe._replace(model=model)


def with_constant_weights(probe: Probe) -> Probe:
    """Return the probe with every floating-point input but the first stored in the model."""
    model = onnx.ModelProto.FromString(probe.model.SerializeToString())
    inputs = dict(probe.ordinary)
    for value in list(model.graph.input)[1:]:
        if values.is_float(inputs[value.name].dtype):
            model.graph.initializer.append(
                numpy_helper.from_array(inputs.pop(value.name), value.name)
            )
            model.graph.input.remove(value)
    return Probe(model, inputs)


def in_float32(
    model: onnx.ModelProto, inputs: Mapping[str, Array]
) -> tuple[onnx.ModelProto, dict[str, Array]]:
    """Widen a half-precision probe, as the references lack such kernels or round every step."""

    def widened(array: Array) -> Array:
        is_half = helper.np_dtype_to_tensor_dtype(array.dtype) in _HALVES
        return array.astype(np.float32) if is_half else array

    wide = onnx.ModelProto.FromString(model.SerializeToString())
    del wide.graph.value_info[:]
    for value in (*wide.graph.input, *wide.graph.output):
        if value.type.tensor_type.elem_type in _HALVES:
            value.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    for tensor in wide.graph.initializer:
        array = widened(numpy_helper.to_array(tensor))
        tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))
    return wide, {name: widened(array) for name, array in inputs.items()}


def _names(node: TypedNode) -> list[str]:
    schema = schema_of(node.domain, node.op_type, node.opset)
    formals = [formal.name for formal in schema.inputs] if schema else []
    return [(formals[position:] or [""])[0] for position in range(len(node.inputs))]


def _guesses(node: TypedNode) -> Iterator[tuple[Sizes, ...]]:
    """Yield sizes for the dynamic axes: first all equal, which suits most nodes, then others."""
    ranks = [len(shape) for shape in node.shapes if shape is not None]
    first = node.shapes[0] if node.shapes else ()
    known = [size for shape in node.shapes for size in shape or () if isinstance(size, int)]
    for constant in node.constants:
        if isinstance(constant, tuple) and all(isinstance(item, int) for item in constant):
            known += [abs(item) for item in constant] + [sum(constant)]
    sizes = list(dict.fromkeys([5, *(size for size in known if 1 < size <= 512), 12, 1, 32]))
    names, given = _names(node), node.shapes
    if node.op_type in ("GatherElements", "ScatterElements"):
        given = _alike(given)
    for rank in [len(first)] if first is not None else dict.fromkeys([max([*ranks, 2]), 3, 4, 1]):
        for size in sizes[:12]:
            yield tuple(
                _sizes(shape, arguments.usual_shape(node, name, rank), rank, size)
                for shape, name in zip(given, names, strict=True)
            )


def _alike(shapes: Sequence[Shape | None]) -> tuple[Shape | None, ...]:
    """Give each dynamic axis the size that another input has there."""
    # The indices and the updates must agree, and the data may be larger than both.
    ranked = [shape for shape in reversed(shapes) if shape is not None]
    if not ranked:
        return tuple(shapes)
    columns = zip(*ranked, strict=False)
    shared = [next((size for size in sizes if isinstance(size, int)), None) for sizes in columns]
    return tuple(
        tuple(
            size if isinstance(size, int) else other
            for size, other in zip(shape or shared, shared, strict=False)
        )
        for shape in shapes
    )


def _sizes(shape: Shape | None, usual: Shape | None, rank: int, guess: int) -> Sizes:
    if shape is None:
        shape = (None,) * rank if usual is None else usual
    elif usual is not None and len(usual) == len(shape) == 1 and not isinstance(shape[0], int):
        shape = usual
    return tuple(size if isinstance(size, int) else guess for size in shape)


def _build(node: TypedNode, shapes: Sequence[Sizes], ir_version: int | None) -> Probe:
    graph = onnx.GraphProto(name="probe")
    ordinary, extreme, operands = {}, {}, []
    for position, (kind, role) in enumerate(zip(node.inputs, _names(node), strict=True)):
        name = f"input{position}" if kind else ""
        operands.append(name)
        if kind is None:
            continue
        array, is_data = _array(node, position, role, shapes)
        if node.constants[position] is not None or role in arguments.ALWAYS_CONSTANT:
            graph.initializer.append(numpy_helper.from_array(array, name))
            continue
        given = node.shapes[position] or array.shape
        declared = [
            f"{name}_{axis}" if isinstance(size, str) else array.shape[axis]
            for axis, size in enumerate(given)
        ]
        graph.input.append(helper.make_tensor_value_info(name, element_type(kind), declared))
        ordinary[name] = array
        if is_data and (changed := values.extreme(node, position, array)) is not None:
            extreme[name] = changed
        if kind.startswith("seq"):
            operands[-1] = f"sequence{position}"
            graph.node.append(helper.make_node("SequenceConstruct", [name, name], operands[-1:]))
    results = [f"output{position}" if kind else "" for position, kind in enumerate(node.outputs)]
    graph.node.append(helper.make_node(node.op_type, operands, results, domain=node.domain or None))
    graph.node[-1].attribute.extend(_attributes(node))
    for name, kind in zip(results, node.outputs, strict=True):
        if kind is not None:
            _add_output(graph, name, kind)
    model = _model(graph, node, ir_version)
    return Probe(model, ordinary, {**ordinary, **extreme} if extreme else None)


def _array(
    node: TypedNode, position: int, role: str, shapes: Sequence[Sizes]
) -> tuple[Array, bool]:
    """Return one input's array, and whether it is data that may take any value."""
    dtype = helper.tensor_dtype_to_np_dtype(element_type(str(node.inputs[position])))
    shape, numbers = shapes[position], node.constants[position]
    if numbers is None or numbers == ANY_CONSTANT:
        numbers = arguments.made_up(node, role, shape, shapes)
    if numbers is None:
        return values.ordinary(node, position, shape, dtype), True
    array = convert(np.array(numbers), ir.DataType.from_numpy(dtype))
    return (np.full(shape, array, dtype) if array.ndim == 0 else array.reshape(shape)), False


def _add_output(graph: onnx.GraphProto, name: str, kind: str) -> None:
    if kind.startswith("seq"):
        # A runtime returns only arrays, so the sequence is given an element and asked for one.
        if graph.node[-1].op_type == "SequenceEmpty":
            zeros = np.zeros(2, helper.tensor_dtype_to_np_dtype(element_type(kind)))
            graph.initializer.append(numpy_helper.from_array(zeros, "element"))
            graph.node.append(helper.make_node("SequenceInsert", [name, "element"], ["filled"]))
            name = "filled"
        graph.initializer.append(numpy_helper.from_array(np.array(0, np.int64), f"{name}_at"))
        graph.node.append(helper.make_node("SequenceAt", [name, f"{name}_at"], [f"{name}_0"]))
        name = f"{name}_0"
    graph.output.append(helper.make_tensor_value_info(name, element_type(kind), None))


def _attributes(node: TypedNode) -> Iterator[onnx.AttributeProto]:
    schema = schema_of(node.domain, node.op_type, node.opset)
    for name, given in node.attributes:
        value: Any = given
        if value is None:
            raise ValueError(f"the attribute {name} is not known")
        if isinstance(value, TensorAttribute):
            value = _tensor(value)
        kind: Any = schema.attributes.get(name) if schema else None
        if kind == onnx.AttributeProto.FLOAT:
            value = float(value)
        yield helper.make_attribute(name, value, attr_type=kind if value == () else None)


def _tensor(attribute: TensorAttribute) -> onnx.TensorProto:
    dtype = helper.tensor_dtype_to_np_dtype(element_type(attribute.type))
    if attribute.values is None:
        raise ValueError("the tensor is too large to be known")
    return numpy_helper.from_array(np.array(attribute.values, dtype).reshape(attribute.shape))


def _control_flow(node: TypedNode, ir_version: int | None) -> Probe:
    graph = onnx.parser.parse_graph(CONTROL_FLOW[node.op_type])
    arrays = {
        "x": np.array([0.5, -1, 3], np.float32),
        "go": np.array(True),
        "count": np.array(3, np.int64),
        "rows": np.arange(6, dtype=np.float32).reshape(2, 3),
    }
    inputs = {value.name: arrays[value.name] for value in graph.input}
    return Probe(_model(graph, node, ir_version), inputs)


def _model(graph: onnx.GraphProto, node: TypedNode, ir_version: int | None) -> onnx.ModelProto:
    # A node of another domain does not say which standard opset its model has.
    opsets = {"": 13, node.domain: node.opset}
    imports = [helper.make_opsetid(domain, version) for domain, version in opsets.items()]
    needed = max(helper.find_min_ir_version_for(imports, ignore_unknown=True), 4)
    return helper.make_model(
        graph, opset_imports=imports, ir_version=min(needed, ir_version or needed)
    )
