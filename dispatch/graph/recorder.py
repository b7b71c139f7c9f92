"""The onnxscript evaluator under which candidates run: it turns their calls into typed nodes."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from dispatch.graph.builder import Builder
from dispatch.graph.inference import Typing
from dispatch.graph.schemas import Formal, schema_of
from dispatch.graph.values import Value, element_type, type_name

_OWN_DTYPES = {"b": ir.DataType.BOOL, "i": ir.DataType.INT64, "u": ir.DataType.UINT64}
_GRAPH = ir.AttributeType.GRAPH


class Recorder:
    """Records the operators that a traced function calls, and inlines scripted functions.

    Attributes:
        float_dtype: The type of a Python float that no tensor binds.
    """

    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.float_dtype = ir.DataType.FLOAT

    def eval_op(self, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Record a call of an ONNX operator."""
        domain, version = op.opset.domain, op.opset.version
        schema = schema_of(domain, op.name, version)
        given = {name: value for name, value in kwargs.items() if value is not None}
        if schema is None:
            inputs = [self._as_value(value, None) for value in args]
            attributes = {name: _attribute(name, value, None) for name, value in given.items()}
        else:
            args = [*args, *(given.pop(item.name, None) for item in schema.inputs[len(args) :])]
            while args and args[-1] is None:
                args.pop()
            inputs = self._bind_inputs(schema.inputs, args)
            if any(map(callable, given.values())):
                return self._control_flow(op.name, inputs, given)
            attributes = {
                name: _attribute(name, value, schema.attributes.get(name))
                for name, value in given.items()
            }
        count = 1 if schema is None else len(schema.outputs)
        if op.name == "Split":
            sizes: Any = inputs[-1]
            count = given.get("num_outputs") or len(given.get("split", ())) or sizes.shape[0]
        elif op.name == "BatchNormalization" and not given.get("training_mode"):
            count = 1
        outputs = self._node(domain, op.name, version, inputs, attributes, count)
        return outputs[0] if len(outputs) == 1 else outputs

    def eval_function(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Inline a call of a scripted function, so that its body is typed and checked too."""
        bound = inspect.signature(function.function).bind(*args, **kwargs)
        bound.apply_defaults()
        body, given = function.function_ir, bound.arguments
        constraints = {
            parameter.name: parameter.type_constraint
            for parameter in function.op_signature.params
            if isinstance(parameter, ir.schemas.Parameter)
        }
        formals = [
            Formal(name, constraint.name, frozenset(), homogeneous=True)
            for name, constraint in constraints.items()
        ]
        inputs = self._bind_inputs(formals, [given[name] for name in constraints], function)
        references = {name: value for name, value in given.items() if name not in constraints}
        outputs = self._replay(body, dict(zip(body.inputs, inputs, strict=True)), references)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def _bind_inputs(
        self, formals: Sequence[Formal], args: Sequence[Any], function: Any = None
    ) -> list[ir.Value | None]:
        """Give each Python number the type that the tensors beside it have."""
        paired = [(formals[min(i, len(formals) - 1)], value) for i, value in enumerate(args)]
        bound = {
            formal.variable: value.dtype
            for formal, value in paired
            if isinstance(value, ir.Value) and formal.homogeneous
        }
        inputs = []
        for formal, value in paired:
            dtype = bound.get(formal.variable)
            if dtype is None and len(formal.allowed) == 1:
                dtype = element_type(next(iter(formal.allowed)))
            if isinstance(value, list | tuple) and _takes_sequence(formal, function):
                value = self.builder.emit("SequenceConstruct", value)[0]
            inputs.append(self._as_value(value, dtype))
        return inputs

    def _as_value(self, value: Any, dtype: ir.DataType | None) -> ir.Value | None:
        if value is None or isinstance(value, ir.Value):
            return value
        if isinstance(value, list | tuple) and any(isinstance(item, ir.Value) for item in value):
            dtype = next(item.dtype for item in value if isinstance(item, ir.Value))
            flat = self.builder.constant([-1], ir.DataType.INT64)
            parts = [
                self.builder.emit("Reshape", [self._as_value(item, dtype), flat])[0]
                for item in value
            ]
            return self.builder.emit("Concat", parts, {"axis": ir.AttrInt64("axis", 0)})[0]
        if not isinstance(value, int | float | list | tuple | np.generic | np.ndarray):
            return self.builder.constant(value.numpy(), value.dtype)
        array = np.asarray(value)
        if dtype is not None:
            return self.builder.constant(array, dtype)
        if isinstance(value, np.ndarray):
            return self.builder.constant(array, ir.DataType.from_numpy(array.dtype))
        own = _OWN_DTYPES.get(array.dtype.kind if array.size else "i", self.float_dtype)
        return self.builder.constant(array, own, weak=True)

    def _node(
        self,
        domain: str,
        op_type: str,
        version: int | None,
        inputs: Sequence[Any],
        attributes: Mapping[str, ir.Attr],
        count: int,
    ) -> Sequence[ir.Value]:
        """Emit a node. Constants and casts go through the builder, which keeps numbers exact."""
        builder = self.builder
        if not domain and op_type == "Constant":
            ((name, attribute),) = attributes.items()
            if name == "value" and attribute.value.dtype is not ir.DataType.STRING:
                return [builder.constant(attribute.value.numpy(), attribute.value.dtype)]
            if name.startswith(("value_int", "value_float")):
                dtype = ir.DataType.INT64 if "int" in name else ir.DataType.FLOAT
                return [builder.constant(attribute.value, dtype, weak=True)]
        elif not domain and op_type in ("Cast", "CastLike"):
            to = inputs[1].dtype if op_type == "CastLike" else attributes["to"].value
            if to is not None and ("saturate" not in attributes or attributes["saturate"].value):
                return [builder.cast(inputs[0], ir.DataType(to))]
        return builder.emit(op_type, inputs, attributes, count, domain, version)

    def _replay(
        self, body: Any, scope: dict[Any, Any], references: Mapping[str, Any]
    ) -> list[ir.Value]:
        for node in body:
            inputs = [None if value is None else scope[value] for value in node.inputs]
            given = {
                name: references.get(item.ref_attr_name) if item.is_ref() else item.value
                for name, item in node.attributes.items()
            }
            given = {name: value for name, value in given.items() if value is not None}
            callee = node.meta.get("callee")
            outputs: Sequence[ir.Value]
            if hasattr(callee, "function"):
                inner = callee.function_ir
                defaults = {item.name: item.value for item in inner.attrs}
                outputs = self._replay(
                    inner, dict(zip(inner.inputs, inputs, strict=False)), defaults | given
                )
            elif node.op_type == "Constant" and isinstance(
                held := next(iter(given.values())), ir.Value
            ):
                outputs = [held]  # A run-time value where the function declares an attribute.
            elif any(item.type is _GRAPH for item in node.attributes.values()):
                for name, value in given.items():
                    if isinstance(value, ir.Graph):
                        given[name] = self._as_callable(value, scope, references)
                outputs = self._control_flow(node.op_type, inputs, given)
            else:
                attributes = {
                    name: _attribute(name, value, node.attributes[name].type)
                    for name, value in given.items()
                }
                version = callee.opset.version if callee else None
                count = len(node.outputs)
                outputs = self._node(node.domain, node.op_type, version, inputs, attributes, count)
            scope.update(zip(node.outputs, outputs, strict=False))
        return [scope[value] for value in body.outputs]

    def _as_callable(
        self, graph: ir.Graph, scope: dict[Any, Any], references: Mapping[str, Any]
    ) -> Callable[..., Any]:
        def body(*parameters: ir.Value) -> list[ir.Value]:
            scope.update(zip(graph.inputs, parameters, strict=True))
            return self._replay(graph, scope, references)

        return body

    def _control_flow(
        self, op_type: str, inputs: Sequence[Any], given: Mapping[str, Any]
    ) -> Sequence[ir.Value]:
        """Emit a node whose bodies are Python callables, by tracing each into a subgraph."""
        builder = self.builder
        attributes = {}
        results: list[ir.Value] = []
        for name, value in given.items():
            if callable(value):
                parameters = _parameters(op_type, inputs)
                outer, builder.nodes = builder.nodes, []
                try:
                    # A subgraph's outputs must be made by nodes of its own.
                    results = [builder.emit("Identity", [item])[0] for item in value(*parameters)]
                    value = builder.subgraph(parameters, results, builder.prune(0, results))
                finally:
                    builder.nodes = outer
            attributes[name] = _attribute(name, value, None)
        wrap = "seq({})" if op_type == "SequenceMap" else "{}"
        typings: list[Typing] = [
            (kind and wrap.format(kind), None)
            for kind in map(type_name, results[op_type == "Loop" :])
        ]
        return builder.emit(op_type, inputs, attributes, len(typings), typings=typings)


def _parameters(op_type: str, inputs: Sequence[Any]) -> list[Value]:
    """Make the inputs of a control-flow node's body."""
    if op_type == "Loop":
        counters = (ir.DataType.INT64, ir.DataType.BOOL)
        return [
            *(Value(type=ir.TensorType(dtype), shape=ir.Shape([])) for dtype in counters),
            *(Value(type=value.type) for value in inputs[2:]),
        ]
    return [] if op_type == "If" else [Value(type=ir.TensorType(value.dtype)) for value in inputs]


def _takes_sequence(formal: Formal, function: Any) -> bool:
    if function is None:
        return all(kind.startswith("seq(") for kind in formal.allowed)
    allowed = function.op_signature.params_map[formal.name].type_constraint.allowed_types
    return all(isinstance(kind, ir.SequenceType) for kind in allowed)


def _attribute(name: str, value: Any, kind: Any) -> ir.Attr:
    if isinstance(value, ir.Attr):
        value = value.value
    items = value if isinstance(value, list | tuple) else [value]
    if any(isinstance(item, ir.Value) for item in items):
        raise TypeError(f"the attribute `{name}` must be a constant, but it is dynamic")
    if isinstance(value, np.ndarray):
        value = ir.tensor(value)
    kind = None if kind is None else ir.AttributeType(kind)
    if kind is ir.AttributeType.FLOAT:
        value = float(value)
    return ir.convenience.convert_attribute(name, value, kind)
