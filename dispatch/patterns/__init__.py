"""The legaliser, and its library of patterns.

Every module under this folder is imported, and so adds its patterns to `LIBRARY`.
"""

import importlib
import pkgutil

for _module in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_module.name)
