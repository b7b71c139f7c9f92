import pytest

import dispatch
from dispatch.diagnostics import rules
from dispatch.diagnostics.record import Location
from tests import troubled

HOSTILE = "<script>`|[x](y) {0}\x1b[31m\n# title"


@pytest.fixture(scope="package")
def report():
    found = dispatch.check(*troubled.troubled(), target="onnxruntime").diagnostics
    place = Location(HOSTILE, HOSTILE, source=HOSTILE)
    nowhere = dispatch.Diagnostic(
        rules.SAFE_REPAIR, HOSTILE, HOSTILE, (HOSTILE,), place, (HOSTILE,)
    )
    return dispatch.Report([*found, nowhere])
