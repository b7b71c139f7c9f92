"""Padding that copies elements of the tensor itself."""

from collections.abc import Sequence
from typing import Any

from dispatch._torch.internals import statically_known_true
from dispatch.matching.overload import Decomposition
from dispatch.overloads.registering import register
from dispatch.overloads.types import AnyTensor, AnyValue, Size
from dispatch.overloads.vocabulary import Tensor, Value, aten, is_static, op, size_of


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


def _crops(padding: Sequence[int]) -> bool:
    return not all(statically_known_true(amount >= 0) for amount in padding)


@register("aten::pad", when=lambda pad, mode: mode in ("reflect", "replicate") and _crops(pad))
def pad_and_crop(self: AnyValue, pad: Sequence[Size], mode: str, value: Any = None) -> Value:
    """Pad crops before it extends, and eager after."""
    return _gathered_padding(self, pad, mode)


@register(
    ["aten::reflection_pad1d", "aten::reflection_pad2d", "aten::reflection_pad3d"], when=_crops
)
def reflect_and_crop(self: AnyValue, padding: Sequence[Size]) -> Value:
    """Pad crops before it reflects, and eager after."""
    return _gathered_padding(self, padding, "reflect")


@register(
    ["aten::replication_pad1d", "aten::replication_pad2d", "aten::replication_pad3d"], when=_crops
)
def replicate_and_crop(self: AnyValue, padding: Sequence[Size]) -> Value:
    """Pad crops before it repeats the edge, and eager after."""
    return _gathered_padding(self, padding, "replicate")


def _wraps_beyond_pad(self: Tensor, pad: Sequence[int], mode: str) -> bool:
    return mode == "circular" and (_crops(pad) or not is_static(*self.shape))


@register("aten::pad", when=_wraps_beyond_pad)
def pad_in_a_circle(self: AnyValue, pad: Sequence[Size], mode: str, value: Any = None) -> Value:
    """Pad leaves open how to wrap a tensor that is cropped, or empty."""
    for place, amounts in enumerate(zip(pad[::2], pad[1::2], strict=True)):
        axis = -1 - place
        before, after = (op.Reshape(amount, [1]) for amount in amounts)
        end = size_of(self, axis) + op.Min(after, 0)
        self = op.Slice(self, op.Max(-before, 0), end, [axis])
        size = size_of(self, axis)
        tail = op.Slice(self, size - op.Max(before, 0), size, [axis])
        self = op.Concat(tail, self, op.Slice(self, [0], op.Max(after, 0), [axis]), axis=axis)
    return self


def _has_dynamic_padding(padding: Sequence[int], transposed: bool) -> bool:
    return not transposed and not is_static(*padding)


@register("aten::convolution", when=_has_dynamic_padding)
@Decomposition
def convolution_of_padded(
    input: AnyTensor,
    weight: AnyTensor,
    bias: AnyTensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    *args: Any,
) -> Any:
    """Conv takes its padding as an attribute, but `"same"` follows a dynamic kernel's size."""
    amounts = [amount for amount in reversed(padding) for _ in range(2)]
    padded = aten.constant_pad_nd(input, amounts)
    return aten.convolution(padded, weight, bias, stride, [0] * len(padding), *args)
