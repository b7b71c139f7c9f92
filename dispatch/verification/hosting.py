"""Holds a loaded model in a child process. The child imports this, so it avoids torch."""

from collections.abc import Callable
from typing import Any

import onnx

from dispatch.targets.runner import Run


class Host:
    """Answers "load" with a path, "run" with input arrays, and "unload"."""

    def __init__(self, load: Callable[[str], Run]) -> None:
        self._load = load
        self._run: Any = None

    def __call__(self, request: str, argument: Any = None) -> Any:
        if request == "run":
            return self._run(argument)
        self._run = None
        if request == "load":
            self._run = self._load(argument)
        return None


def load_reference(path: str) -> Run:
    """Load a model in onnx's own evaluator, which follows the specification and is slow."""
    from onnx.reference import ReferenceEvaluator

    evaluator: Any = ReferenceEvaluator(onnx.load(path, format="protobuf"))
    return lambda inputs: list(evaluator.run(None, dict(inputs)))
