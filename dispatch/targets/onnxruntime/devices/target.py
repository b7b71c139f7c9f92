"""A provider with memory of its own, such as CUDA's, as a target."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import onnx_ir as ir

from dispatch.diagnostics.record import Diagnostic
from dispatch.graph import reading
from dispatch.graph.editing import Editor
from dispatch.graph.passes import Pass
from dispatch.graph.schemas import schema_of
from dispatch.targets.judge import Judge
from dispatch.targets.onnxruntime import function_bodies, kernel_faults, load_time, workarounds
from dispatch.targets.onnxruntime.devices import (
    fallback,
    half_precision,
    inner_constants,
    masks,
    moving,
    placement,
    size_sources,
)
from dispatch.targets.onnxruntime.devices.placement import Device
from dispatch.targets.onnxruntime.kernels import KernelTarget
from dispatch.targets.protocol import TypedNode, Verdict
from dispatch.targets.quirks import Effect, Quirk, Quirks

# A node on the CPU needs a copy each way, and the first one waits for all of the device's work.
_FALLBACK_COST = 100.0
_FLOATS = {"tensor(float)", "tensor(float16)"}


class DeviceTarget(KernelTarget):
    """Prefers the nodes that stay on the device, and reports those that do not."""

    fused_dtypes = frozenset({ir.DataType.FLOAT, ir.DataType.FLOAT16})
    leaves_sizes = True

    def __init__(self, description: Mapping[str, Any], quirks: Sequence[Quirk] = ()) -> None:
        """`quirks` are those of the device's own kernels."""
        super().__init__(description)
        self.provider_name = f"the {self.provider}"
        self._device_quirks = Quirks(quirks)
        self.has_kernel = functools.lru_cache(maxsize=16384)(self._has_kernel)

    def device(self, opset: int) -> Device:
        """Return the device as it is at an opset."""
        return Device(self.provider_name, opset, self.has_kernel, self.leaves_sizes)

    def judge(self, node: TypedNode) -> Verdict:
        """Give a node on the CPU a cost, so that a pattern or an overload may avoid it.

        Whether integers and flags are better off there depends on their neighbours: see `moving`.
        """
        verdict = super().judge(node)
        if not verdict.legal or node.op_type == "Constant":
            return verdict
        if self.has_kernel(node.without_sizes()._replace(attributes=())):
            return self._device_quirks.verdict(node) or verdict
        if node.inputs and node.inputs[0] in _FLOATS and node.op_type != "Size":
            return dataclasses.replace(verdict, cost=max(verdict.cost or 0, _FALLBACK_COST))
        return verdict

    def fails_when_run(self, node: TypedNode) -> bool:
        """Ask the quirks of the provider that takes the node."""
        is_own = self.has_kernel(node.without_sizes()._replace(attributes=()))
        quirks = self._device_quirks if is_own else self._quirks
        return any(quirk.effect is Effect.FAILS for quirk in quirks.of(node))

    def early_passes(self, judge: Judge) -> list[Pass]:
        """Return the pass that lets the fusions see plain float16 layers."""

        def prepare(editor: Editor) -> None:
            masks.drop_idle_checks(editor)
            half_precision.keep(editor)

        return [workarounds.as_pass("float16 layers on the device", prepare, judge)]

    def passes(self, judge: Judge) -> list[Pass]:
        """Return the workarounds, each for the provider that has the fault, and the placement."""
        device = self.device(judge.opset)

        def wrap_nodes(editor: Editor) -> None:
            placements = placement.of_model(editor.model, device)
            on_device = {node for placed in placements for node in placed.on_device}
            nodes = list(reading.all_nodes(editor.model.graph))
            for quirks, side in ((self._quirks, False), (self._device_quirks, True)):
                chosen = [node for node in nodes if (node in on_device) == side]
                workarounds.wrap_nodes(editor, judge, quirks, chosen)

        changes: dict[str, Callable[[Editor], None]] = {
            "the workaround for ONNX Runtime's fused kernels": kernel_faults.work_around,
            **self.own_changes(),
            "the workaround for ONNX Runtime's faults on some inputs": wrap_nodes,
            "the workaround for ONNX Runtime's rewrites on loading": functools.partial(
                load_time.work_around, has_accurate_layer_norm=False
            ),
            "the simplification of masks": masks.simplify,
            "the reading of sizes": functools.partial(size_sources.gather, device=device),
            "the placement of nodes on the device": functools.partial(moving.move, device=device),
            "the workaround for ONNX Runtime's removal of casts": load_time.measure_before_casts,
            "the copying of constants": functools.partial(inner_constants.copy, device=device),
        }
        return [workarounds.as_pass(name, change, judge) for name, change in changes.items()]

    def own_changes(self) -> dict[str, Callable[[Editor], None]]:
        """Return, by name, the changes that only this provider needs."""
        return {}

    def review(self, model: ir.Model, judge: Judge) -> list[Diagnostic]:
        """Report the parts that run on the CPU."""
        return fallback.review(model, self.device(judge.opset))

    def _has_kernel(self, node: TypedNode) -> bool:
        schema = schema_of(node.domain, node.op_type, node.opset) or self.schemas.of(node)
        if schema is None:
            return False
        if providers := self._providers(schema, node):
            return self.provider in providers
        # The runtime puts an operator's definition in the place of one that no provider has.
        body = function_bodies.expand(node) if node.op_type == "CastLike" else None
        return body is not None and all(map(self.has_kernel, body))
