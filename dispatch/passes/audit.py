"""Checks the finished graph against the target: torch and the optimiser add nodes of their own."""

import onnx_ir as ir

from dispatch.diagnostics import rules
from dispatch.diagnostics.record import Diagnostic, Location
from dispatch.fusions.replacement import FUSED
from dispatch.graph import inference, opset_changes
from dispatch.graph.builder import Draft
from dispatch.graph.typed_nodes import traced_twin
from dispatch.graph.values import Value, parse_type
from dispatch.legalising import objections
from dispatch.legalising.objections import Grade
from dispatch.matching.locations import LazyLocation
from dispatch.options import Options

_GRAPH = ir.AttributeType.GRAPH


def audit(model: ir.Model, options: Options) -> list[Diagnostic]:
    """Legalise each node that the target will not take, and report what that took."""
    found, judge = [], options.judge
    for node in list(ir.traversal.RecursiveGraphIterator(model.graph)):
        # Only torch's nodes have a version. Ours are written for the model's opset.
        version = node.version or (1 if node.domain else judge.opset)
        _fill_types(node, version)
        typed = judge.describe(node)
        verdict = judge.verdict(typed)
        is_changed = (
            not node.domain and version != judge.opset and opset_changes.fault(typed, version)
        )
        is_taken = verdict.legal is not False and not is_changed
        # Lowering reported the target's remarks on the nodes that it wrote. A fused node is newer.
        if is_taken and not (verdict.legal and verdict.reason and FUSED in node.meta):
            continue
        origin = node.meta.get("node")
        location = LazyLocation.of(origin).location() if origin else Location(node=node.name)
        notes = (is_changed or verdict.reason,)
        if is_taken:
            headline = f"{typed} in the finished model can differ from eager"
            found.append(Diagnostic(rules.KNOWN_DIFFERENCE, headline, None, (), location, notes))
            continue
        grade = _legalise(node, version, options)
        if grade is None:
            headline = f"the target cannot run {typed} in the finished model"
            rule = rules.ILLEGAL_FOR_TARGET
        elif grade is Grade.SAFE:
            rule, headline = rules.SAFE_REPAIR, f"{typed} in the finished model is widened"
        else:
            continue
        found.append(Diagnostic(rule, headline, location=location, notes=notes))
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


def _legalise(node: ir.Node, version: int, options: Options) -> Grade | None:
    """Replace the node and return the repair that it took, or return None and leave it."""
    legaliser = options.legaliser()
    inputs = [None if value is None else traced_twin(value) for value in node.inputs]
    drafted = [Value(type=value.type, shape=value.shape) for value in node.outputs]
    draft = Draft(node.domain, node.op_type, version, inputs, dict(node.attributes), drafted)
    with legaliser.recording():
        placed = legaliser.place(draft)
    # The new values get the old ones' names, so a shared constant or an input is copied first.
    pairs = [
        (old, legaliser.copy(new) if new.producer() is None or _is_constant(new) else new)
        for old, new in zip(node.outputs, placed, strict=True)
        if old.uses() or old.is_graph_output()
    ]
    nodes = legaliser.prune(0, [new for _, new in pairs])
    grade = objections.grade_of(nodes)
    is_stuck = any(objection.is_unanswered for objection in objections.on(nodes))
    if is_stuck or grade > min(options.allowed, Grade.SAFE):
        return None
    for twin, value in zip(inputs, node.inputs, strict=True):
        if twin is not None and value is not None:
            twin.replace_all_uses_with(value)
    assert node.graph is not None
    old, new = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
    ir.convenience.replace_nodes_and_values(node.graph, node, [node], nodes, old, new)
    return grade


def _is_constant(value: ir.Value) -> bool:
    return isinstance(value, Value) and value.array is not None
