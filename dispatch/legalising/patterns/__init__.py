"""The library of patterns.

Every module under this folder is imported, and so adds its patterns to `LIBRARY`.
"""

import importlib
import pkgutil

# Another spelling of the same node is better than any other pattern, so these come first.
for _name in ("older_forms", "newer_forms"):
    importlib.import_module(f"{__name__}.{_name}")
for _module in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_module.name)
