"""Reports each part of a model that runs on the CPU and costs copies."""

import collections
import dataclasses
from collections.abc import Iterator

import onnx_ir as ir

from dispatch.diagnostics import rules
from dispatch.diagnostics.record import Diagnostic, Location
from dispatch.graph import reading, typed_nodes
from dispatch.matching.locations import LazyLocation
from dispatch.targets.onnxruntime.devices import placement
from dispatch.targets.onnxruntime.devices.placement import READING_SIZES, Device, Placement


@dataclasses.dataclass
class _Part:
    """Connected nodes on the CPU, and the copies at their border."""

    nodes: list[ir.Node]
    is_about_sizes: bool
    uploads: int = 0
    downloads: int = 0


def review(model: ir.Model, device: Device) -> list[Diagnostic]:
    """Return one note for each part. Their copies add up to the model's."""
    return [
        _describe(part, device, is_nested=placed.graph is not model.graph)
        for placed in placement.of_model(model, device)
        for part in _parts(placed)
        if part.uploads or part.downloads or not part.is_about_sizes
    ]


def _parts(placed: Placement) -> list[_Part]:
    """Sizes reach every part of a model, so arithmetic on them joins no two parts."""
    sizes = _arithmetic_on_sizes(placed)
    nodes = [node for node in placed.graph if node in placed.on_cpu or node in sizes]
    order = {node: number for number, node in enumerate(nodes)}
    part_of: dict[ir.Node, _Part] = {}
    for first in nodes:
        if first in part_of:
            continue
        part = part_of[first] = _Part([first], first in sizes)
        for node in part.nodes:
            for other in (*node.predecessors(), *node.successors()):
                if other in order and other not in part_of and (other in sizes) == (first in sizes):
                    part_of[other] = part
                    part.nodes.append(other)
        part.nodes.sort(key=order.__getitem__)
    for value, is_upload in placed.copies():
        readers = placed.readers(value, on_device=False)
        # A kernel on the device can be the one that needs a number on the CPU.
        owner = value.producer() if is_upload and value.producer() else readers[0]
        assert owner is not None
        part = part_of.setdefault(owner, _Part([owner], False))
        part.uploads += is_upload
        part.downloads += not is_upload
    return list({id(part): part for part in part_of.values()}.values())


def _arithmetic_on_sizes(placed: Placement) -> set[ir.Node]:
    """Return the nodes that make a few numbers out of sizes and constants alone."""
    found: set[ir.Node] = set()
    for node in placed.graph:
        is_short = all(
            (shape := reading.sizes_of(value)) is None or shape == () or _is_vector(shape)
            for value in node.outputs
        )
        given = (value for value in node.inputs if value and not placed.is_constant(value))
        follows = node in placed.on_cpu and is_short and all(x.producer() in found for x in given)
        if node not in placed.folded and (node.op_type in READING_SIZES or follows):
            found.add(node)
    return found


def _is_vector(shape: reading.Sizes) -> bool:
    return len(shape) == 1 and isinstance(shape[0], int)


def _describe(part: _Part, device: Device, is_nested: bool) -> Diagnostic:
    lacking = [node for node in part.nodes if not device.runs(node)]
    # The first node that has to wait for the device is the one to change.
    culprits = [n for n in lacking if any(x not in part.nodes for x in _makers(n))] or lacking
    culprit = (culprits or part.nodes)[0] if part.downloads else (lacking or part.nodes)[-1]
    described = {node: str(typed_nodes.describe(node, device.opset)) for node in part.nodes}
    count, total = len(part.nodes), part.uploads + part.downloads
    subject = described[culprit] + (f" with {_counted(count - 1, 'other node')}" * (count > 1))
    subject = "arithmetic on sizes" if part.is_about_sizes else subject
    headline = f"{subject} runs on the CPU, which costs {_counted(total, 'copy', 'copies')}"
    causes = collections.Counter(described[node] for node in lacking)
    if causes:
        cause = f"{device.name} has no kernel for {', '.join(causes)}"
    elif part.downloads:
        cause = f"{described[culprit]} reads an input on the CPU, and the device computes that"
    else:
        cause = "ONNX Runtime keeps on the CPU what follows from sizes alone"
    each = " each time that its branch or loop body runs" * is_nested
    notes = (cause, f"copies: {part.uploads} to the device and {part.downloads} back{each}")
    located = (node for node in (culprit, *part.nodes) if "node" in node.meta)
    origin = next(located, None)
    location = LazyLocation.of(origin.meta["node"]).location() if origin else Location(culprit.name)
    help = "" if part.downloads else "nothing needs doing: no copy here waits for the device"
    return Diagnostic(rules.CPU_FALLBACK, headline, location=location, notes=notes, help=help)


def _makers(node: ir.Node) -> Iterator[ir.Node]:
    return (maker for maker in node.predecessors() if maker.op_type not in READING_SIZES)


def _counted(count: int, one: str, many: str = "") -> str:
    return f"{count} {one if count == 1 else many or one + 's'}"
