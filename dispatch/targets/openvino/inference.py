"""Everything that touches OpenVINO, which is an optional dependency. It does not import torch."""

import functools
import importlib
import importlib.util
import sys
from collections.abc import Mapping
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from dispatch.targets.runner import Run

# Left alone, the CPU plugin computes float32 in bfloat16 or float16 on processors that have them.
_SETTINGS = {"INFERENCE_PRECISION_HINT": "f32"}
_CONVERTER = "openvino.tools.ovc"


def check_installed() -> None:
    """Raise an ImportError that says how to get OpenVINO if it is missing, without loading it."""
    if importlib.util.find_spec("openvino") is None:
        raise ImportError(
            "this needs OpenVINO: run `pip install openvino`, "
            "or install the extra `aten-dispatch[openvino]`"
        )


def run(model: bytes, inputs: Mapping[str, NDArray[Any]]) -> list[NDArray[Any]]:
    """Run a serialised ONNX model on the CPU plugin, in this process."""
    return _load_again(model)(inputs)


def load(model: bytes | str) -> Run:
    """Compile a serialised model or the one at a path, and return a function that runs it."""
    core = _core()
    compiled = core.compile_model(core.read_model(model), "CPU", _SETTINGS)
    return functools.partial(_call, compiled, compiled.create_infer_request())


# Compiling takes far longer than running, and a probe runs twice.
_load_again = functools.lru_cache(maxsize=1)(load)


def _call(compiled: Any, request: Any, inputs: Mapping[str, NDArray[Any]]) -> list[NDArray[Any]]:
    for port, array in _ports(compiled.inputs, inputs):
        tensor = request.get_tensor(port)
        tensor.shape = array.shape
        # OpenVINO shows bfloat16 to NumPy as float16, so the bits are copied and not the values.
        if array.dtype == ml_dtypes.bfloat16:
            array = array.view(tensor.data.dtype)
        tensor.data[...] = array
    request.infer()
    return [_to_array(request.get_tensor(port)) for port in compiled.outputs]


def _ports(ports: list[Any], inputs: Mapping[str, NDArray[Any]]) -> list[tuple[Any, NDArray[Any]]]:
    """Pair ports with arrays. OpenVINO drops unused inputs, and may rename one that is returned."""
    names = [next((name for name in port.get_names() if name in inputs), None) for port in ports]
    spare = [name for name in inputs if name not in names]
    if None in names and len(spare) != names.count(None):
        raise ValueError(f"OpenVINO wants the inputs {[port.get_any_name() for port in ports]}")
    return [(port, inputs[name or spare.pop(0)]) for port, name in zip(ports, names, strict=True)]


def _to_array(tensor: Any) -> NDArray[Any]:
    array = np.array(tensor.data)
    is_bfloat16 = tensor.element_type.get_type_name() == "bf16"
    return array.view(ml_dtypes.bfloat16) if is_bfloat16 else array


@functools.cache
def _core() -> Any:
    check_installed()
    # OpenVINO imports its model converter if it can, and that import sends a telemetry event.
    hidden = {} if _CONVERTER in sys.modules else {_CONVERTER: None}
    sys.modules.update(hidden)  # type: ignore[arg-type]
    try:
        return importlib.import_module("openvino").Core()
    finally:
        for name in hidden:
            del sys.modules[name]
