"""Patterns that restate a node as an older opset spells it."""

from typing import Any

import numpy as np
from onnxscript import opset10, opset11, opset13

from dispatch.graph.typed_nodes import TypedNode
from dispatch.graph.values import op
from dispatch.legalising.pattern import pattern
from dispatch.legalising.patterns.vocabulary import (
    END,
    INT64,
    is_float,
    is_static,
    known,
    length_of,
    numbers_of,
    rank_of,
    size_of,
    swapped_with_last,
)

op10: Any = opset10
op11: Any = opset11
op13: Any = opset13

# Opset 13 made ReduceSum's axes an input, and opset 18 those of these.
REDUCTIONS = """ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin
    ReduceProd ReduceSumSquare""".split()
SOFTMAXES = ["Softmax", "LogSoftmax", "Hardmax"]


@pattern("ReduceSum", before=13)
@pattern(REDUCTIONS, before=18)
def reduction_with_axes_attribute(
    x: Any, axes: Any = None, *, keepdims: int, noop_with_empty_axes: int, node: TypedNode
) -> Any:
    """The axes were an attribute, and none meant all."""
    chosen = numbers_of(axes)
    if noop_with_empty_axes and not chosen:
        # An axis of one element leaves what the operator does to each element.
        x, chosen, keepdims = op.Unsqueeze(x, [0]), [0], 0
    if x.shape is not None and len(x.shape):
        # ONNX Runtime overlooks a negative axis of an empty tensor.
        chosen = [axis % len(x.shape) for axis in chosen]
    return getattr(op11, node.op_type)(x, axes=chosen or None, keepdims=keepdims)


@pattern(["Squeeze", "Unsqueeze"], before=13)
def unit_axes_as_attribute(x: Any, axes: Any, *, node: TypedNode) -> Any:
    """The axes were an attribute."""
    chosen = numbers_of(axes)
    return getattr(op11, node.op_type)(x, axes=chosen) if chosen else x


@pattern("Split", before=18)
def split_with_stated_lengths(
    x: Any, split: Any = None, *, axis: int, num_outputs: int | None = None, node: TypedNode
) -> Any:
    """There was no `num_outputs`, and before opset 13 the lengths were an attribute."""
    if split is None:
        split = equal_lengths(x, axis, num_outputs or len(node.outputs))
    if node.opset >= 13:
        return op13.Split(x, split, axis=axis)
    return op11.Split(x, axis=axis, split=numbers_of(split))


def equal_lengths(x: Any, axis: int, count: int) -> Any:
    """Return the lengths that Split takes by itself: equal ones, and a shorter last."""
    size = size_of(x, axis)
    if (array := known(size)) is not None:
        each = -(-array.item() // count)
        return op.Constant(value_ints=[each] * (count - 1) + [array.item() - each * (count - 1)])
    length = (size + (count - 1)) / count
    return op.Concat(*[length] * (count - 1), size - length * (count - 1), axis=0)


@pattern("Shape", before=15)
def sliced_shape(x: Any, *, start: int, end: int | None = None) -> Any:
    """Shape gave all sizes."""
    if start == 0 and end is None:
        raise NotImplementedError("it gives all sizes already")
    return op.Slice(op.Shape(x), [start], [END if end is None else end])


@pattern("Reshape", before=14)
def reshape_without_allowzero(x: Any, shape: Any, *, allowzero: int) -> Any:
    """A size of 0 meant "as in the input", so an empty axis is asked for as -1."""
    if not allowzero:
        raise NotImplementedError("it has the old form already")
    sizes = _sizes_in(shape)
    if sizes is not None and 0 not in sizes and is_static(*sizes):
        return op.Reshape(x, np.array(sizes, np.int64))
    # Beside a -1 there can be no 0, and a tensor with elements has no empty axis.
    has_elements = x.shape is not None and is_static(*x.shape) and 0 not in x.shape.dims
    if has_elements or -1 in (sizes or ()):
        return op.Reshape(x, shape)
    if sizes is not None and 0 not in sizes and sizes.count(None) == 1:
        return op.Reshape(x, [-1 if size is None else size for size in sizes])
    is_empty = op.Cast(op.Equal(shape, 0), to=INT64)
    if sizes is not None and 0 not in sizes and _has_distinct_symbols(x):
        # This spares the views of a batch of sequences a copy. With no sequence in the batch and
        # no token in a sequence at once, it fails, and gives no wrong answer.
        return op.Reshape(x, shape - is_empty)
    # Only one size can be -1. The other empty axes get a size of 1, which broadcasts to 0.
    is_first = is_empty * op.Cast(op.Equal(op.CumSum(is_empty, 0), 1), to=INT64)
    almost = op.Reshape(x, shape + is_empty - 2 * is_first)
    return op.Expand(almost, 1 - is_empty)


def _sizes_in(shape: Any) -> list[int | None] | None:
    """Return the numbers in a vector, with None for each that is known only at run time."""
    if (array := known(shape)) is not None:
        return list(array.tolist())
    producer = shape.producer()
    if producer is not None and producer.op_type == "Concat":
        parts = [_sizes_in(part) for part in producer.inputs]
        return None if None in parts else [size for part in parts for size in part or ()]
    return [None] * shape.shape[0] if shape.shape and is_static(*shape.shape) else None


def _has_distinct_symbols(x: Any) -> bool:
    if x.shape is None:
        return False
    names = [size.value for size in x.shape if not isinstance(size, int)]
    return None not in names and len(set(names)) == len(names) and 0 not in x.shape.dims


@pattern(SOFTMAXES, before=13)
def softmax_along_last_axis(x: Any, *, axis: int, node: TypedNode, written_opset: int) -> Any:
    """It worked on all axes from `axis` on, which is one axis only for the last."""
    if written_opset < 13 or axis == -1:
        raise NotImplementedError("it has the old form already")
    along_last = getattr(op, node.op_type)(swapped_with_last(x, axis), axis=-1)
    return swapped_with_last(along_last, axis)


@pattern(["ArgMax", "ArgMin"], before=12)
def last_index_by_reversal(
    x: Any, *, axis: int, keepdims: int, select_last_index: int, node: TypedNode
) -> Any:
    """Only the first of equal elements could be asked for."""
    if not select_last_index:
        raise NotImplementedError("it has the old form already")
    backwards = op.Slice(x, [-1], [-END], [axis], [-1])
    index = getattr(op, node.op_type)(backwards, axis=axis, keepdims=keepdims)
    return length_of(x, axis) - 1 - index


@pattern("GatherND", before=12)
def batch_position_in_index(x: Any, indices: Any, *, batch_dims: int) -> Any:
    """There were no `batch_dims`. No rank is read, since few are known inside a Loop."""
    if not batch_dims:
        raise NotImplementedError("it has the old form already")
    one_each = op.Concat(op.Shape(indices, end=-1), [1], axis=0)
    positions = []
    for axis in range(batch_dims):
        shape = op.Concat([-1], op.Shape(indices, start=axis + 1) * 0 + 1, axis=0)
        along = op.Reshape(op.Range(0, length_of(indices, axis), 1), shape)
        positions.append(op.Expand(along, one_each))
    return op.GatherND(x, op.Concat(*positions, indices, axis=-1))


@pattern("Pow", before=12)
def power_in_one_dtype(base: Any, exponent: Any) -> Any:
    """The exponent had the base's dtype."""
    if exponent.dtype == base.dtype or not is_float(base):
        raise NotImplementedError("a cast of the exponent does not help")
    return op.Pow(base, op.CastLike(exponent, base))


@pattern("Pad", before=18)
def padding_of_every_axis(x: Any, pads: Any, value: Any, axes: Any, *, mode: str) -> Any:
    """There were no `axes`."""
    rank = rank_of(x)
    chosen = [axis % rank for axis in numbers_of(axes)]
    places = [*chosen, *(axis + rank for axis in chosen)]
    # An axis that is not chosen reads the 0 that is put after the given pads.
    sources = [places.index(place) if place in places else len(places) for place in range(2 * rank)]
    return op.Pad(x, op.Gather(op.Concat(pads, [0], axis=0), sources), value, mode=mode)


@pattern("Resize", before=18)
def resizing_of_every_axis(
    x: Any, roi: Any = None, scales: Any = None, sizes: Any = None, *, axes: Any, **attributes: Any
) -> Any:
    """There were no `axes`."""
    if roi is not None or "keep_aspect_ratio_policy" in attributes:
        raise NotImplementedError("these depend on the axes")
    rank = rank_of(x)
    chosen = [axis % rank for axis in axes]
    sources = [rank + chosen.index(axis) if axis in chosen else axis for axis in range(rank)]
    if sizes is not None:
        sizes = op.Gather(op.Concat(op.Shape(x), sizes, axis=0), sources)
    else:
        scales = np.array([1] * rank + numbers_of(scales), np.float32)[sources]
    return op.Resize(x, None, scales, sizes, **attributes)


@pattern("Resize", before=13)
def resizing_with_empty_inputs(
    x: Any, roi: Any = None, scales: Any = None, sizes: Any = None, **attributes: Any
) -> Any:
    """An input that is not used had to be given, as an empty tensor."""
    if roi is not None and scales is not None:
        raise NotImplementedError("it has the old form already")
    roi, scales = (np.zeros(0, np.float32) if item is None else item for item in (roi, scales))
    return op.Resize(x, roi, scales, sizes, **attributes)


@pattern("GridSample", since=16, before=20)
def sampling_with_old_mode_names(x: Any, grid: Any, *, mode: str, **attributes: Any) -> Any:
    """It took two axes, and its modes were named for that."""
    if mode not in ("linear", "cubic"):
        raise NotImplementedError("the mode has its old name already")
    return op.GridSample(x, grid, mode=f"bi{mode}", **attributes)


@pattern("DFT", since=17, before=20)
def transform_with_axis_attribute(
    x: Any, length: Any = None, axis: Any = None, *, written_opset: int, **attributes: Any
) -> Any:
    """The axis was an attribute, with another default."""
    if written_opset < 20:
        raise NotImplementedError("it has the old form already")
    (chosen,) = numbers_of(axis) or [-2]
    return op.DFT(x, length, axis=chosen % rank_of(x), **attributes)


@pattern("RoiAlign", before=16)
def regions_without_coordinate_mode(
    *inputs: Any, coordinate_transformation_mode: str, **attributes: Any
) -> Any:
    """There was one mode. The other also lets a region be under one pixel, so no shift gives it."""
    if coordinate_transformation_mode != "output_half_pixel":
        raise NotImplementedError("the old operator cannot shift by half a pixel")
    return op10.RoiAlign(*inputs, **attributes)


@pattern("Constant", before=12)
def constant_as_tensor(**attributes: Any) -> Any:
    """A constant had to be a tensor, which is how the recorder writes every one."""
    if not any(name.startswith(("value_int", "value_float")) for name in attributes):
        raise NotImplementedError("it holds no plain numbers")
    return op.Constant(**attributes)
