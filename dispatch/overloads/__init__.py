"""This package's own overloads, where a built-in function is wrong, lossy or missing.

Importing a family registers its overloads in `TABLE`.
"""

from dispatch.overloads import (  # noqa: F401
    bits,
    comparisons,
    complex_numbers,
    division,
    elementary,
    fourier,
    indexing,
    integers,
    layers,
    ordering,
    pixel_positions,
    pooling,
    quantisation,
    reductions,
    resampling,
    scans,
    shapes,
    special,
    symbols,
    windows,
)
from dispatch.overloads.registering import TABLE

__all__ = ["TABLE"]
