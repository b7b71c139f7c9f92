"""How verification runs a saved model. A child process imports this, so it avoids torch."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray

Array = NDArray[Any]
Run = Callable[[Mapping[str, Array]], list[Array]]


class Runner(NamedTuple):
    """A runtime that is installed here.

    Attributes:
        name: What a sentence calls it, such as "ONNX Runtime 1.32".
        load: Takes the path of a saved model, and returns a function from its input arrays by name
            to its outputs in order. Both are called only in a child process.
        is_stand_in: Whether this is another runtime, release or provider than the target's. Then
            it is no fault of the model if it does not load here.
        missing: What to install to run the model on the target itself. The report then says so.
    """

    name: str
    load: Callable[[str], Run]
    is_stand_in: bool = False
    missing: str = ""


def run_to_arrays(
    run: Callable[..., Any], model: bytes, inputs: Mapping[str, Array]
) -> list[Array]:
    """Call a user's `run`, and return plain arrays that the parent can read without the runtime."""
    results = run(model, inputs)
    if not isinstance(results, list | tuple):
        raise TypeError(f"`run` must return a list of arrays, not {type(results).__name__}")
    return [np.asarray(result) for result in results]


def load_for(run: Callable[..., Any], path: str) -> Run:
    """Serve as `Runner.load` for a user's `run`, which takes a whole serialised model."""
    model = onnx.load(path, format="protobuf").SerializeToString()
    return lambda inputs: run_to_arrays(run, model, inputs)
