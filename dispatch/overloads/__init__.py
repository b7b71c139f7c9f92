"""This package's own overloads, where a built-in function is wrong, lossy or missing."""

import importlib
import pkgutil

from dispatch.matching.table import OverloadTable
from dispatch.overloads.registering import TABLE


def load() -> OverloadTable:
    """Return the overloads of every family, each of which is one module here."""
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
    return TABLE
