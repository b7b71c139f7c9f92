"""Says what a probe should give. A child process imports this, as a reference may crash too."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from dispatch.targets.onnxruntime import sessions

ONNX, ONNXRUNTIME = "onnx's reference evaluator", "ONNX Runtime"

# onnx's evaluator departs from the specification for some attributes of these operators. Where it
# is the only reference, a runtime that disagrees with it gets the verdict "unknown".
DOUBTED = frozenset(
    """AveragePool BatchNormalization ConvTranspose GatherElements GridSample GRU LpNormalization
    LpPool LRN LSTM MaxPool MaxUnpool Resize RNN ScatterElements STFT""".split()
)


def evaluate(
    reference: str, model: bytes, inputs: Mapping[str, NDArray[Any]]
) -> list[NDArray[Any]]:
    """Run a model on one of the two references."""
    if reference == ONNXRUNTIME:
        return sessions.run(model, inputs, optimise=False)
    from onnx.reference import ReferenceEvaluator

    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        results = ReferenceEvaluator(onnx.load_from_string(model)).run(None, dict(inputs))
    return [np.asarray(result) for result in results]
