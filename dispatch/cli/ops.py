"""`aten-dispatch ops`."""

import argparse

from dispatch import dtypes
from dispatch.cli import loading, output
from dispatch.cli.main import CLEAN
from dispatch.coverage import matrix
from dispatch.coverage.support import Surveyor


def run(arguments: argparse.Namespace) -> int:
    """Write the support matrix."""
    destination, options = output.Output(arguments, arguments.output), loading.options(arguments)
    names = matrix.select(options.dispatcher.registry, arguments.pattern)
    if not names:
        raise ValueError(f"no registered operator matches {arguments.pattern!r}")
    surveyor = Surveyor(options)
    table = {name: matrix.row(name, surveyor) for name in destination.tracked(names, "Proving")}
    subject = table, arguments.target, options.opset
    if destination.format == "html":
        destination.write(matrix.to_html(*subject))
        return CLEAN
    destination.tables(
        matrix.to_document(*subject),
        output.Table(
            f"Support on {arguments.target}, opset {options.opset}",
            ["operator", *map(dtypes.name, matrix.DTYPES)],
            [[name, *(cell.status for cell in cells)] for name, cells in table.items()],
        ),
        "\n".join(f"{status}: {meaning}" for status, meaning in matrix.MEANINGS.items()),
    )
    return CLEAN
