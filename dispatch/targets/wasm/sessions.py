"""Runs models in onnxruntime-web under Node.js. A child process imports this; it avoids torch."""

import base64
import functools
import json
import os
import pathlib
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx

from dispatch.targets.runner import Array, Run

_HOST = pathlib.Path(__file__).with_name("host.cjs")
# The baseline compiler starts at once. Optimising 15 MB of WebAssembly takes longer than a test.
_NODE = ["node", "--no-wasm-tier-up"]


def find_package() -> pathlib.Path | None:
    """Look for onnxruntime-web where Node.js would: above the working folder, and on NODE_PATH."""
    here = pathlib.Path.cwd()
    folders = [folder / "node_modules" for folder in (here, *here.parents)]
    folders += map(pathlib.Path, filter(None, os.environ.get("NODE_PATH", "").split(os.pathsep)))
    found = (folder.absolute() / "onnxruntime-web" for folder in folders if shutil.which("node"))
    return next((package for package in found if (package / "package.json").is_file()), None)


def version_of(package: pathlib.Path) -> str:
    """Return the package's version."""
    return str(json.loads((package / "package.json").read_bytes())["version"])


class Host:
    """A Node.js process that holds one model at a time. It ends when this process does."""

    def __init__(self, script: pathlib.Path) -> None:
        """Take the folder of onnxruntime-web, or one of its scripts."""
        self._command = [*_NODE, str(_HOST), str(script)]
        self._process: Any = None

    def load(self, model: str | bytes) -> Run:
        """Load a saved or a serialised model in the place of the last one."""
        if isinstance(model, bytes):
            with tempfile.TemporaryDirectory() as folder:
                (file := pathlib.Path(folder, "model.onnx")).write_bytes(model)
                self._ask("load", file=str(file), weights=[])
        else:
            self._ask("load", file=model, weights=_weight_files(model))
        return self._run

    def _run(self, inputs: Mapping[str, Array]) -> list[Array]:
        encoded = {name: _encoded(array) for name, array in inputs.items()}
        return [_decoded(**tensor) for tensor in self._ask("run", inputs=encoded)]

    def _ask(self, name: str, **arguments: Any) -> Any:
        if self._process is None:
            pipe, nowhere = subprocess.PIPE, subprocess.DEVNULL
            self._process = subprocess.Popen(self._command, stdin=pipe, stdout=pipe, stderr=nowhere)
        self._process.stdin.write(json.dumps({"name": name, **arguments}).encode() + b"\n")
        self._process.stdin.flush()
        line = self._process.stdout.readline()
        reply = json.loads(line) if line else {"error": "Node.js ended", "isFatal": True}
        if reply.get("isFatal"):
            self._process.kill()
            self._process.communicate()
            self._process = None
        if "error" in reply:
            raise RuntimeError(reply["error"])
        return reply.get("answer")


_host = functools.cache(Host)


def open_file(model: str | bytes, package: pathlib.Path | None = None) -> Run:
    """Load a model as a page would, and return a function that runs it."""
    if (package := package or find_package()) is None:
        raise RuntimeError("Node.js or onnxruntime-web is missing: npm install onnxruntime-web")
    return _host(package).load(model)


def _weight_files(path: str) -> list[str]:
    """The runtime has no file system, so it must be handed each file that a model refers to."""
    graph = onnx.load(path, format="protobuf", load_external_data=False).graph
    entries = (entry for tensor in graph.initializer for entry in tensor.external_data)
    return sorted({entry.value for entry in entries if entry.key == "location"})


def _encoded(array: Array) -> dict[str, Any]:
    data = base64.b64encode(array.tobytes()).decode()
    return {"type": array.dtype.name, "dims": array.shape, "data": data}


def _decoded(type: str, dims: list[int], data: str) -> Array:
    return np.frombuffer(base64.b64decode(data), type).reshape(dims)
