"""How the tests compare results with eager's: apart from verification, which they test."""

import torch

from dispatch import dtypes
from dispatch.capture.comparison import as_tensor, flatten

__all__ = ["TOLERANCES", "as_tensor", "difference", "flatten"]

# Used as both the relative and the absolute tolerance. Every other dtype must be equal.
TOLERANCES = {
    torch.float64: 1e-7,
    torch.float32: 1e-4,
    torch.float16: 1e-2,
    torch.bfloat16: 4e-2,
}


def difference(actual: list, expected: list, least_tolerance: float = 0.0) -> str | None:
    """Describe the first difference in dtype, shape or value, or return None."""
    if len(actual) != len(expected):
        return f"count: {len(actual)} results where eager has {len(expected)}"
    for position, (ours, eager) in enumerate(zip(actual, expected, strict=True)):
        if found := _difference(ours, eager.cpu(), least_tolerance):
            return f"{found} (result {position})" if len(actual) > 1 else found
    return None


def _difference(actual: torch.Tensor, expected: torch.Tensor, least: float) -> str | None:
    if actual.dtype != expected.dtype:
        return f"dtype: {dtypes.name(actual.dtype)} where eager has {dtypes.name(expected.dtype)}"
    if actual.shape != expected.shape:
        return f"shape: {list(actual.shape)} where eager has {list(expected.shape)}"
    tolerance = 0.0
    if actual.is_floating_point():
        tolerance = max(TOLERANCES.get(actual.dtype, 0.0), least)
        actual, expected = actual.double(), expected.double()
        wrong = ~torch.isclose(actual, expected, tolerance, tolerance, equal_nan=True)
    else:
        wrong = actual != expected
    if not wrong.any():
        return None
    index = tuple(wrong.nonzero()[0].tolist())
    return (
        f"value: {actual[index].item()} where eager has {expected[index].item()} at {list(index)}; "
        f"{int(wrong.sum())} of {wrong.numel()} differ by more than {tolerance:g}"
    )
