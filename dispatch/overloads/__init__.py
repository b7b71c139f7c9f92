"""The supplements: this package's overloads, where torchlib's is wrong, lossy or missing.

Every module under this folder is imported, and so registers its overloads in `SUPPLEMENTS`.
"""

import importlib
import pkgutil

from dispatch.overloads.registering import SUPPLEMENTS

__all__ = ["SUPPLEMENTS"]

for _module in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_module.name)
