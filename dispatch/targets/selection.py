"""From the `target=` option to a target.

A runtime is a folder of this package. Its module `names` has `NAMES`, which maps each name to a
function that takes the rest of the option: `"==1.20"` for `"onnxruntime==1.20"`.
"""

import functools
import importlib
import json
import os
import pathlib
import re
from collections.abc import Callable

from dispatch import files
from dispatch.targets import target_files
from dispatch.targets.base import BaseTarget, SmallTarget
from dispatch.targets.onnxruntime.devices.target import DeviceTarget
from dispatch.targets.onnxruntime.kernels import KernelTarget
from dispatch.targets.onnxruntime.sessions import CPU
from dispatch.targets.probing.verdicts import RecordedTarget
from dispatch.targets.protocol import Target
from dispatch.targets.webgpu.sessions import WEBGPU
from dispatch.targets.webgpu.target import WebGpuTarget

TargetLike = Target | files.PathLike


def select(target: TargetLike) -> BaseTarget:
    """Take the name of a target, a target file or a target."""
    found = _find(target)
    return _for_its_provider(found) if type(found) is KernelTarget else found


@functools.lru_cache(maxsize=8)
def _for_its_provider(target: KernelTarget) -> KernelTarget:
    """A provider with kernels of its own is a device, with the CPU as its fallback."""
    if target.provider not in {kernel.provider for kernel in target.kernels or ()} - {CPU}:
        return target
    kind = WebGpuTarget if target.provider == WEBGPU else DeviceTarget
    return kind(json.loads(target.to_json()))


def _find(target: TargetLike) -> BaseTarget:
    if isinstance(target, type):
        raise ValueError(f"the target is the class {target.__name__}: pass {target.__name__}()")
    if isinstance(target, Target):
        return target if isinstance(target, BaseTarget) else SmallTarget(target)
    text = os.fspath(target)
    name = re.split("[:=<>~]", text)[0]
    if name in (known := names()):
        return known[name](text.removeprefix(name))
    if not os.path.isfile(text):
        raise ValueError(
            f"unknown target {text!r}: use {', '.join(known)}, or the path of a target file"
        )
    return (RecordedTarget if target_files.holds_verdicts(text) else KernelTarget).load(text)


@functools.cache
def names() -> dict[str, Callable[[str], BaseTarget]]:
    """Find the built-in targets."""
    found = {"spec": plain(BaseTarget)}
    for file in sorted(pathlib.Path(__file__).parent.glob("*/names.py")):
        found |= importlib.import_module(f"{__package__}.{file.parent.name}.names").NAMES
    return found


def plain(make: Callable[[], BaseTarget]) -> Callable[[str], BaseTarget]:
    """Make the entry of `NAMES` for a target that has no release or provider to choose."""

    @functools.cache
    def build(rest: str) -> BaseTarget:
        if rest:
            raise ValueError(f"unknown target: nothing may follow its name, but {rest!r} does")
        return make()

    return build
