"""The target that stands for onnxruntime-web's WebAssembly build."""

from dispatch.targets.selection import plain
from dispatch.targets.wasm.target import WasmTarget

NAMES = {"wasm": plain(WasmTarget)}
