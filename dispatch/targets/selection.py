"""From the `target=` option to a target."""

import functools
import os

from dispatch import files
from dispatch.targets import target_files
from dispatch.targets.onnxruntime.kernels import KernelTarget
from dispatch.targets.openvino import inference
from dispatch.targets.probing.runtime_target import RuntimeTarget
from dispatch.targets.probing.verdicts import RecordedTarget
from dispatch.targets.protocol import Target
from dispatch.targets.specification import DefaultTarget, SpecificationTarget

TargetLike = Target | files.PathLike

_BY_NAME: dict[str, Target] = {
    "spec": SpecificationTarget(),
    "onnx": DefaultTarget(),
}


def select(target: TargetLike) -> Target:
    """Take the name of a target, a target file or a target."""
    if isinstance(target, type):
        raise ValueError(f"the target is the class {target.__name__}: pass {target.__name__}()")
    if isinstance(target, Target):
        return target
    text = os.fspath(target)
    name, _, provider = text.partition(":")
    if text in _BY_NAME:
        return _BY_NAME[text]
    if text == "openvino":
        return _openvino()
    if name == "onnxruntime":
        return KernelTarget.from_onnxruntime(*filter(None, [provider]))
    if not os.path.isfile(text):
        raise ValueError(
            f"unknown target {text!r}: use spec, onnx, onnxruntime, onnxruntime:PROVIDER, "
            "openvino, or the path of a target file"
        )
    return (RecordedTarget if target_files.holds_verdicts(text) else KernelTarget).load(text)


@functools.cache
def _openvino() -> RuntimeTarget:
    inference.check_installed()
    return RuntimeTarget("OpenVINO", inference.run)
