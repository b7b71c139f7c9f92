"""Compares what a runtime gave with what a reference gave."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dispatch.targets.probing.values import Array, finite, is_float

# Both relative and absolute. float64's is tight enough to show a detour through float32.
_TOLERANCES = {"float64": 1e-9, "float32": 1e-4, "float16": 1e-2, "bfloat16": 4e-2}


def mismatch_of_form(actual: Sequence[Array], expected: Sequence[Array]) -> str | None:
    """Describe the first difference in count, dtype or shape."""
    if len(actual) != len(expected):
        return f"it gives {len(actual)} results for {len(expected)}"
    for ours, right in zip(actual, expected, strict=True):
        if ours.dtype != right.dtype and right.dtype.kind not in "OU":
            return f"it gives {ours.dtype.name} for {right.dtype.name}"
        if ours.shape != right.shape:
            return f"it gives the shape {list(ours.shape)} for {list(right.shape)}"
    return None


def mismatch(
    actual: Sequence[Array],
    expected: Sequence[Array],
    operands: Sequence[Array] = (),
    only_finite: bool = False,
    is_exact: bool = False,
) -> str | None:
    """Describe the first difference. `operands` are quoted, if the node is elementwise."""
    if found := mismatch_of_form(actual, expected):
        return found
    for ours, right in zip(actual, expected, strict=True):
        if is_float(right.dtype):
            tolerance = 0.0 if is_exact else _TOLERANCES.get(right.dtype.name, 0.0)
            ours, right = ours.astype(np.float64), right.astype(np.float64)
            wrong = ~np.isclose(ours, right, tolerance, tolerance, equal_nan=True)
        else:
            wrong = np.asarray(ours != right)
        for array in (right, *operands) if only_finite else ():
            wrong = wrong & finite(array)
        if wrong.any():
            index = int(np.argmax(wrong))
            given = [_spell(np.broadcast_to(item, wrong.shape).flat[index]) for item in operands]
            where = f" on {', '.join(given)}" if given else ""
            return f"it gives {_spell(ours.flat[index])} for {_spell(right.flat[index])}{where}"
    return None


def only_lowers_limits(actual: Sequence[Array], expected: Sequence[Array]) -> bool:
    """Say whether int32's limits stand for int64's. As the filler of a maximum, they do as well."""
    wide, narrow = np.iinfo(np.int64), np.iinfo(np.int32)

    def lowered(array: Array) -> Array:
        if array.dtype != np.int64:
            return array
        is_limit = (array == wide.min) | (array == wide.max)
        return np.where(is_limit, array.clip(narrow.min, narrow.max), array)

    has_int64 = any(array.dtype == np.int64 for array in expected)
    return has_int64 and mismatch(actual, list(map(lowered, expected))) is None


def _spell(number: Any) -> str:
    return f"{float(number):.10g}" if is_float(np.asarray(number).dtype) else str(number)
