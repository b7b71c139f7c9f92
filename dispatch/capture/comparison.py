"""Compares results of ONNX Runtime with those of eager PyTorch."""

from collections.abc import Sequence
from typing import Any

import torch

from dispatch import dtypes
from dispatch._torch.internals import pytree
from dispatch.capture import caches
from dispatch.targets import runtime

# Used as both the relative and the absolute tolerance. Every other dtype must be equal.
TOLERANCES = {
    torch.float64: 1e-7,
    torch.float32: 1e-4,
    torch.float16: 1e-2,
    torch.bfloat16: 4e-2,
}


def as_tensor(value: Any) -> torch.Tensor:
    """Return a tensor or Python number as the tensor that stands for it in a model."""
    if isinstance(value, torch.Tensor):
        return runtime.as_real(value)
    return torch.tensor(value, dtype=torch.float64 if isinstance(value, float) else None)


def flatten(result: Any) -> list[torch.Tensor]:
    """Return the tensors and numbers in a nested result, in the order of a model's outputs."""
    leaves = pytree.tree_leaves(caches.with_tensor_results(result))
    return [as_tensor(leaf) for leaf in leaves if isinstance(leaf, torch.Tensor | int | float)]


def difference(
    actual: Sequence[torch.Tensor], expected: Sequence[torch.Tensor], least_tolerance: float = 0.0
) -> str | None:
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
