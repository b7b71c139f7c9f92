"""Calls a user's `run`. A child process imports this, so it stays light."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray


def run_to_arrays(
    run: Callable[..., Any], model: bytes, inputs: Mapping[str, NDArray[Any]]
) -> list[NDArray[Any]]:
    """Return the runtime's results as plain arrays, which the parent can read without it."""
    results = run(model, inputs)
    if not isinstance(results, list | tuple):
        raise TypeError(f"`run` must return a list of arrays, not {type(results).__name__}")
    return [np.asarray(result) for result in results]
