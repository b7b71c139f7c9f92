"""The table of operators by dtypes for one target."""

import fnmatch
import html
import importlib.resources
import string
from typing import Any

import torch

from dispatch import dtypes
from dispatch.coverage import examples
from dispatch.coverage.support import Status, Support, Surveyor
from dispatch.matching import operators
from dispatch.matching.registry import BaseRegistry

FORMAT = "aten-dispatch-support"
VERSION = 1

DTYPES = (
    *(torch.float32, torch.float64, torch.float16, torch.bfloat16),
    *(torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool),
)
MEANINGS = {
    Status.NATIVE: "runs as it is",
    Status.REPAIRED: "runs with casts that keep the answer",
    Status.LOSSY: 'needs repair="lossy"',
    Status.UNSUPPORTED: "is refused",
    Status.UNKNOWN: "has no example call that eager PyTorch accepts",
}

_ON_NUMBERS = ("_operator::", "math::", "torch::", "builtins::", "higher_order::")

Matrix = dict[str, list[Support]]


def select(registry: BaseRegistry, pattern: str) -> list[str]:
    """Return the tensor operators whose names contain the pattern, or match it as a glob."""
    is_glob = any(mark in pattern for mark in "*?[")
    wanted = (pattern if is_glob else f"*{pattern}*").lower().replace("aten.", "aten::")
    names = [name for name in registry.operators() if not name.startswith(_ON_NUMBERS)]
    return [
        name
        for name in names
        if fnmatch.fnmatchcase(
            (name if "::" in wanted else name.partition("::")[2]).lower(), wanted
        )
    ]


def row(name: str, surveyor: Surveyor) -> list[Support]:
    """Prove one example call of the operator in each dtype."""
    operator = operators.identify(name)
    guess = examples.find(operator) if operator.slots is not None else None
    if guess is None:
        return [Support(Status.UNKNOWN, "no example call was found")] * len(DTYPES)
    refused = Support(Status.UNKNOWN, "eager PyTorch refuses the example call in this dtype")
    calls = [examples.call_of(operator, guess, dtype) for dtype in DTYPES]
    cells = [surveyor.judge(operator, *call) if call else refused for call in calls]
    if not examples.is_private(operator):
        return cells
    # A private operator's example may be an invalid call, so its failure proves nothing.
    return [
        Support(Status.UNKNOWN, cell.reason) if cell.status is Status.UNSUPPORTED else cell
        for cell in cells
    ]


def to_document(matrix: Matrix, target: str, opset: int) -> dict[str, Any]:
    """Return the JSON format."""
    table = {
        name: {
            dtypes.name(dtype): {"status": str(cell.status), "reason": cell.reason}
            for dtype, cell in zip(DTYPES, cells, strict=True)
        }
        for name, cells in matrix.items()
    }
    return {
        "format": FORMAT,
        "version": VERSION,
        "target": target,
        "opset": opset,
        "operators": table,
    }


def to_html(matrix: Matrix, target: str, opset: int) -> str:
    """Return one page that needs no other file."""

    def cell(support: Support) -> str:
        status, reason = support.status, html.escape(support.reason)
        return f'<td class="{status}" title="{reason}">{status}</td>'

    page = importlib.resources.files(__package__).joinpath("matrix.html").read_text("utf-8")
    return string.Template(page).substitute(
        title=html.escape(f"Operator support for {target}, opset {opset}"),
        legend="".join(f'<li><b class="{key}">{key}</b> {text}' for key, text in MEANINGS.items()),
        statuses="".join(f"<option>{status}</option>" for status in MEANINGS),
        dtypes="".join(f"<option>{dtypes.name(dtype)}</option>" for dtype in DTYPES),
        head="".join(f'<th scope="col">{dtypes.name(dtype)}</th>' for dtype in DTYPES),
        rows="\n".join(
            f'<tr><th scope="row">{html.escape(name)}</th>{"".join(map(cell, cells))}</tr>'
            for name, cells in matrix.items()
        ),
    )
