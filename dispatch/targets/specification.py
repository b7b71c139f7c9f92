"""What the ONNX specification allows. Every target is held to it first."""

from dispatch.graph.schemas import Schema, schema_of
from dispatch.targets.protocol import LEGAL, TypedNode, Verdict, short

_NO_END = 1000
# The opsets that have an attribute's value. The specification states them only in prose.
_VALUES = {
    ("Pad", "mode", "wrap"): range(19, _NO_END),
    ("Resize", "coordinate_transformation_mode", "half_pixel_symmetric"): range(19, _NO_END),
    ("Resize", "coordinate_transformation_mode", "tf_half_pixel_for_nn"): range(13),
    **{
        (op_type, "reduction", reduction): range(since, _NO_END)
        for op_type in ("ScatterElements", "ScatterND")
        for reduction, since in (("max", 18), ("min", 18), ("mean", 29))
    },
}


def judge(node: TypedNode) -> Verdict:
    """Say whether the specification allows the node at its opset."""
    schema = schema_of(node.domain, node.op_type, node.opset)
    if schema is None:
        if node.domain:
            return Verdict(None, f"ONNX has no schema for {node.domain}::{node.op_type}")
        return Verdict(False, f"opset {node.opset} has no operator {node.op_type}")
    fault = (
        _input_fault(schema, node) or _attribute_fault(schema, node) or _type_fault(schema, node)
    )
    return Verdict(False, fault) if fault else LEGAL


def _input_fault(schema: Schema, node: TypedNode) -> str | None:
    if any(node.inputs[schema.most_inputs :]):
        return f"{node.op_type} takes at most {schema.most_inputs} inputs at opset {node.opset}"
    if len(node.inputs) < schema.native.min_input:
        return f"{node.op_type} needs {schema.native.min_input} inputs at opset {node.opset}"
    for formal, kind in zip(schema.inputs, node.inputs, strict=False):
        # An input of unknown type looks omitted too, and only Resize had any made optional.
        if kind is None and not formal.optional and node.op_type == "Resize" and node.inputs[0]:
            return f"Resize needs the input `{formal.name}` at opset {node.opset}"
    if node.op_type == "GridSample" and node.opset < 20 and len(node.shape() or range(4)) != 4:
        return "GridSample takes other than two spatial axes only from opset 20"
    if node.op_type in ("QuantizeLinear", "DequantizeLinear") and node.opset < 13:
        if node.shape(1) not in (None, (), (1,)):
            return f"{node.op_type} takes a scale for each channel only from opset 13"
    return None


def _type_fault(schema: Schema, node: TypedNode) -> str | None:
    bound: dict[str, str] = {}
    for formal, kind in schema.formals(node):
        if kind not in formal.allowed:
            return f"{node.op_type} takes no {short(kind)} `{formal.name}` at opset {node.opset}"
        if formal.homogeneous and bound.setdefault(formal.variable, kind) != kind:
            first = short(bound[formal.variable])
            return f"{node.op_type} cannot mix {first} and {short(kind)}"
    return None


def _attribute_fault(schema: Schema, node: TypedNode) -> str | None:
    attributes = dict(node.attributes)
    unknown = [name for name in attributes if name not in schema.attributes]
    if unknown:
        return f"{node.op_type} has no attribute `{unknown[0]}` at opset {node.opset}"
    if missing := sorted(schema.required - attributes.keys()):
        return f"{node.op_type} needs the attribute `{missing[0]}` at opset {node.opset}"
    for name, value in node.attributes:
        opsets = _VALUES.get((node.op_type, name, value))
        if opsets is not None and node.opset not in opsets:
            return f"{node.op_type} has no {name} `{value}` at opset {node.opset}"
    if node.op_type == "Mod" and not attributes.get("fmod") and "int" not in str(node.inputs[0]):
        return "Mod takes floats only with fmod=1 before opset 28" if node.opset < 28 else None
    return None
