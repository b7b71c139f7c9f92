"""ONNX Runtime for torch tensors. The runtime is an optional dependency."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from numpy.typing import NDArray

from dispatch import dtypes
from dispatch.targets.onnxruntime import sessions
from dispatch.targets.onnxruntime.sessions import CPU, require

__all__ = ["CPU", "Session", "as_real", "from_array", "require", "to_array"]

_INTEGER_OF_SIZE = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


class Session:
    """An ONNX model loaded on the CPU provider, called with torch tensors of any dtype."""

    def __init__(self, model: bytes | str, threads: int = 0) -> None:
        """Load a serialised model, or the model at a path."""
        self._session = sessions.load(model, threads=threads)

    def __call__(self, feeds: Mapping[str, torch.Tensor]) -> list[torch.Tensor]:
        """Run the model. Complex results come back with a last axis of two."""
        arrays = {name: to_array(tensor) for name, tensor in feeds.items()}
        return [from_array(array) for array in sessions.call(self._session, arrays)]


def as_real(tensor: torch.Tensor) -> torch.Tensor:
    """Return the tensor as an ONNX model sees it: detached, and real."""
    tensor = tensor.detach().resolve_conj().resolve_neg()
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor


def to_array(tensor: torch.Tensor) -> NDArray[Any]:
    """Return a tensor as a model's input. Types that NumPy lacks are those of ml_dtypes."""
    plain = as_real(tensor).cpu().contiguous()
    bits = plain.view(_INTEGER_OF_SIZE[plain.element_size()]).numpy()
    return bits.view(dtypes.TO_ONNX[plain.dtype].numpy())


def from_array(array: NDArray[Any]) -> torch.Tensor:
    """Return a model's output as a tensor."""
    dtype = dtypes.FROM_ONNX[ir.DataType.from_numpy(array.dtype)]
    owned = np.require(array, requirements=["C", "W"])
    return torch.from_numpy(owned.view(f"i{owned.itemsize}")).view(dtype)
