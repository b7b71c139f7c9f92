"""The WebGPU provider as a target."""

import functools
import json
import lzma
import pathlib
from collections.abc import Callable, Mapping
from typing import Any

import onnx.parser
import onnx_ir as ir

from dispatch.diagnostics.record import Diagnostic
from dispatch.fusions.replacement import Fusion
from dispatch.graph.editing import Editor
from dispatch.graph.passes import Pass
from dispatch.processes.child import CallError, Child
from dispatch.targets.judge import Judge
from dispatch.targets.onnxruntime import builds, workarounds
from dispatch.targets.onnxruntime import sessions as cpu_sessions
from dispatch.targets.onnxruntime.contrib import layers
from dispatch.targets.onnxruntime.devices.target import DeviceTarget
from dispatch.targets.quirks import Quirks
from dispatch.targets.runner import Runner
from dispatch.targets.wasm import browsers
from dispatch.targets.webgpu import accuracy, attention, branches, quirks, sessions
from dispatch.targets.webgpu.sessions import WEBGPU

# `python -m conformance.web_tables` writes it.
TABLE = pathlib.Path(__file__).with_name("kernels.json.xz")
_SMALLEST_MODEL = """<ir_version: 8, opset_import: ["": 18]>
    probe (float[2] x) => (float[2] y) { y = Neg(x) }"""
_SECONDS = 120.0


class WebGpuTarget(DeviceTarget):
    """ONNX Runtime's WebGPU provider, with the CPU provider or WebAssembly as its fallback."""

    # The plugin takes each node that it has a kernel for, as its profile shows.
    leaves_sizes = False

    def __init__(self, description: Mapping[str, Any]) -> None:
        super().__init__(description, quirks.QUIRKS)
        self.name, self.provider_name = "ONNX Runtime with WebGPU", "the WebGPU provider"

    @classmethod
    def shipped(cls) -> "WebGpuTarget":
        """Describe the provider from the shipped table, over the release that browsers have."""
        table = json.loads(lzma.decompress(TABLE.read_bytes()))
        build = builds.shipped(table["fallback_release"])
        return cls(build | {"provider": WEBGPU, "kernels": build["kernels"] + table["kernels"]})

    def fusions(self) -> list[Fusion]:
        """Return the runtime's fusions. It fuses no RMS normalisation for WebGPU as it loads."""
        others = [fusion for fusion in super().fusions() if fusion[0] != "Softmax"]
        return [
            *others,
            ("Sqrt", layers.normalisation_alone),
            ("LayerNormalization", layers.layer_normalisation_after_sum),
            ("Softmax", attention.fuse),
        ]

    def own_changes(self) -> dict[str, Callable[[Editor], None]]:
        """Return the last step of attention's fusion, and the care for lost digits."""
        return {
            "the fusion of biases into attention": attention.absorb_biases,
            "the workaround for WebGPU's inexact functions": accuracy.restore,
        }

    def passes(self, judge: Judge) -> list[Pass]:
        """Return a device's passes, and then one that needs each node to be where it stays."""

        def change(editor: Editor) -> None:
            workarounds.wrap_nodes(editor, judge, Quirks([quirks.BROADCASTING_AND]))
            branches.leave_to_cpu(editor, self.device(judge.opset))

        own = workarounds.as_pass("the workaround for WebGPU's And and If", change, judge)
        return [*super().passes(judge), own]

    def adapt_guards(self, model: ir.Model) -> None:
        """Let a browser's error say which condition is false, and keep off a fault of Expand."""
        browsers.name_guards(model)
        judge = Judge(self, model.opset_imports[""])
        workarounds.wrap_nodes(Editor(model), judge, Quirks([quirks.SINGLE_BYTE]))

    def review(self, model: ir.Model, judge: Judge) -> list[Diagnostic]:
        """Report what runs on the CPU, and what a browser does not run at all."""
        found = [*super().review(model, judge), *browsers.review(model, is_browser_only=False)]
        return found + browsers.review_webgpu_build(model)

    def runner(self) -> Runner | None:
        """Use the provider if it finds a GPU here. Otherwise the CPU provider stands in."""
        if is_available():
            return Runner(self.name, sessions.open_file)
        if not cpu_sessions.is_installed():
            return None
        missing = "the package onnxruntime-ep-webgpu, and a GPU that it finds"
        return Runner("ONNX Runtime's CPU provider", cpu_sessions.open_file, True, missing)


@functools.cache
def is_available() -> bool:
    """Say whether the provider starts here. A driver can crash, so a child process tries it."""
    if not cpu_sessions.is_installed():
        return False
    if not sessions.has_plugin() and WEBGPU not in builds.installed()["providers"]:
        return False
    child, model = Child(sessions.starts), onnx.parser.parse_model(_SMALLEST_MODEL)
    try:
        return bool(child.call(model.SerializeToString(), seconds=_SECONDS))
    except CallError:
        return False
    finally:
        child.close()
