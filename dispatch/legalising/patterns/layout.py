"""Patterns for the operators that only move elements."""

import itertools
from typing import Any

import numpy as np
import onnx_ir as ir

from dispatch.graph.typed_nodes import TypedNode
from dispatch.graph.values import op
from dispatch.legalising.pattern import pattern
from dispatch.legalising.patterns.older_forms import equal_lengths
from dispatch.legalising.patterns.vocabulary import (
    INT64,
    count_of,
    is_static,
    known,
    length_of,
    numbers_of,
    rank_of,
    reshaped,
    size_of,
)


@pattern("Identity")
def copy_by_reshaping(x: Any) -> Any:
    """A graph's output must be some node's, so the input itself will not do."""
    if isinstance(x.type, ir.SequenceType):
        # Opset 14 brought sequences.
        return op.SequenceErase(op.SequenceInsert(x, np.zeros([], x.dtype.numpy())))
    return op.Reshape(x, op.Shape(x))


@pattern("Split")
def split_by_slices(
    x: Any, split: Any = None, *, axis: int, num_outputs: int | None = None, node: TypedNode
) -> Any:
    """Opset 13 also brought lengths that are known only at run time."""
    count = len(node.outputs)
    lengths = equal_lengths(x, axis, num_outputs or count) if split is None else split
    if (array := known(lengths)) is not None:
        ends = [[end] for end in np.cumsum(array).tolist()]
    else:
        ends = [op.Gather(op.CumSum(lengths, 0), [part]) for part in range(count)]
    return [op.Slice(x, start, end, [axis]) for start, end in itertools.pairwise([[0], *ends])]


@pattern("Flatten")
def flattening_by_reshaping(x: Any, *, axis: int) -> Any:
    """Both sizes are computed, since -1 says nothing beside an empty axis."""
    axes = range(rank_of(x))
    return reshaped(x, count_of(x, axes[:axis]), count_of(x, axes[axis:]))


@pattern("Squeeze")
def squeezing_by_reshaping(x: Any, axes: Any = None) -> Any:
    """Without axes, the rank depends on the sizes."""
    rank = rank_of(x)
    if axes is None and not is_static(*x.shape):
        raise NotImplementedError("any size may be 1")
    ones = [axis for axis in range(rank) if x.shape[axis] == 1]
    gone = ones if axes is None else [axis % rank for axis in numbers_of(axes)]
    kept = [size_of(x, axis) for axis in range(rank) if axis not in gone]
    return reshaped(x, *kept or [np.zeros(0, np.int64)])


@pattern("Unsqueeze")
def unsqueezing_by_reshaping(x: Any, axes: Any) -> Any:
    """The new shape is the old one with ones put in."""
    rank = rank_of(x) + len(numbers_of(axes))
    new = [axis % rank for axis in numbers_of(axes)]
    old = (size_of(x, axis) for axis in range(rank_of(x)))
    return reshaped(x, *([1] if axis in new else next(old) for axis in range(rank)))


@pattern("Expand")
def expansion_by_choice(x: Any, shape: Any) -> Any:
    """Any elementwise operator broadcasts, and this one takes every dtype."""
    never = op.ConstantOfShape(shape, value=ir.tensor(np.array([False])))
    return op.Where(never, x, x)


@pattern("ConstantOfShape")
def filling_by_expansion(shape: Any, *, value: Any = None) -> Any:
    """Opset 20 brought bfloat16."""
    number = np.zeros([], np.float32) if value is None else value.numpy().reshape([])
    return op.Expand(op.Constant(value=ir.tensor(number)), shape)


@pattern("Tile")
def tiling_by_expansion(x: Any, repeats: Any) -> Any:
    """Each axis gets a new one before it, which counts the repeats."""
    rank = rank_of(x)
    if not rank:
        return x
    sources = [source for axis in range(rank) for source in (axis, rank)]
    counts = op.Gather(op.Concat(repeats, [1], axis=0), sources)
    repeated = op.Expand(op.Unsqueeze(x, list(range(0, 2 * rank, 2))), counts)
    return reshaped(repeated, op.Shape(x) * repeats)


@pattern("Size")
def size_by_product(x: Any) -> Any:
    """The rank is known, so no reduction is needed."""
    return op.Gather(count_of(x, range(rank_of(x))), 0)


@pattern("Trilu")
def triangle_by_mask(x: Any, diagonal: Any = None, *, upper: int) -> Any:
    """Opset 14 brought the operator. A product with the mask would let NaN through."""
    rows, columns = (op.Range(0, length_of(x, axis), 1) for axis in (-2, -1))
    offsets = columns - op.Unsqueeze(rows, [1])
    diagonal = 0 if diagonal is None else diagonal
    return op.Where(offsets < diagonal if upper else offsets > diagonal, 0, x)


@pattern("EyeLike")
def identity_matrix_by_positions(x: Any, *, k: int, dtype: int | None = None) -> Any:
    """The ones are where the column is `k` beyond the row."""
    rows, columns = (op.Range(0, length_of(x, axis), 1) for axis in (0, 1))
    return op.Cast(op.Equal(op.Unsqueeze(rows + k, [1]), columns), to=dtype or x.dtype)


@pattern("Pad")
def padding_by_index(x: Any, pads: Any, value: Any = None, axes: Any = None, *, mode: str) -> Any:
    """Opset 19 brought the mode `wrap`. A negative pad crops before anything is added."""
    chosen = range(rank_of(x)) if axes is None else [axis % rank_of(x) for axis in numbers_of(axes)]
    amounts = known(pads)
    for place, axis in enumerate(chosen):
        places = [place, place + len(chosen)]
        if amounts is not None and not amounts[places].any():
            continue
        before, after = (op.Gather(pads, item) for item in places)
        size = length_of(x, axis)
        first, end = op.Max(-before, 0), size + op.Min(after, 0)
        index, kept = op.Range(-before, size + after, 1), end - first
        if mode == "constant":
            shape = op.Concat(op.Shape(x, end=axis), [1], op.Shape(x, start=axis + 1), axis=0)
            border = op.Expand(op.CastLike(0 if value is None else value, x), shape)
            x = op.Concat(x, border, axis=axis)
            index = op.Where(index < 0, size, op.Min(index, size))
        elif mode == "edge":
            index = op.Clip(index, first, end - 1)
        elif mode == "wrap":
            index = first + op.Mod(index - first, kept)
        else:
            period = op.Max(2 * (kept - 1), 1)
            index = end - 1 - op.Abs(op.Mod(index - first, period) - (kept - 1))
        x = op.Gather(x, index, axis=axis)
    return x


@pattern("DepthToSpace")
def depth_to_space(x: Any, *, blocksize: int, mode: str) -> Any:
    """The operator is defined as these steps."""
    batch, channels, height, width = (size_of(x, axis) for axis in range(4))
    channels, block = channels / blocksize**2, [blocksize, blocksize]
    depth, order = (channels, block), [0, 1, 4, 2, 5, 3]
    if mode == "DCR":
        depth, order = (block, channels), [0, 3, 4, 1, 5, 2]
    moved = op.Transpose(reshaped(x, batch, *depth, height, width), perm=order)
    return reshaped(moved, batch, channels, height * blocksize, width * blocksize)


@pattern("SpaceToDepth")
def space_to_depth(x: Any, *, blocksize: int, mode: str = "DCR") -> Any:
    """Opset 28 brought the `mode`."""
    batch, channels, height, width = (size_of(x, axis) for axis in range(4))
    height, width = height / blocksize, width / blocksize
    blocks = reshaped(x, batch, channels, height, [blocksize], width, [blocksize])
    order = [0, 3, 5, 1, 2, 4] if mode == "DCR" else [0, 1, 3, 5, 2, 4]
    return reshaped(op.Transpose(blocks, perm=order), batch, channels * blocksize**2, height, width)


@pattern("Range")
def range_by_counting(start: Any, limit: Any, delta: Any) -> Any:
    """Floats are declined, since runtimes round their count and their steps in their own ways."""
    if not start.dtype.is_integer():
        raise NotImplementedError("it is exact only for integers")
    start, limit, step = (op.Cast(item, to=INT64) for item in (start, limit, delta))
    count = op.Max((limit - start + step - op.Sign(step)) / step, 0)
    steps = op.Expand(step, op.Reshape(count, [1]))
    return op.CastLike(start + op.CumSum(steps, 0, exclusive=1), delta)
