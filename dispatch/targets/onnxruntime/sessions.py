"""Calls into ONNX Runtime on NumPy arrays. A child process imports this, so it avoids torch."""

import ctypes
import functools
import importlib
import importlib.util
import os
import pathlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from dispatch.targets.runner import Run

CPU = "CPUExecutionProvider"
MICROSOFT = "com.microsoft"

_FATAL_ONLY = 4


def is_installed() -> bool:
    """Say whether there is an ONNX Runtime, without loading it."""
    return importlib.util.find_spec("onnxruntime") is not None


def stamp() -> list[tuple[str, int, int]]:
    """Tell one build from another by its native libraries, without loading them."""
    found = importlib.util.find_spec("onnxruntime")
    folder = pathlib.Path(found.origin if found and found.origin else "").parent
    files = [folder / "__init__.py", *sorted(folder.glob("capi/*onnxruntime*"))]
    facts = [(os.fspath(file), file.stat()) for file in files if file.is_file()]
    return [(name, status.st_size, status.st_mtime_ns) for name, status in facts]


def require() -> Any:
    """Import the runtime."""
    return importlib.import_module("onnxruntime")


def load(model: bytes | str, provider: str = CPU, threads: int = 0, optimise: bool = True) -> Any:
    """Return a session for a serialised model, or for the model at a path."""
    runtime = require()
    options = runtime.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    options.intra_op_num_threads = threads
    if not optimise:
        options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    providers = list(dict.fromkeys([provider, CPU]))
    session = runtime.InferenceSession(model, options, providers, enable_fallback=False)
    session.disable_fallback()
    if provider not in session.get_providers():
        raise RuntimeError(f"ONNX Runtime could not start its {provider}")
    return session


def open_file(path: str, provider: str = CPU) -> Run:
    """Load a saved model as a user would, and return a function that runs it."""
    return functools.partial(call, load(path, provider))


def call(session: Any, inputs: Mapping[str, NDArray[Any]]) -> list[NDArray[Any]]:
    """Run a session on arrays of any ONNX type, those of ml_dtypes included."""
    # The runtime borrows these buffers, so they must outlive the run.
    plain = {name: np.asarray(array, order="C") for name, array in inputs.items()}
    values = {name: _to_value(array) for name, array in plain.items()}
    return [_to_array(value) for value in session.run_with_ort_values(None, values)]


def run(
    model: bytes, inputs: Mapping[str, NDArray[Any]], provider: str = CPU, optimise: bool = True
) -> list[NDArray[Any]]:
    """Load a model and run it once."""
    return call(load(model, provider, threads=1, optimise=optimise), inputs)


def _to_value(array: NDArray[Any]) -> Any:
    values = require().OrtValue
    if array.dtype.type.__module__ == "numpy":
        return values.ortvalue_from_numpy(array)
    element = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
    if hasattr(values, "ortvalue_from_numpy_with_onnx_type"):
        return values.ortvalue_from_numpy_with_onnx_type(array.view(f"u{array.itemsize}"), element)
    # Before 1.20 only a model can make a value of a type that NumPy lacks. Widening is exact.
    wide = array.astype(np.float32)
    feeds = {"wide": values.ortvalue_from_numpy(wide)}
    return _narrowing(element).run_with_ort_values(None, feeds)[0]


@functools.cache
def _narrowing(element: int) -> Any:
    make = onnx.helper
    graph = make.make_graph(
        [make.make_node("Cast", ["wide"], ["narrow"], to=element, saturate=0)],
        "narrowing",
        [make.make_tensor_value_info("wide", onnx.TensorProto.FLOAT, None)],
        [make.make_tensor_value_info("narrow", element, None)],
    )
    if element == onnx.TensorProto.BFLOAT16:
        del graph.node[0].attribute[0]  # `saturate` is allowed only for 8-bit floats.
    model = make.make_model(graph, opset_imports=[make.make_opsetid("", 19)], ir_version=9)
    return load(model.SerializeToString(), threads=1)


def _to_array(value: Any) -> NDArray[Any]:
    dtype = onnx.helper.tensor_dtype_to_np_dtype(value.element_type())
    if dtype.type.__module__ == "numpy":
        return np.array(value.numpy())
    # The runtime cannot hand bfloat16 or float8 to NumPy, so their bytes are copied.
    array = np.empty(value.shape(), dtype)
    if array.size:
        if "4" in dtype.name.partition("_")[0]:
            raise NotImplementedError(f"cannot read a packed {dtype.name} result")
        ctypes.memmove(array.ctypes.data, value.data_ptr(), array.nbytes)
    return array


def ask(question: str, model: bytes = b"") -> Any:
    """Answer one question about the build. Some kill the process, so only a child asks."""
    runtime = require()
    if question == "runtime_version":
        return runtime.__version__
    if question == "providers":
        return runtime.get_available_providers()
    if question == "load":
        return bool(load(model, threads=1))
    state = runtime.capi.onnxruntime_pybind11_state
    if question == "kernels":
        return [_kernel_record(entry) for entry in state.get_all_opkernel_def()]
    if question == "schemas":
        schemas = state.get_all_operator_schema()
        return [_schema_record(own) for own in schemas if not _is_standard(own)]
    raise ValueError(f"unknown question {question!r}")


def _is_standard(schema: Any) -> bool:
    is_in_onnx = onnx.defs.has(schema.name, schema.since_version, schema.domain)
    return bool(schema.domain.startswith("ai.onnx") or is_in_onnx)


def _kernel_record(entry: Any) -> dict[str, Any]:
    return {
        "provider": entry.provider,
        "domain": entry.domain,
        "op_type": entry.op_name,
        "first": entry.version_range[0],
        "last": entry.version_range[1],
        "types": {key: sorted(types) for key, types in sorted(entry.type_constraints.items())},
    }


def _schema_record(schema: Any) -> dict[str, Any]:
    def formal(parameter: Any) -> dict[str, Any]:
        return {"name": parameter.name, "variable": parameter.typeStr}

    return {
        "domain": schema.domain,
        "op_type": schema.name,
        "since": schema.since_version,
        "inputs": [formal(parameter) for parameter in schema.inputs],
        "outputs": [formal(parameter) for parameter in schema.outputs],
    }
