"""Moves nodes from the CPU to the device, where that saves more than it costs.

Each node that could move is labelled "device" or "CPU", so that the cost of all copies and kernels
is least. That is a minimum cut. What follows from inputs and sizes alone stays on the CPU for its
readers there, so it is never copied back.
"""

from collections.abc import Hashable

import numpy as np
import onnx_ir as ir

from dispatch.graph import reading
from dispatch.graph.editing import Editor
from dispatch.targets.onnxruntime.accuracy_quirks import Steps, typed
from dispatch.targets.onnxruntime.devices import forms, placement, ranges
from dispatch.targets.onnxruntime.devices.forms import Form
from dispatch.targets.onnxruntime.devices.placement import READING_SIZES, Device, Placement

# A copy to the device is queued like a kernel. A copy back waits for all the queued work.
_KERNEL, _UPLOAD, _DOWNLOAD = 2, 11, 60
_DEVICE, _CPU = "device", "CPU"
_INT32, _INT64 = ir.DataType.INT32, ir.DataType.INT64
_LARGEST_TABLE = 2**16


def move(editor: Editor, device: Device) -> None:
    """Change the model in place."""
    known = ranges.Ranges(editor.model.graph)
    for before in placement.of_model(editor.model, device):
        if before.on_cpu:
            _Mover(editor, device, known, before).move()


class _Mover:
    """Moves the nodes of one graph."""

    def __init__(
        self, editor: Editor, device: Device, known: ranges.Ranges, before: Placement
    ) -> None:
        self._editor, self._device, self._known, self._before = editor, device, known, before
        self._forms: dict[ir.Node, Form] = {}
        # A guard stops a run by an error, which the device's kernels do not raise.
        for node in (n for n in before.on_cpu if not (n.name or "").startswith("requires ")):
            form = forms.own(node) if device.runs(node) else forms.find(node, device, known)
            if form is not None and self._can_convert_inputs(node, form):
                self._forms[node] = form
        # The nodes on the CPU that wait for a result of the device.
        self._waiting: set[ir.Node] = set()
        for node in before.on_cpu:
            if any(self._comes_from_device(value) for value in node.inputs if value):
                self._waiting.add(node)
        # For a value of the model: the values that hold its numbers on the device, by dtype.
        self._twins: dict[ir.Value, dict[ir.DataType | None, ir.Value]] = {}

    def move(self) -> None:
        """Give each chosen node a twin on the device, and leave unread nodes to pruning."""
        before = self._before
        # The runtime keeps the others on the CPU, whatever kernels they have.
        reachable = Placement(before.graph, self._device, self._forms)
        free = [node for node in before.on_cpu if node in reachable.on_device]
        chosen = self._choose(set(free)) if free else set()
        for node in filter(chosen.__contains__, free):
            self._write_twin(node)
        for node in filter(chosen.__contains__, free):
            self._redirect_readers(node, chosen)

    def _comes_from_device(self, value: ir.Value) -> bool:
        node = value.producer()
        return self._is_on_device(value) or node in self._waiting

    def _is_on_device(self, value: ir.Value) -> bool:
        return value.producer() in self._before.on_device and not self._before.is_made_on_cpu(value)

    def _can_convert_inputs(self, node: ir.Node, form: Form) -> bool:
        """The device may be able to write int64 and yet have no Cast that reads it."""
        return all(
            value is None
            or value.dtype is dtype
            or value.dtype is not _INT64
            or not self._is_on_device(value)
            or self._table_size(value)
            or self._cast_source(value)
            for value, dtype in zip(node.inputs, form.inputs, strict=True)
        )

    def _cast_source(self, value: ir.Value) -> ir.Value | None:
        """Return what a Cast on the device made this int64 from, if the numbers fit int32."""
        cast = reading.made_by(value, "Cast")
        fits = cast is not None and ranges.fits(self._known.of(value), (-(2**31), 2**31 - 1))
        return cast.inputs[0] if cast and fits and self._is_on_device(value) else None

    def _table_size(self, value: ir.Value) -> int:
        found = self._known.of(value)
        return found[1] + 1 if found and ranges.fits(found, (0, _LARGEST_TABLE - 1)) else 0

    def _choose(self, free: set[ir.Node]) -> set[ir.Node]:
        import networkx  # It takes a tenth of a second, and only a GPU needs it.

        before, costs = self._before, networkx.DiGraph()
        costs.add_nodes_from([_DEVICE, _CPU])
        # Numbers in the place of nodes and values keep the choice among equal cuts repeatable.
        numbers = {node: number for number, node in enumerate(before.graph)}

        def side(node: ir.Node | None) -> Hashable:
            return numbers[node] if node in free else _DEVICE if node in before.on_device else _CPU

        def readers(value: ir.Value) -> list[Hashable]:
            uses = [(node, position) for node, position in value.uses() if node in numbers]
            return [_CPU if placement.is_host_input(*use) else side(use[0]) for use in uses]

        # An edge is cut if its start is on the device and its end is not. Without a capacity,
        # it is never cut.
        values = [*before.graph.inputs, *(x for node in before.graph for x in node.outputs)]
        for number, value in enumerate(values):
            node = value.producer()
            maker = _CPU if node and node.op_type in READING_SIZES else side(node)
            sides = readers(value)
            if before.is_constant(value) or {maker, *sides} <= {_DEVICE, _CPU}:
                continue
            costs.add_edge((number, "up"), maker, capacity=_UPLOAD)
            costs.add_edges_from((reader, (number, "up")) for reader in sides)
            if maker != _CPU and self._comes_from_device(value):
                costs.add_edge(maker, (number, "down"), capacity=_DOWNLOAD)
                costs.add_edges_from(((number, "down"), reader) for reader in sides)
                # A node that has a kernel follows its operand to the device.
                followers = [n for n in value.consumers() if n in free and self._device.runs(n)]
                costs.add_edges_from((maker, numbers[follower]) for follower in followers)
        for node in sorted(free, key=numbers.__getitem__):
            costs.add_edge(numbers[node], _CPU, capacity=_KERNEL)
        _, (on_device, _) = networkx.minimum_cut(costs, _DEVICE, _CPU)
        return {node for node in free if numbers[node] in on_device}

    def _write_twin(self, node: ir.Node) -> None:
        steps, form = Steps(self._editor, node), self._forms[node]
        inputs = [
            value and self._operand(steps, position, value, dtype)
            for position, (value, dtype) in enumerate(zip(node.inputs, form.inputs, strict=True))
        ]
        results = forms.write(steps, form, inputs)
        for old, new in zip(node.outputs, results, strict=True):
            self._twins[old] = {new.dtype: new}
        self._editor.insert(node, *steps.drafts, must=True)

    def _operand(
        self, steps: Steps, position: int, value: ir.Value, dtype: ir.DataType | None
    ) -> ir.Value:
        if placement.is_host_input(steps.node, position) and value.producer() not in self._waiting:
            return self._converted(steps, value, dtype)
        twins = self._twins.setdefault(value, {value.dtype: value})
        if _takes_int32_indices(steps.node, position) and _INT32 in twins:
            return twins[_INT32]
        if dtype not in twins:
            twins[dtype] = self._converted(steps, next(iter(twins.values())), dtype)
        return twins[dtype]

    def _converted(self, steps: Steps, value: ir.Value, dtype: ir.DataType | None) -> ir.Value:
        assert dtype is not None
        if value.dtype is dtype:
            return value
        if (array := reading.constant(value)) is not None:
            return self._editor.constant(array.astype(dtype.numpy()), reading.is_weight(value))
        if value.dtype is _INT64 and (source := self._cast_source(value)) is not None:
            return steps.cast(steps.cast(source, _INT32), dtype)
        if value.dtype is _INT64 and self._is_on_device(value) and self._table_size(value):
            # Gather reads int64 indices, so a table of all the numbers converts them.
            table = self._editor.constant(np.arange(self._table_size(value), dtype=dtype.numpy()))
            return steps("Gather", table, value, like=typed(dtype, value.shape))
        return steps.cast(value, dtype)

    def _redirect_readers(self, node: ir.Node, chosen: set[ir.Node]) -> None:
        steps, before = Steps(self._editor, node), self._before
        # Its result must not be computed on the CPU any more.
        is_replaced = node in self._waiting or node.op_type in READING_SIZES
        for old in node.outputs:
            twins = self._twins[old]
            # A cast that a later node made comes too late for the other readers.
            twin = next(iter(twins.values()))
            restored = steps.cast(twin, old.dtype)
            for reader, position in old.uses():
                reads_on_device = reader in before.on_device and not placement.is_host_input(
                    reader, position
                )
                if reader not in chosen and (is_replaced or reads_on_device):
                    is_direct = twin.dtype is _INT32 and _takes_int32_indices(reader, position)
                    reader.replace_input_with(position, twin if is_direct else restored)
            twins[None] = restored
        self._editor.insert(node, *steps.drafts, must=True)
        if is_replaced and any(old.is_graph_output() for old in node.outputs):
            self._editor.replace(node, *(self._twins[old][None] for old in node.outputs), must=True)


def _takes_int32_indices(node: ir.Node, position: int) -> bool:
    indexing = ("Gather", "GatherElements", "ScatterElements")
    return position == 1 and node.op_type in indexing and not node.domain
