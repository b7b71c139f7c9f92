"""From the `target=` option to a target."""

import os

from dispatch import files
from dispatch.targets.kernels import KernelTarget
from dispatch.targets.protocol import Target
from dispatch.targets.specification import SpecificationTarget

TargetLike = Target | files.PathLike

_SPECIFICATION = SpecificationTarget()


def select(target: TargetLike) -> Target:
    """Take `"onnx"`, `"onnxruntime"`, `"onnxruntime:PROVIDER"`, a target file or a target."""
    if isinstance(target, Target):
        return target
    text = os.fspath(target)
    name, _, provider = text.partition(":")
    if text == "onnx":
        return _SPECIFICATION
    if name == "onnxruntime":
        return KernelTarget.from_onnxruntime(*filter(None, [provider]))
    if not os.path.isfile(text):
        raise ValueError(
            f"unknown target {text!r}: use onnx, onnxruntime, onnxruntime:PROVIDER, "
            "or the path of a target file"
        )
    return KernelTarget.load(text)
