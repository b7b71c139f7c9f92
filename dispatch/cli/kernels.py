"""`aten-dispatch kernels`."""

import argparse

from dispatch.cli.main import CLEAN
from dispatch.cli.output import Output
from dispatch.targets import selection


def run(arguments: argparse.Namespace) -> int:
    """Write a target file."""
    destination, target = Output(arguments, arguments.output), selection.select(arguments.target)
    destination.write(target.to_json())
    return CLEAN
