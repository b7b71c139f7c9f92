"""Nodes on no axes or no elements, and remainders that a rounded quotient gets wrong."""

import numpy as np

from tests.legalising.cases import Case, Constant, normal, pairs

CASES = {
    "expansion_to_no_axes": [
        Case("Expand", normal(), []),
        Case("Expand", normal(2, 3), []),
        Case("Expand", normal(), [1], declines=True),
    ],
    "empty_constant_by_filling": [
        Case("Identity", Constant(np.zeros((2, 0, 3)), np.int32)),
        Case("Identity", [1.0], declines=True),
    ],
    "remainder_by_long_division": [
        Case("Mod", *pairs(), fmod=1),
        Case("Mod", normal(50, 1) * 100, normal(20), fmod=1),
        Case("Mod", normal(9, dtype=np.float64), Constant(0.1, np.float64), fmod=1),
        Case("Mod", *pairs(np.int32), declines=True),
    ],
}
