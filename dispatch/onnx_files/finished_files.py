"""Judges an ONNX file from any exporter. It is not repaired: its nodes' meaning is not known."""

import collections
import os
from collections.abc import Iterator

import onnx
import onnx_ir as ir

from dispatch import files
from dispatch.diagnostics import rules
from dispatch.diagnostics.record import Diagnostic, Location
from dispatch.diagnostics.report import Report
from dispatch.graph import typed_nodes
from dispatch.onnx_files import skeletons
from dispatch.processes.child import CallError, Child
from dispatch.targets import selection
from dispatch.targets.base import BaseTarget
from dispatch.targets.judge import Judge
from dispatch.targets.protocol import TypedNode, Verdict
from dispatch.targets.selection import TargetLike

# onnx's native code trusts its input, so a damaged file could end the process that reads it.
_READER = Child(skeletons.read_typed)
_SECONDS = 600.0
_EXPORT_AGAIN = "export the model again with dispatch.export and this target"


def judge_file(path: files.PathLike, target: TargetLike = "onnx") -> Report:
    """Report each node of a file that the target cannot run. Weights are not read.

    Raises:
        OSError: If the file cannot be opened.
        ValueError: If it is not a well-formed ONNX model.
    """
    name, chosen = os.fspath(path), selection.select(target)
    model = _read(name)
    found = [
        Diagnostic(
            rules.ILLEGAL_FOR_TARGET, fault, location=Location(file=name), help=_EXPORT_AGAIN
        )
        for fault in _version_faults(model, chosen)
    ]
    # A report keeps one diagnostic for each headline, so that one must name all the nodes.
    groups: dict[tuple[str, str], dict[str, str]] = collections.defaultdict(dict)
    for label, node, verdict in _verdicts(model, chosen):
        if verdict.legal is not True or verdict.reason:
            groups[str(node), verdict.status][label] = verdict.reason
    return Report([*found, *(_diagnostic(name, *key, nodes) for key, nodes in groups.items())])


def _read(name: str) -> ir.Model:
    # Opened here, a missing or forbidden file raises what it always does.
    with open(name, "rb"):
        pass
    try:
        skeleton = _READER.call(os.path.abspath(name), seconds=_SECONDS)
        return ir.serde.deserialize_model(onnx.ModelProto.FromString(skeleton))
    except (CallError, ir.serde.SerdeError) as error:
        reason = str(error.__cause__ or error).removeprefix("ValueError: ")
        raise ValueError(f"{name} is not a valid ONNX file: {reason:.300}") from error


def _version_faults(model: ir.Model, target: BaseTarget) -> Iterator[str]:
    versions = (
        ("IR version", model.ir_version, target.max_ir_version),
        ("opset", model.opset_imports.get("", 0), target.newest_opset),
    )
    for kind, version, newest in versions:
        if newest is not None and version > newest:
            yield f"the file has {kind} {version}, and the target loads none above {newest}"


def _verdicts(model: ir.Model, target: BaseTarget) -> Iterator[tuple[str, TypedNode, Verdict]]:
    judge = Judge(target, model.opset_imports.get("", 0))
    for position, node in enumerate(model.graph.all_nodes()):
        label = node.name or f"{node.op_type} #{position}"
        opset = model.opset_imports.get(node.domain, 1)
        try:
            typed = typed_nodes.describe(node, opset)
        except (ValueError, TypeError) as error:
            typed = TypedNode(node.domain, node.op_type, opset, (), ())
            yield label, typed, Verdict(False, f"a constant of it is damaged: {error}")
            continue
        if node.domain or opset <= target.newest_opset:
            yield label, typed, _verdict(node, typed, judge)


def _verdict(node: ir.Node, typed: TypedNode, judge: Judge) -> Verdict:
    target = judge.target
    verdict = target.judge(typed) if target.defines(typed) else judge.verdict(typed)
    is_untyped = any(value is not None and value.type is None for value in node.inputs)
    if is_untyped and verdict.legal is not False:
        return Verdict(None, "the file does not show the types of its inputs")
    return verdict


def _diagnostic(file: str, node: str, status: str, reasons: dict[str, str]) -> Diagnostic:
    rule, headline, help = {
        "illegal": (rules.ILLEGAL_FOR_TARGET, f"the target cannot run {node}", _EXPORT_AGAIN),
        "wrong": (rules.ILLEGAL_FOR_TARGET, f"the target runs {node} wrongly", _EXPORT_AGAIN),
        "unknown": (rules.UNPROVEN_NODE, f"{node} is not judged for the target", ""),
        "legal": (rules.KNOWN_DIFFERENCE, f"{node} can differ from the specification", ""),
    }[status]
    labels = list(reasons)
    notes = tuple(dict.fromkeys(reasons.values()))
    if len(labels) > 1:
        notes += (f"nodes: {', '.join(labels)}",)
    location = Location(node=labels[0], file=file)
    return Diagnostic(rule, headline, location=location, notes=notes, help=help, count=len(labels))
