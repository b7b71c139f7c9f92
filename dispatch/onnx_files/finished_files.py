"""Judges an ONNX file from any exporter. It is not repaired: its nodes' meaning is not known."""

import collections
import functools
import os
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import onnx
import onnx_ir as ir

from dispatch import files
from dispatch.diagnostics import rules
from dispatch.diagnostics.record import Diagnostic, Location
from dispatch.diagnostics.report import Report
from dispatch.diagnostics.rules import Level
from dispatch.graph import typed_nodes
from dispatch.onnx_files import skeletons
from dispatch.processes.child import CallError, Child, DeathError
from dispatch.targets import selection
from dispatch.targets.base import BaseTarget
from dispatch.targets.judge import Judge
from dispatch.targets.protocol import TypedNode, Verdict
from dispatch.targets.selection import TargetLike

# onnx's native code trusts its input, so a damaged file could end the process that reads it.
_READER = Child(skeletons.read_typed)
# The children also limit their own processor time.
_SECONDS = 300.0
_MOST_LABELS = 20
_EXPORT_AGAIN = "export the model again with dispatch.export and this target"


def judge_file(path: files.PathLike, target: TargetLike = "onnx") -> Report:
    """Report what keeps a file from running on the target. Large weights are not read.

    Where the target's own runtime is installed, that decides whether the file loads.

    Raises:
        OSError: If the file cannot be opened.
        ValueError: If it is not a well-formed ONNX model, or is past a limit.
    """
    name, chosen = os.fspath(path), selection.select(target)
    model, inconsistency = _read(name)
    loads, refusal = _try_loading(name, chosen)
    faults = [] if loads else list(_version_faults(model, chosen))
    found = [_about_file(name, fault, help=_EXPORT_AGAIN) for fault in faults]
    # A report keeps one diagnostic for each headline, so that one must name all the nodes.
    groups: dict[tuple[str, str], dict[str, str]] = collections.defaultdict(dict)
    has_plugin = False
    for label, node, verdict in _verdicts(model, chosen):
        status: str = verdict.status
        has_plugin |= bool(node.domain) and verdict.legal is None
        if verdict.legal is False and not chosen.fails_when_run(node):
            if loads and not verdict.wrong:
                continue
            status = "risky" if verdict.wrong else status
        if verdict.legal is not True or verdict.reason:
            groups[str(node), status][label] = verdict.reason
    found += [_diagnostic(name, *key, nodes) for key, nodes in groups.items()]
    if not faults:
        for item in chosen.review(model, Judge(chosen, model.opset_imports.get("", 0))):
            found.append(replace(item, location=replace(item.location, file=name)))
    if inconsistency and Report(found).ok:
        headline = "the file's types or shapes are inconsistent"
        help = "correct the model that it was exported from"
        level = Level.WARNING if loads else Level.ERROR
        found.append(_about_file(name, headline, notes=(inconsistency,), help=help, level=level))
    if refusal and not has_plugin and Report(found).ok:
        headline = f"{chosen.name} does not load the file"
        found.append(_about_file(name, headline, notes=(refusal,), help=_EXPORT_AGAIN))
    elif refusal is None:
        headline = f"{chosen.name} did not load the file within {skeletons.MAX_SECONDS} seconds"
        found.append(Diagnostic(rules.UNPROVEN_NODE, headline, location=Location(file=name)))
    for missing in _missing_weights(name, model):
        headline = f"the file of weights {missing} is missing or cut short"
        help = "put it beside the model before loading that"
        found.append(_about_file(name, headline, help=help, level=Level.WARNING))
    return Report(found)


def _missing_weights(name: str, model: ir.Model) -> list[str]:
    needed: dict[str, int] = collections.defaultdict(int)
    for value in model.graph.initializers.values():
        if isinstance(tensor := value.const_value, ir.ExternalTensor):
            end, location = (tensor.offset or 0) + (tensor.length or 0), os.fspath(tensor.location)
            needed[location] = max(needed[location], end)
    needed.pop(skeletons.UNREAD, None)
    paths = {location: os.path.join(os.path.dirname(name), location) for location in needed}
    return [
        location
        for location, path in paths.items()
        if not os.path.isfile(path) or os.path.getsize(path) < needed[location]
    ]


def _about_file(name: str, headline: str, **details: Any) -> Diagnostic:
    return Diagnostic(rules.ILLEGAL_FOR_TARGET, headline, location=Location(file=name), **details)


def _try_loading(name: str, target: BaseTarget) -> tuple[bool, str | None]:
    """Return whether the runtime loaded the file, and its error. That is None if it overran."""
    if (loader := _loader(target)) is None:
        return False, ""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        try:
            loader.call(os.path.abspath(name), os.path.join(folder, "m.onnx"), seconds=_SECONDS)
        except CallError as error:
            overran = isinstance(error, DeathError) and error.overran
            return False, None if overran else f"{error!s:.600}".strip()
    return True, ""


@functools.lru_cache(maxsize=1)
def _loader(target: BaseTarget) -> Child | None:
    if (runner := target.runner()) is None or runner.is_stand_in:
        return None
    return Child(functools.partial(skeletons.load_with, runner.load))


def _read(name: str) -> tuple[ir.Model, str]:
    # Opened here, a missing or forbidden file raises what it always does.
    with open(name, "rb"):
        pass
    try:
        skeleton, inconsistency = _READER.call(os.path.abspath(name), seconds=_SECONDS)
        return ir.serde.deserialize_model(onnx.ModelProto.FromString(skeleton)), inconsistency[:600]
    except (CallError, ir.serde.SerdeError) as error:
        reason = str(error.__cause__ or error).removeprefix("ValueError: ")
        if isinstance(error, DeathError) and error.overran:
            reason = (
                f"OverflowError: reading it takes over the limit of {skeletons.MAX_SECONDS} seconds"
            )
        if (excess := reason.removeprefix("OverflowError: ")) != reason:
            raise ValueError(f"{name} is too large to check: {excess}") from error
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
        "risky": (
            rules.KNOWN_DIFFERENCE,
            f"the target runs {node} wrongly on some inputs",
            _EXPORT_AGAIN,
        ),
        "unknown": (rules.UNPROVEN_NODE, f"{node} is not judged for the target", ""),
        "legal": (rules.KNOWN_DIFFERENCE, f"{node} can differ from the specification", ""),
    }[status]
    labels = list(reasons)
    notes = tuple(dict.fromkeys(reasons.values()))
    if len(labels) > 1:
        notes += (
            f"nodes: {', '.join(labels[:_MOST_LABELS])}{', ...' * (len(labels) > _MOST_LABELS)}",
        )
    location = Location(node=labels[0], file=file)
    level = Level.WARNING if status == "risky" else rule.level
    return Diagnostic(
        rule, headline, location=location, notes=notes, help=help, count=len(labels), level=level
    )
