"""The ONNX specification as a target."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import onnx

from dispatch.targets.protocol import LEGAL, TypedNode, Verdict, short

# onnxscript's version converter rewrites these, so their attributes may be an older opset's.
CONVERTED = frozenset({"DFT", "GridSample", "GroupNormalization"})


class Formal(NamedTuple):
    """One input or output of a schema. `variable` is its type variable, or its fixed type."""

    name: str
    variable: str
    allowed: frozenset[str]
    homogeneous: bool


class Schema(NamedTuple):
    """An ONNX operator at one version, copied out of onnx's slow native accessors."""

    native: Any
    since: int
    inputs: tuple[Formal, ...]
    outputs: tuple[Formal, ...]
    attributes: dict[str, int]

    def formals(self, node: TypedNode) -> Iterator[tuple[Formal, str]]:
        """Pair each present input and output with its formal parameter."""
        for formals, types in ((self.inputs, node.inputs), (self.outputs, node.outputs)):
            for position, kind in enumerate(types):
                if kind is not None and formals:
                    yield formals[min(position, len(formals) - 1)], kind


@functools.cache
def schema_of(domain: str, op_type: str, opset: int) -> Schema | None:
    """Return the operator's schema at an opset, or None if it has none there."""
    if not onnx.defs.has(op_type, opset, domain):
        return None
    native: Any = onnx.defs.get_schema(op_type, opset, domain)

    def formal(parameter: Any) -> Formal:
        return Formal(
            parameter.name,
            parameter.type_str,
            frozenset(parameter.types),
            parameter.is_homogeneous,
        )

    return Schema(
        native,
        native.since_version,
        tuple(map(formal, native.inputs)),
        tuple(map(formal, native.outputs)),
        {name: int(attribute.type) for name, attribute in native.attributes.items()},
    )


def judge(node: TypedNode) -> Verdict:
    """Say whether the specification allows the node at its opset."""
    schema = schema_of(node.domain, node.op_type, node.opset)
    if schema is None:
        if node.domain:
            return Verdict(None, f"ONNX has no schema for {node.domain}::{node.op_type}")
        return Verdict(False, f"opset {node.opset} has no operator {node.op_type}")
    fault = _type_fault(schema, node) or _attribute_fault(schema, node)
    return Verdict(False, fault) if fault else LEGAL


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
    if unknown and node.op_type not in CONVERTED:
        return f"{node.op_type} has no attribute `{unknown[0]}` at opset {node.opset}"
    # The specification states these two in prose, where the schema cannot.
    if node.op_type == "Pad" and attributes.get("mode") == "wrap" and node.opset < 19:
        return "Pad has the mode `wrap` only from opset 19"
    if node.op_type == "Mod" and not attributes.get("fmod") and "int" not in str(node.inputs[0]):
        return "Mod takes floats only with fmod=1"
    return None


class SpecificationTarget:
    """The target `"onnx"`: whatever the specification allows."""

    def judge(self, node: TypedNode) -> Verdict:
        """Add nothing to the specification, which every node is held against anyway."""
        return LEGAL
