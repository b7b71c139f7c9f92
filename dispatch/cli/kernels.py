"""`aten-dispatch kernels`."""

import argparse

from dispatch.cli.main import CLEAN
from dispatch.cli.output import Output
from dispatch.targets import selection
from dispatch.targets.onnxruntime.kernels import KernelTarget


def run(arguments: argparse.Namespace) -> int:
    """Write a target file."""
    destination, target = Output(arguments, arguments.output), selection.select(arguments.target)
    if not isinstance(target, KernelTarget):
        raise ValueError(
            f"the target {arguments.target} has no kernels to list; use onnxruntime. To keep what "
            "a RuntimeTarget has learnt, call its save(path) after an export"
        )
    destination.write(target.to_json())
    return CLEAN
