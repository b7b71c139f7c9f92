"""Checks a translation's results against the dtypes and shapes that eager PyTorch returns."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
import torch

from dispatch import dtypes
from dispatch._torch import internals
from dispatch.graph.builder import Builder
from dispatch.graph.values import Value
from dispatch.lowering.bound_calls import BoundCall
from dispatch.matching.arguments import describe


class WrongResultError(ValueError):
    """A result that differs from eager's in number, dtype or shape."""


def stored_dims(example: Any) -> list[Any]:
    """Return the dimensions of the ONNX tensor that carries a fake value."""
    if not isinstance(example, torch.Tensor):
        return []
    dims = list(example.shape)
    if example.dtype is torch.float4_e2m1fn_x2:
        dims[-1] *= 2
    return [*dims, 2] if example.is_complex() else dims


def annotate(value: ir.Value, example: Any, names_unknown_sizes: bool = True) -> ir.Value:
    """Give a value the type and shape of a fake one."""
    dtype = describe(example).dtype
    if dtype is not None:
        value.type = ir.TensorType(dtypes.stored(dtype))
        dims = stored_dims(example)
        value.shape = ir.Shape([_dimension(dim, names_unknown_sizes) for dim in dims])
    return value


def _dimension(dim: Any, names_unknown_sizes: bool) -> int | str | None:
    if type(dim) is int:
        return dim
    if (size := internals.expression_of(dim)).is_number:
        return int(size)
    return str(size) if names_unknown_sizes or not internals.depends_on_data(dim) else None


def stand_in(example: Any) -> Any:
    """Return placeholders for a fake result: typed ONNX values that no node produces."""
    if isinstance(example, list | tuple):
        return [stand_in(item) for item in example]
    return annotate(Value(), example)


def conform(
    builder: Builder, returned: Any, bound: BoundCall, widened: frozenset[torch.dtype]
) -> tuple[Any, list[tuple[torch.dtype, torch.dtype]]]:
    """Return the results in eager's dtypes, and each (from, to) cast that this took.

    Args:
        widened: The dtypes that operands were cast to, from which any result may be cast back.
    """
    casts: list[tuple[torch.dtype, torch.dtype]] = []

    def conformed(value: Any, example: Any) -> ir.Value:
        dtype = describe(example).dtype
        if dtype is None:
            return value if isinstance(value, ir.Value) else Value()
        if isinstance(value, int | float):
            value = builder.constant(value, dtypes.stored(dtype))
        if not isinstance(value, ir.Value) or type(value.type) is ir.SequenceType:
            raise WrongResultError(f"it returns {value!r:.40} where eager has one tensor")
        dims = stored_dims(example)
        if all(type(dim) is int for dim in dims) and 0 in dims:
            return builder.constant(np.empty(dims), dtypes.stored(dtype))
        _check_shape(value, example)
        if value.dtype is None:
            return annotate(value, example)
        wanted, given = dtypes.REAL_PART.get(dtype, dtype), dtypes.FROM_ONNX[value.dtype]
        if given is wanted:
            return value
        is_wider = dtypes.category(given) == dtypes.category(wanted)
        if given not in widened and not (is_wider and dtypes.contains(given, wanted)):
            raise WrongResultError(
                f"it returns {dtypes.name(given)} where eager has {dtypes.name(wanted)}"
            )
        casts.append((given, wanted))
        return builder.cast(value, dtypes.TO_ONNX[wanted], repair=True)

    expected, used = bound.expected, bound.used
    if not isinstance(expected, list | tuple):
        if isinstance(returned, Sequence) and len(returned) == 1:
            (returned,) = returned
        return conformed(returned, expected), casts
    if callable(returned):
        # A split of a dynamic size cannot know its number of pieces, so it returns a function.
        returned = returned(len(expected))
    positions = range(len(expected)) if used is None else sorted(used)
    if isinstance(returned, ir.Value) and type(returned.type) is ir.SequenceType:
        indices = [builder.constant(index, ir.DataType.INT64) for index in range(len(expected))]
        returned = [builder.emit("SequenceAt", [returned, index])[0] for index in indices]
    elif not isinstance(returned, Sequence):
        returned = [returned]
    if len(returned) > len(expected) or any(position >= len(returned) for position in positions):
        raise WrongResultError(
            f"it returns {len(returned)} results where eager has {len(expected)}"
        )
    results: list[ir.Value] = [Value() for _ in expected]
    for position in positions:
        results[position] = conformed(returned[position], expected[position])
    return results, casts


def _check_shape(value: ir.Value, example: Any) -> None:
    if value.shape is None:
        return
    given, wanted = value.shape.dims, stored_dims(example)
    if len(given) != len(wanted) or any(
        type(ours) is int and type(eager) is int and ours != eager
        for ours, eager in zip(given, wanted, strict=True)
    ):
        shown = ", ".join(map(str, given))
        raise WrongResultError(f"it returns the shape [{shown}] where eager has {wanted}")


def listed(results: Any) -> list[Any]:
    """Return one result or several as a list."""
    return list(results) if isinstance(results, list | tuple) else [results]
