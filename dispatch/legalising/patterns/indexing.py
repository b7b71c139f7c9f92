"""Patterns for gathering and scattering."""

from collections.abc import Callable
from typing import Any

from dispatch.graph.values import op
from dispatch.legalising.pattern import pattern
from dispatch.legalising.patterns.vocabulary import (
    BOOL,
    DOUBLE,
    INT64,
    count_of,
    filled,
    is_float,
    is_static,
    known,
    length_of,
    rank_of,
    require_full_precision,
    reshaped,
    size_of,
)

_ON_NUMBERS = {"add": "Add", "mul": "Mul", "max": "Max", "min": "Min"}
_ON_BOOLEANS = {"add": "Or", "mul": "And", "max": "Or", "min": "And"}


def _from_start(index: Any, size: Any) -> Any:
    """An index that is out of range stays so, but one axis's excess reaches the next row."""
    index = op.Cast(index, to=INT64)
    return op.Where(index < 0, index + size, index)


def _positions(like: Any, axis: int) -> Any:
    """Return each element's index along an axis, in a shape that broadcasts."""
    trailing = rank_of(like) - 1 - axis
    positions = op.Range(0, length_of(like, axis), 1)
    return op.Unsqueeze(positions, list(range(1, trailing + 1))) if trailing else positions


def _flat_positions(x: Any, indices: Any, axis: int) -> Any:
    """Return where in the flattened tensor each index of GatherElements points."""
    flat: Any = None
    for each in range(rank_of(x)):
        size = length_of(x, each)
        is_indexed = each == axis % rank_of(x)
        along = _from_start(indices, size) if is_indexed else _positions(indices, each)
        flat = along if flat is None else flat * size + along
    return flat


def _rows(x: Any, indices: Any, batch_dims: int = 0) -> tuple[Any, Any, int]:
    """Return the tensor as a matrix, the row for each index of GatherND, and the axes in a row."""
    depth = indices.shape[-1] if indices.shape else None
    if not is_static(depth) or not depth:
        raise NotImplementedError("the length of an index is not known")
    row: Any = None
    for axis in range(batch_dims + depth):
        size = length_of(x, axis)
        if axis < batch_dims:
            along = op.Squeeze(_positions(indices, axis), [-1])
        else:
            along = _from_start(op.Gather(indices, axis - batch_dims, axis=-1), size)
        row = along if row is None else row * size + along
    return op.Flatten(x, axis=batch_dims + depth), row, batch_dims + depth


@pattern("GatherElements")
def elements_by_flat_index(x: Any, indices: Any, *, axis: int) -> Any:
    """Gather takes whole slices, which in a vector are elements."""
    return op.Gather(op.Reshape(x, [-1]), _flat_positions(x, indices, axis))


@pattern("GatherND")
def slices_by_flat_index(x: Any, indices: Any, *, batch_dims: int = 0) -> Any:
    """Opset 12 brought `batch_dims`."""
    matrix, row, first = _rows(x, indices, batch_dims)
    return reshaped(op.Gather(matrix, row), op.Shape(row), op.Shape(x, start=first))


@pattern("ScatterElements")
def scattering_of_slices(
    x: Any, indices: Any, updates: Any, *, axis: int, reduction: str = "none"
) -> Any:
    """Each element is a slice of the flattened tensor."""
    flat = op.Reshape(_flat_positions(x, indices, axis), [-1, 1])
    x_flat, updates = op.Reshape(x, [-1]), op.Reshape(updates, [-1])
    return reshaped(op.ScatterND(x_flat, flat, updates, reduction=reduction), op.Shape(x))


@pattern("ScatterND")
def scattering_of_elements(x: Any, indices: Any, updates: Any, *, reduction: str = "none") -> Any:
    """Opset 16 brought reductions, and opset 18 `max` and `min`."""
    if updates.shape is not None and 0 in updates.shape.dims:
        return x
    matrix, row, _ = _rows(x, indices)
    row = op.Reshape(row, [-1])
    updates = reshaped(updates, op.Shape(row), size_of(matrix, 1))
    if reduction == "none":
        return reshaped(_with_rows(matrix, row, updates), op.Shape(x))
    if reduction not in _ON_NUMBERS:
        raise NotImplementedError("the reduction does not combine two values at a time")
    if is_float(x):
        require_full_precision(x)
    combine = getattr(op, (_ON_BOOLEANS if x.dtype is BOOL else _ON_NUMBERS)[reduction])
    # Once sorted, the updates of one row are neighbours, and the last of them gets their total.
    _, order = op.TopK(op.Cast(row, to=DOUBLE), op.Shape(row), largest=0)
    row = op.Gather(row, order)
    totals = _running_totals(row, op.Gather(updates, order), combine)
    following = op.Slice(op.Concat(row, [-1], axis=0), [1], op.Shape(row) + 1)
    # The others are written to a spare row, which keeps every size independent of the values.
    height = size_of(matrix, 0)
    spare = filled(x, 0, op.Concat([1], size_of(matrix, 1), axis=0))
    written = _with_rows(
        op.Concat(matrix, spare, axis=0),
        op.Where(op.Equal(row, following), height, row),
        combine(op.Gather(matrix, row), totals),
    )
    return reshaped(op.Slice(written, [0], height), op.Shape(x))


def _with_rows(matrix: Any, row: Any, values: Any) -> Any:
    return op.ScatterElements(matrix, op.Expand(op.Unsqueeze(row, [1]), op.Shape(values)), values)


def _running_totals(keys: Any, values: Any, combine: Callable[..., Any]) -> Any:
    """Combine each row with the earlier ones of equal key, reaching twice as far in each step."""
    count = length_of(keys, 0)
    positions = op.Range(0, count, 1)

    def step(reach: Any, totals: Any) -> Any:
        # A negative index counts from the end, and what it finds is not used.
        earlier = positions - reach
        is_same = (earlier > -1) & op.Equal(op.Gather(keys, earlier), keys)
        combined = combine(op.Gather(totals, earlier), totals)
        return op.Where(op.Unsqueeze(is_same, [1]), combined, totals)

    if (array := known(count)) is not None:
        for exponent in range(max(array.item() - 1, 0).bit_length()):
            values = step(2**exponent, values)
        return values

    def body(_: Any, __: Any, reach: Any, totals: Any) -> Any:
        return reach * 2 < count, reach * 2, step(reach, totals)

    totals = op.Loop(None, count > 1, op.Constant(value_int=1), values, body=body)[1]
    totals.shape = values.shape
    return totals


@pattern("CumSum")
def cumulative_sum_by_doubling(x: Any, axis: Any, *, exclusive: int, reverse: int) -> Any:
    """A product with a triangle of ones would spread a NaN backwards."""
    if is_float(x):
        require_full_precision(x)
    chosen = known(axis)
    if chosen is None or x.shape is None or not is_static(size := x.shape[chosen.item()]):
        raise NotImplementedError("the length is not known")
    axes = [chosen.item() % rank_of(x)]

    def moved(values: Any, reach: int) -> Any:
        pads = [-reach, reach] if reverse else [reach, -reach]
        grown = op.Pad(values, [max(pad, 0) for pad in pads], None, axes)
        return op.Slice(grown, [reach * reverse], [size + reach * reverse], axes)

    x = moved(x, 1) if exclusive else x
    for exponent in range(max(size - 1, 0).bit_length()):
        x = x + moved(x, 2**exponent)
    return x


@pattern("Col2Im")
def folding_by_scattering(
    columns: Any,
    image_shape: Any,
    block_shape: Any,
    *,
    dilations: Any = None,
    pads: Any = None,
    strides: Any = None,
) -> Any:
    """Opset 18 brought the operator. Each element is added to its place in the padded image."""
    rank = image_shape.shape[0] if image_shape.shape else None
    if not is_static(rank) or not rank:
        raise NotImplementedError("the number of spatial axes is not known")
    pads = list(pads or [0] * 2 * rank)
    padded = image_shape + [pads[axis] + pads[rank + axis] for axis in range(rank)]
    # The places have the axes of a block, and then those of the grid of blocks.
    places: Any = op.Constant(value_int=0)
    for axis in range(rank):
        size, block = op.Gather(padded, axis), op.Gather(block_shape, axis)
        dilation, stride = (item[axis] if item else 1 for item in (dilations, strides))
        within = op.Range(0, block * dilation, dilation)
        starts = op.Range(0, size - (block - 1) * dilation, stride)
        within, starts = (
            op.Unsqueeze(item, [other for other in range(2 * rank) if other != own])
            for item, own in ((within, axis), (starts, rank + axis))
        )
        places = places * size + within + starts
    block_count, area = count_of(places, range(rank)), op.ReduceProd(padded)
    batch, channels = size_of(columns, 0), size_of(columns, 1) / block_count
    rows = reshaped(columns, batch * channels, block_count * size_of(columns, 2))
    image = op.ScatterND(
        filled(columns, 0, op.Concat(area, batch * channels, axis=0)),
        op.Reshape(places, [-1, 1]),
        op.Transpose(rows, perm=[1, 0]),
        reduction="add",
    )
    image = reshaped(op.Transpose(image, perm=[1, 0]), batch, channels, padded)
    return op.Slice(image, pads[:rank], image_shape + pads[:rank], list(range(2, rank + 2)))
