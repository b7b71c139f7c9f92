"""Operators that only move elements."""

from collections.abc import Sequence
from typing import Any

import torch

from dispatch.matching.overload import NoRightTranslationError
from dispatch.overloads.indexing import is_whole_storage
from dispatch.overloads.registering import composes, emits
from dispatch.overloads.vocabulary import Tensor, Value, moved_last, op, size_of
from dispatch.torch_internals import statically_known_true, sym_eq


def _shapes_differ(self: Tensor, src: Tensor) -> bool:
    return not statically_known_true(sym_eq(tuple(self.shape), tuple(src.shape)))


@emits("copy", when=_shapes_differ)
def broadcasting_copy(self: Value, src: Value) -> Value:
    return op.Reshape(op.Expand(op.CastLike(src, self), op.Shape(self)), op.Shape(self))


@emits("prims::view_of prims::clone")
def unchanged(self: Value) -> Value:
    return self


@emits("_neg_view")
def negated(self: Value) -> Value:
    return -self


@emits("diagonal diagonal_copy")
def diagonal(self: Value, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Value:
    """Pick the elements: multiplying by a mask would spread each NaN and infinity."""
    rows, columns = size_of(self, dim1), size_of(self, dim2)
    moved = moved_last(self, dim1, dim2)
    flat_shape = op.Concat(op.Shape(moved, end=-2), rows * columns, axis=0)
    length = op.Min(rows + min(offset, 0), columns - max(offset, 0))
    start = columns * max(-offset, 0) + max(offset, 0)
    places = op.Range(0, op.Squeeze(length), 1) * (columns + 1) + start
    return op.Gather(op.Reshape(moved, flat_shape, allowzero=True), places, axis=-1)


def _is_not_one(self: Tensor, dim: int) -> bool:
    return bool(self.ndim) and not statically_known_true(self.shape[dim] == 1)


@emits("squeeze.dim", when=_is_not_one)
def squeeze_nothing(self: Value, dim: int) -> Value:
    return self


def _is_skipped(tensor: Tensor) -> bool:
    return tensor.ndim == 1 and statically_known_true(tensor.shape[0] == 0)


@composes("cat concat concatenate", when=lambda tensors: any(map(_is_skipped, tensors)))
def cat_without_empty(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Eager ignores an empty one-dimensional tensor, whatever the rank of the others."""
    return torch.cat([item for item in tensors if not _is_skipped(item)], dim)


@emits("split_with_sizes", fallback=True)
def split_with_sizes(self: Value, split_sizes: Sequence[Value], dim: int = 0) -> Any:
    """Split takes every dtype, which sequences in ONNX Runtime do not."""
    return op.Split(self, split_sizes, axis=dim)


@composes("as_strided", when=lambda self: not is_whole_storage(self))
def as_strided_of_view(self: Tensor, *args: Any) -> Tensor:
    raise NoRightTranslationError(
        "its strides count in the storage of a view, which ONNX does not have"
    )


def _gathered_padding(x: Value, pad: Sequence[Value], mode: str) -> Value:
    for place, (before, after) in enumerate(zip(pad[::2], pad[1::2], strict=True)):
        axis = -1 - place
        size = op.Squeeze(size_of(x, axis))
        index = op.Range(op.Neg(before), size + after, 1)
        if mode == "replicate":
            index = op.Clip(index, 0, size - 1)
        else:
            index = (size - 1) - op.Abs((size - 1) - op.Abs(index))
        x = op.Gather(x, index, axis=axis)
    return x


def _crops(pad: Sequence[int]) -> bool:
    return not all(statically_known_true(amount >= 0) for amount in pad)


@emits("pad", when=lambda pad, mode: mode in ("reflect", "replicate") and _crops(pad))
def pad_by_index(self: Value, pad: Sequence[Value], mode: str, value: Any = None) -> Value:
    """Pad crops before it extends, eager after."""
    return _gathered_padding(self, pad, mode)


def _register_cropping(name: str, mode: str) -> None:
    names = " ".join(f"{name}_pad{rank}d" for rank in (1, 2, 3))

    @emits(names, when=lambda padding: _crops(padding))
    def pad_and_crop(self: Value, padding: Sequence[Value]) -> Value:
        return _gathered_padding(self, padding, mode)


_register_cropping("reflection", "reflect")
_register_cropping("replication", "replicate")
