"""`aten-dispatch scan`."""

import argparse
import sys

from dispatch import files
from dispatch.cli import loading, output, streams
from dispatch.cli.main import BAD_INPUT, CLEAN, FINDINGS
from dispatch.cli.output import Table
from dispatch.coverage import logs
from dispatch.coverage.scanning import Scan, Tally
from dispatch.coverage.support import Status
from dispatch.diagnostics.record import one_line
from dispatch.diagnostics.report import Report


def run(arguments: argparse.Namespace) -> int:
    """Scan the files, and write the coverage."""
    destination = output.Output(arguments, arguments.output)
    found = logs.files_in(arguments.paths)
    if arguments.output:
        files.check_destination(arguments.output, found)
    scan = Scan(destination.tracked(found, "Scanning"), loading.options(arguments))
    for line in scan.bad_lines:
        streams.write(sys.stderr, one_line(str(line)))
    if destination.format == "sarif":
        destination.report(Report(scan.errors))
    elif scan.lines:
        total = scan.total
        statuses = [status for status in Status if total.counts[status]]
        reasons = [f"{name}: {item.reason}" for name, item in scan.operators.items() if item.reason]
        destination.tables(
            scan.to_document(),
            _table("model", scan.models, statuses),
            _table("operator", scan.operators, statuses),
            *(["\n".join(sorted(reasons))] if reasons else []),
            f"{total.counts.total():,} calls on {scan.lines:,} lines: "
            + ", ".join(f"{total.counts[status]:,} {status}" for status in statuses)
            + f"\ncoverage of forward calls: {_percentage(total)}; "
            f"bad lines: {len(scan.bad_lines)}",
        )
    elif not scan.bad_lines:
        raise ValueError("the files hold no call")
    return BAD_INPUT if scan.bad_lines else FINDINGS if scan.errors else CLEAN


def _percentage(tally: Tally) -> str:
    """Round down, so that 100% means every call."""
    return "-" if tally.coverage is None else f"{int(tally.coverage * 1000) / 10:.1f}%"


def _table(subject: str, tallies: dict[str, Tally], statuses: list[Status]) -> Table:
    rows = [
        [
            name,
            f"{tally.counts.total():,}",
            _percentage(tally),
            *(f"{tally.counts[status]:,}" if tally.counts[status] else "" for status in statuses),
        ]
        for name, tally in sorted(
            tallies.items(), key=lambda item: (-item[1].counts.total(), item[0])
        )
    ]
    return Table(f"Calls by {subject}", [subject, "calls", "coverage", *statuses], rows)
