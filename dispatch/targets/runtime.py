"""Everything that touches ONNX Runtime, which is an optional dependency."""

import ctypes
from collections.abc import Mapping
from typing import Any

import onnx
import onnx_ir as ir
import torch

from dispatch import dtypes

CPU = "CPUExecutionProvider"
_FATAL_ONLY = 4
_IR_VERSION = 10
_INTEGER_OF_SIZE = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def require() -> Any:
    """Return the onnxruntime module, or raise an ImportError that says how to get it."""
    try:
        import onnxruntime
    except ImportError as error:
        raise ImportError(
            "this needs ONNX Runtime: run `pip install onnxruntime`, "
            "or install the extra `aten-dispatch[onnxruntime]`"
        ) from error
    return onnxruntime


def kernel_definitions() -> list[Any] | None:
    """Return the kernels of every provider, or None if the build leaves the table out."""
    state = require().capi.onnxruntime_pybind11_state
    return state.get_all_opkernel_def() if hasattr(state, "get_all_opkernel_def") else None


def newest_opset() -> int:
    """Return the highest opset that the runtime loads, which its schemas do not tell."""
    helper, runtime = onnx.helper, require()
    value = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [])
    graph = helper.make_graph([], "empty", [value], [value])
    for opset in range(onnx.defs.onnx_opset_version(), 0, -1):
        imports = [helper.make_opsetid("", opset)]
        model = helper.make_model(graph, opset_imports=imports, ir_version=_IR_VERSION)
        try:
            Session(model.SerializeToString(), threads=1)
        except runtime.capi.onnxruntime_pybind11_state.Fail:
            continue
        return opset
    raise RuntimeError("the installed ONNX Runtime loads no model at any opset")


class Session:
    """An ONNX model loaded on the CPU provider, called with torch tensors of any dtype."""

    def __init__(self, model: bytes | str, threads: int = 0) -> None:
        """Load a serialised model, or the model at a path."""
        runtime = require()
        options = runtime.SessionOptions()
        options.log_severity_level = _FATAL_ONLY
        options.intra_op_num_threads = threads
        self._session = runtime.InferenceSession(model, options, [CPU], enable_fallback=False)

    def __call__(self, feeds: Mapping[str, torch.Tensor]) -> list[torch.Tensor]:
        """Run the model. Complex results come back with a last axis of two."""
        runtime = require()
        # The runtime borrows these buffers, so they must outlive the run.
        plain = {name: as_real(tensor).cpu().contiguous() for name, tensor in feeds.items()}
        values = {
            name: runtime.OrtValue.ortvalue_from_numpy_with_onnx_type(
                tensor.view(_INTEGER_OF_SIZE[tensor.element_size()]).numpy(),
                dtypes.TO_ONNX[tensor.dtype],
            )
            for name, tensor in plain.items()
        }
        return [_to_tensor(value) for value in self._session.run_with_ort_values(None, values)]


def as_real(tensor: torch.Tensor) -> torch.Tensor:
    """Return the tensor as an ONNX model sees it: detached, and real."""
    tensor = tensor.detach().resolve_conj().resolve_neg()
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor


def _to_tensor(value: Any) -> torch.Tensor:
    # Copying bytes covers bfloat16 and float8, which the runtime cannot hand to NumPy.
    tensor = torch.empty(value.shape(), dtype=dtypes.FROM_ONNX[ir.DataType(value.element_type())])
    if tensor.numel():
        ctypes.memmove(tensor.data_ptr(), value.data_ptr(), tensor.nbytes)
    return tensor
