"""Holds the finished graph against the target, since optimising and converting add nodes."""

import onnx_ir as ir

from dispatch.diagnostics import rules
from dispatch.diagnostics.record import Diagnostic, Location
from dispatch.graph import inference
from dispatch.graph.builder import Builder
from dispatch.graph.values import parse_type, type_name
from dispatch.matching.locations import LazyLocation
from dispatch.proof.legality import Judge
from dispatch.proof.outcomes import Grade

_GRAPH = ir.AttributeType.GRAPH


def audit(model: ir.Model, judge: Judge, allowed: Grade) -> list[Diagnostic]:
    """Widen each illegal node where that is safe, and report it either way."""
    found = []
    for node in list(ir.traversal.RecursiveGraphIterator(model.graph)):
        _fill_types(node, judge.opset)
        version = model.opset_imports.get(node.domain)
        outputs = [type_name(value) for value in node.outputs]
        identity = node.domain, node.op_type, version
        typed = judge.describe(identity, node.inputs, outputs, node.attributes)
        verdict = judge.verdict(typed)
        if verdict.legal is not False:
            continue
        widening = judge.widening(typed)
        if widening is not None and not widening.lossy and allowed >= Grade.SAFE:
            rule, headline = rules.SAFE_REPAIR, f"{typed} in the finished model is widened"
            _widen(node, judge)
        else:
            rule = rules.ILLEGAL_FOR_TARGET
            headline = f"the target cannot run {typed} in the finished model"
        origin = node.meta.get("node")
        location = LazyLocation.of(origin).location() if origin else Location(node=node.name)
        found.append(Diagnostic(rule, headline, location=location, notes=(verdict.reason,)))
    return found


def _fill_types(node: ir.Node, opset: int) -> None:
    if all(value.type is not None for value in node.outputs):
        return
    if node.op_type == "Constant":
        ir.convenience.get_const_tensor(node.outputs[0], propagate_shape_type=True)
    elif not node.domain and all(item.type is not _GRAPH for item in node.attributes.values()):
        key = "", node.op_type, opset
        typings = inference.infer(key, node.inputs, node.attributes, len(node.outputs))
        for value, (kind, _) in zip(node.outputs, typings, strict=True):
            if value.type is None and kind is not None:
                value.type = parse_type(kind)


def _widen(node: ir.Node, judge: Judge) -> None:
    builder = Builder(judge)
    typings = [(type_name(value), None) for value in node.outputs]
    outputs = builder.emit(
        node.op_type, node.inputs, node.attributes, len(typings), typings=typings
    )
    assert node.graph is not None
    ir.convenience.replace_nodes_and_values(
        node.graph, node, [node], builder.nodes, node.outputs, outputs
    )
