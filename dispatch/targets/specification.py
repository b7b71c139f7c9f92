"""The ONNX specification as a target."""

from dispatch.graph.schemas import Schema, schema_of
from dispatch.targets import onnxruntime_quirks
from dispatch.targets.protocol import LEGAL, TypedNode, Verdict, short
from dispatch.targets.quirks import Effect, Quirks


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
    # The specification states these two in prose, where the schema cannot.
    if node.op_type == "Pad" and attributes.get("mode") == "wrap" and node.opset < 19:
        return "Pad has the mode `wrap` only from opset 19"
    if node.op_type == "Mod" and not attributes.get("fmod") and "int" not in str(node.inputs[0]):
        return "Mod takes floats only with fmod=1"
    return None


class SpecificationTarget:
    """The target `"spec"`: whatever the specification allows, and nothing else."""

    loads_as_onnxruntime = False

    def judge(self, node: TypedNode) -> Verdict:
        """Add nothing to the specification."""
        return judge(node)


class DefaultTarget:
    """The target `"onnx"`: the specification, less what ONNX Runtime gets silently wrong.

    A node that a runtime cannot run fails loudly there, and another runtime may well have it.
    """

    def __init__(self) -> None:
        quirks = onnxruntime_quirks.QUIRKS
        self._quirks = Quirks(quirk for quirk in quirks if quirk.effect is not Effect.FAILS)

    def judge(self, node: TypedNode) -> Verdict:
        """Apply the quirks, and then the specification."""
        return self._quirks.verdict(node) or judge(node)
