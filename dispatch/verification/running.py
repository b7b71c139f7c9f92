"""Runs a finished model for verification: on the target's own runtime, or else on ONNX Runtime."""

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import onnx_ir as ir
import torch

from dispatch.capture import comparison
from dispatch.options import Options
from dispatch.targets import runtime

Run = Callable[[Sequence[Any]], list[torch.Tensor]]


def require(options: Options) -> None:
    """Fail before the export starts if there is no runtime to verify on."""
    if not hasattr(options.judge.target, "run"):
        runtime.require()


def name(options: Options) -> str:
    """Name the runtime in a sentence."""
    target = options.judge.target
    return getattr(target, "name", "the runtime") if hasattr(target, "run") else "ONNX Runtime"


@contextlib.contextmanager
def loaded(model: ir.Model, options: Options) -> Iterator[Run]:
    """Load a model once, to be run on one list of inputs after another."""
    names = [value.name or "" for value in model.graph.inputs]

    def feeds(inputs: Sequence[Any]) -> dict[str, torch.Tensor]:
        return dict(zip(names, map(comparison.as_tensor, inputs), strict=True))

    if (own := getattr(options.judge.target, "run", None)) is not None:
        serialised = ir.to_proto(model).SerializeToString()

        def run(inputs: Sequence[Any]) -> list[torch.Tensor]:
            arrays = {key: runtime.to_array(tensor) for key, tensor in feeds(inputs).items()}
            return [runtime.from_array(array) for array in own(serialised, arrays)]

        yield run
        return
    # Weights beside the model let it pass protobuf's limit of 2 GB.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        path = os.path.join(folder, "model.onnx")
        ir.save(model, path, external_data="model.data" if model.graph.initializers else None)
        session = runtime.Session(path)
        yield lambda inputs: session(feeds(inputs))
