"""Sorting, searching and order statistics. NaN sorts last, and ties keep their order."""

from typing import Any

import torch

from dispatch.matching.overload import Decomposition
from dispatch.overloads.registering import register
from dispatch.overloads.types import (
    Integer,
    Real,
    RealTensor,
)
from dispatch.overloads.vocabulary import (
    INT32,
    INT64,
    Tensor,
    Value,
    is_static,
    moved_last,
    op,
    positions,
    size_of,
)

# A dynamic size is searched in this many steps, which is enough for 10 ** 12 elements.
_DYNAMIC_STEPS = 40
# Up to this many values, comparing with each is quicker than a search.
_FEW_VALUES = 32


@register("aten::sort.stable")
def sort(self: Real, *, stable: bool | None, dim: int, descending: bool) -> Any:
    """torchlib has no stable sort. TopK is stable by its specification."""
    if not len(self.shape):
        return self, 0
    return op.TopK(self, size_of(self, dim), axis=dim, largest=descending, sorted=True)


def _ranked(x: Tensor, dim: int, keepdim: bool, choose: Any) -> list[Tensor]:
    """Return the value and position of the element whose rank `choose` reads off the sorted."""
    if not x.ndim:
        return [item[0] for item in _ranked(x[None], 0, True, choose)]
    values, order = x.sort(dim=dim, stable=True)
    rank = choose(values)
    found = [item.gather(dim, rank) for item in (values, order)]
    return found if keepdim else [item.squeeze(dim) for item in found]


def _count_numbers(x: Tensor, dim: int) -> Tensor:
    return (~x.isnan()).sum(dim, keepdim=True)


@register("aten::kthvalue")
@Decomposition
def kthvalue(self: RealTensor, k: int, dim: int, keepdim: bool) -> list[Tensor]:
    """torchlib has no function. The answer is read off the sorted axis."""

    def choose(values: Tensor) -> Tensor:
        return torch.full_like(values.narrow(dim, 0, 1), k - 1, dtype=torch.int64)

    return _ranked(self, dim, keepdim, choose)


@register("aten::median.dim")
@Decomposition
def median(self: RealTensor, dim: int, keepdim: bool) -> list[Tensor]:
    """torchlib has no function. The lower middle element wins, unless there is a NaN."""

    def choose(values: Tensor) -> Tensor:
        numbers = _count_numbers(values, dim)
        return torch.where(numbers < values.shape[dim], numbers, (numbers - 1) // 2)

    return _ranked(self, dim, keepdim, choose)


@register("aten::nanmedian.dim")
@Decomposition
def nanmedian(self: RealTensor, dim: int, keepdim: bool) -> list[Tensor]:
    """torchlib has no function. NaNs sort last, so only the numbers are counted."""
    return _ranked(self, dim, keepdim, lambda x: (_count_numbers(x, dim) - 1).clamp_min(0) // 2)


@register("aten::median")
@Decomposition
def median_of_all(self: RealTensor) -> Any:
    """torchlib has no function. It is the median of the flattened tensor."""
    if is_static(self.numel()) or not self.is_floating_point():
        return median(self.reshape(-1), 0, False)[0]
    return torch.where(self.isnan().any(), torch.nan, nanmedian_of_all(self))


@register("aten::nanmedian")
@Decomposition
def nanmedian_of_all(self: RealTensor) -> Any:
    """torchlib has no function. It is `nanmedian` of the flattened tensor."""
    flat = self.reshape(-1)
    if not is_static(self.numel()) and self.is_floating_point():
        # A further NaN changes nothing, and is eager's answer if there is no other element.
        flat = torch.cat([flat, flat.new_full([1], torch.nan)])
    return nanmedian(flat, 0, False)[0]


@register("aten::mode")
@Decomposition
def mode(self: RealTensor, dim: int, keepdim: bool) -> list[Tensor]:
    """torchlib has no function. The end of the first longest run in the sorted axis wins."""

    def choose(values: Tensor) -> Tensor:
        index = positions(values, dim)
        run_start = torch.where(values != values.roll(1, dim), index, 0).cummax(dim).values
        return (index - run_start).argmax(dim, keepdim=True)

    return _ranked(self, dim, keepdim, choose)


@register(["aten::searchsorted.Tensor", "aten::searchsorted.Scalar"])
def searchsorted(
    sorted_sequence: Real,
    self: Real,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Integer | None = None,
) -> Value:
    """torchlib has no function. Each step of this binary search settles a bit of every answer."""
    sequence, known = sorted_sequence, sorted_sequence.shape[-1]
    if sorter is not None:
        sequence = op.GatherElements(sequence, sorter, axis=-1)
    gather = op.Gather if len(sequence.shape) == 1 else op.GatherElements
    length = op.Squeeze(size_of(sequence, -1))
    # With one element in front, a count is also the index of the last element counted.
    sequence = op.Pad(sequence, [1, 0], None, [-1])
    lies_after = op.Greater if right or side == "right" else op.GreaterOrEqual
    count = op.Expand(0, op.Shape(self))
    for bit in reversed(range(known.bit_length() if type(known) is int else _DYNAMIC_STEPS)):
        probe = op.Min(count + 2**bit, length)
        count = op.Where(lies_after(gather(sequence, probe, axis=-1), self), count, probe)
    return op.Cast(count, to=INT32 if out_int32 else INT64)


@register(["aten::bucketize.Tensor", "aten::bucketize.Scalar"])
def bucketize(self: Real, boundaries: Real, *, out_int32: bool, right: bool) -> Value:
    """The built-in forms compare with every boundary, or take no 0-d tensor."""
    return searchsorted(boundaries, self, out_int32=out_int32, right=right)


@register("aten::isin.Tensor_Tensor")
@Decomposition
def isin(
    elements: RealTensor, test_elements: RealTensor, *, assume_unique: bool, invert: bool
) -> Tensor:
    """torch's decomposition needs a value to test against, and its search is misled by NaN."""
    dtype = torch.result_type(elements, test_elements)
    x, values = elements.to(dtype), test_elements.to(dtype).reshape(-1)
    if is_static(values.numel()) and values.numel() <= _FEW_VALUES:
        found = (x[..., None] == values).any(-1)
    else:
        ascending = (
            torch.where(values.isnan(), torch.inf, values) if x.is_floating_point() else values
        )
        ascending = ascending.sort().values
        places = torch.searchsorted(ascending, x)
        padded = torch.cat([ascending, ascending.new_zeros(1)])
        found = (padded[places] == x) & (places < _count_numbers(values, 0)[0])
    return ~found if invert else found


@register("aten::unique_consecutive")
def unique_consecutive(
    self: Real, return_inverse: bool, return_counts: bool, dim: int | None
) -> Any:
    """torchlib takes only one-dimensional int32 and int64 tensors."""
    x, axis = (op.Reshape(self, [-1]), 0) if dim is None else (self, dim)
    rows = op.Flatten(moved_last(x, axis), axis=-1)
    count = op.Shape(rows, start=1)
    same = op.Equal(op.Slice(rows, [1], count, [1]), op.Slice(rows, [0], [-1], [1]))
    changes = op.ReduceMin(op.Cast(same, to=INT32), [0], keepdims=0) < 1
    is_first = op.Slice(op.Concat([True], changes, axis=0), [0], count)
    starts = op.Reshape(op.NonZero(is_first), [-1])
    ends = op.Slice(op.Concat(starts, count, axis=0), [1], op.Shape(starts) + 1)
    inverse = op.CumSum(op.Cast(is_first, to=INT64), 0) - 1
    if dim is None:
        inverse = op.Reshape(inverse, op.Shape(self), allowzero=True)
    nothing = op.Slice(starts, [0], [0])
    return (
        op.Gather(x, starts, axis=axis),
        inverse if return_inverse else nothing,
        ends - starts if return_counts else nothing,
    )
