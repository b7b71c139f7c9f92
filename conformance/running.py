"""Runs a model's bytes as a user would: in the runtime itself, with its default settings.

A runtime is a function that takes a serialised model, and returns a function from named NumPy
arrays to a list of them. Types that NumPy lacks are those of ml_dtypes.
"""

import ctypes
import pkgutil

import numpy as np
import onnx
import onnx_ir as ir
import torch
from onnx_ir import tensor_adapters

from conformance import comparing

_INTEGER_OF_SIZE = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def onnxruntime(data, options=None):
    """ONNX Runtime, on one thread. Without `options` that add a provider, it is the CPU's."""
    import onnxruntime

    options = options or onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(data, options, enable_fallback=False)

    def to_value(array):
        if array.dtype.type.__module__ == "numpy":
            return onnxruntime.OrtValue.ortvalue_from_numpy(array)
        element = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        bits = array.view(f"u{array.itemsize}")
        return onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, element)

    def run(arrays):
        values = {name: to_value(array) for name, array in arrays.items()}
        return list(map(_to_array, session.run_with_ort_values(None, values)))

    return run


def webgpu(data):
    """ONNX Runtime with the WebGPU plugin, and the CPU provider as its fallback."""
    from dispatch.targets.webgpu import sessions

    return onnxruntime(data, sessions.session_options())


def _to_array(value):
    dtype = onnx.helper.tensor_dtype_to_np_dtype(value.element_type())
    if dtype.type.__module__ == "numpy":
        return np.array(value.numpy())
    array = np.empty(value.shape(), dtype)
    if array.size:
        ctypes.memmove(array.ctypes.data, value.data_ptr(), array.nbytes)
    return array


RUNTIMES = {
    "onnxruntime": "conformance.running:onnxruntime",
    "webgpu": "conformance.running:webgpu",
    "wasm": "dispatch.targets.wasm.sessions:open_file",
    "openvino": "dispatch.targets.openvino.inference:load",
}


def load(proto, runtime="onnxruntime"):
    """Return a function from a list of tensors to the model's results.

    Args:
        runtime: A key of RUNTIMES, or any runtime as `module:function`.
    """
    run = pkgutil.resolve_name(RUNTIMES.get(runtime, runtime))(proto.SerializeToString())
    names = [value.name for value in proto.graph.input]

    def call(inputs):
        arrays = dict(zip(names, map(_from_tensor, inputs), strict=True))
        return list(map(_to_tensor, run(arrays)))

    return call


def is_stopped_by_guard(error):
    """Say whether a run ended at a node that states a condition, as "requires n >= 2"."""
    return "Name:'requires " in str(error)


def _from_tensor(tensor):
    real = comparing.as_real(tensor).contiguous()
    bits = real.view(_INTEGER_OF_SIZE[real.element_size()]).numpy()
    return bits.view(tensor_adapters.from_torch_dtype(real.dtype).numpy())


def _to_tensor(array):
    dtype = tensor_adapters.to_torch_dtype(ir.DataType.from_numpy(array.dtype))
    owned = np.require(array, requirements=["C", "W"])
    return torch.from_numpy(owned.view(f"i{owned.itemsize}")).view(dtype)
