"""Operators whose strides count in a tensor's storage, which ONNX does not have.

An export points each `as_strided` of a view at the view's base first: see exporting/storage.py.
"""

from typing import Any

from dispatch._torch.internals import statically_known_true
from dispatch.matching.overload import Decomposition, NoRightTranslationError
from dispatch.overloads.registering import register
from dispatch.overloads.types import AnyTensor
from dispatch.overloads.vocabulary import Tensor, aten


def _storage_order(x: Tensor) -> list[int] | None:
    """Return the dimensions from outermost to innermost, if the elements lie without gaps."""
    left, order, step = list(range(x.ndim)), list[int](), 1
    while left:
        fitting = [
            dim
            for dim in left
            if statically_known_true(x.shape[dim] == 1)
            or statically_known_true(x.stride(dim) == step)
        ]
        if not fitting:
            return None
        left.remove(fitting[-1])
        order.insert(0, fitting[-1])
        step *= x.shape[fitting[-1]]
    return order


def is_whole_storage(self: Tensor) -> bool:
    """Say whether strides count the tensor's own elements in order, as they do in ONNX."""
    return self.is_contiguous() and statically_known_true(self.storage_offset() == 0)


def _stays_inside(self: Tensor, size: list[int], stride: list[int], storage_offset: Any) -> bool:
    """Say whether a view reads only the tensor's own elements, counted from its first."""
    if _storage_order(self) is None and not self.is_contiguous():
        return False
    if storage_offset is not None and not statically_known_true(self.storage_offset() == 0):
        return False
    if any(statically_known_true(count == 0) for count in size):
        return True
    reach = sum((count - 1) * step for count, step in zip(size, stride, strict=True))
    return not statically_known_true((storage_offset or 0) + reach >= self.numel())


def _is_reordered(self: Tensor, size: list[int], stride: list[int], storage_offset: Any) -> bool:
    return _stays_inside(self, size, stride, storage_offset) and not self.is_contiguous()


def _leaves(self: Tensor, size: list[int], stride: list[int], storage_offset: Any) -> bool:
    return not _stays_inside(self, size, stride, storage_offset)


@register("aten::as_strided", when=_is_reordered)
@Decomposition
def as_strided_in_storage_order(self: AnyTensor, *args: Any) -> Any:
    """torchlib counts the elements in their logical order, and eager as they are stored."""
    return aten.as_strided(aten.permute(self, _storage_order(self)).reshape(-1), *args)


@register("aten::as_strided", when=_leaves)
@Decomposition
def as_strided_beyond_the_tensor(self: AnyTensor, *args: Any) -> Any:
    """An input that is a view arrives without the rest of its storage, and torchlib reads on."""
    raise NoRightTranslationError("its strides count in a storage that the model does not hold")
