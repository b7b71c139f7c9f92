"""The kernels that end the process, or answer wrongly, when an input has no elements.

Where eager has an answer, the input is padded to one element and the padding is cut from the
result. Where eager raises an error, the run stops with one. Static sizes need neither.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import onnx_ir as ir

from dispatch.graph.reading import attribute, integers, operand, sizes_of
from dispatch.targets.onnxruntime.accuracy_quirks import Steps, product_with_column, typed
from dispatch.targets.protocol import TypedNode
from dispatch.targets.quirks import Effect, Quirk

_INT64 = ir.DataType.INT64
_REDUCTIONS = """ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin
ReduceProd ReduceSum ReduceSumSquare ArgMax ArgMin"""


def may_be_empty(node: TypedNode) -> bool:
    """Say whether one of the first three inputs has a size that is dynamic or 0."""
    shapes = [shape for shape, kind in zip(node.shapes[:3], node.inputs, strict=False) if kind]
    return any(shape is None or _uncertain(shape, range(len(shape))) for shape in shapes)


def _uncertain(shape: Sequence[object] | None, axes: Iterable[int]) -> list[int]:
    """Return those of the axes whose size may be 0."""
    if shape is None:
        return []
    return [axis % len(shape) for axis in axes if type(shape[axis]) is not int or not shape[axis]]


def _sizes(steps: Steps, x: ir.Value, axes: Sequence[int]) -> ir.Value:
    shape = steps("Shape", x, like=typed(_INT64, ir.Shape([_rank(x)])))
    indices = steps.editor.integers(axes)
    return steps("Gather", shape, indices, like=typed(_INT64, ir.Shape([len(axes)])))


def _are_empty(steps: Steps, x: ir.Value, axes: Sequence[int]) -> ir.Value:
    """Return 1 for each of the axes that is empty, and 0 for each other."""
    # Without a flag on the way, a GPU leaves all of this to the CPU.
    return steps("Div", 1, steps("Add", _sizes(steps, x, axes), 1))


def _rank(x: ir.Value) -> int:
    return len(sizes_of(x) or ())


def _with_open_sizes(x: ir.Value, axes: Sequence[int]) -> ir.Value:
    sizes = [None if axis in axes else size for axis, size in enumerate(sizes_of(x) or ())]
    return typed(x.dtype, ir.Shape(sizes) if sizes else None)


def _padded(steps: Steps, x: ir.Value, axes: Sequence[int], *filling: Any) -> ir.Value:
    """Give each of these axes an element if it is empty. By default that is a zero."""
    rank = _rank(x)
    # Pad lists the amounts before each axis, and then those after each.
    chosen = steps.editor.integers([0] * rank + [int(axis in axes) for axis in range(rank)])
    amounts = steps("Mul", _are_empty(steps, x, [*range(rank)] * 2), chosen)
    return steps("Pad", x, amounts, *filling, like=_with_open_sizes(x, axes))


def _on_padded(
    steps: Steps,
    inputs: Sequence[ir.Value | None],
    sizes: ir.Value,
    result_axes: Sequence[Sequence[int]],
) -> list[ir.Value]:
    """Run the node on padded inputs, and cut each result's axes back to `sizes`."""
    pairs = list(zip(steps.node.outputs, result_axes, strict=False))
    results = steps.repeat(inputs, [_with_open_sizes(*pair) for pair in pairs])
    vector = steps.editor.integers
    return [
        steps("Slice", new, vector([0] * len(axes)), sizes, vector(axes), like=old)
        for new, (old, axes) in zip(results, pairs, strict=True)
    ]


def _pad_batch(steps: Steps) -> list[ir.Value] | None:
    """The lengths have the batch first. The input and the initial states have it second."""
    inputs, x = list(steps.node.inputs), operand(steps.node, 0)
    if not _uncertain(sizes_of(x), [1]) or attribute(steps.node, "layout"):
        return None
    for position, axis in {0: 1, 4: 0, 5: 1, 6: 1}.items():
        if position < len(inputs) and (value := inputs[position]) is not None:
            inputs[position] = _padded(steps, value, [axis])
    return _on_padded(steps, inputs, _sizes(steps, x, [1]), [[2], [1], [1]])


def pad_rows(steps: Steps) -> list[ir.Value] | None:
    """For a node that works along one axis, pad the others."""
    x, rest = operand(steps.node, 0), steps.node.inputs[1:]
    if not (axes := _uncertain(sizes_of(x), _other_axes(steps.node, -1))):
        return None
    return _on_padded(steps, [_padded(steps, x, axes), *rest], _sizes(steps, x, axes), [axes] * 2)


def pad_every_axis(steps: Steps) -> list[ir.Value] | None:
    """For ReduceMax and ReduceMin, pad with what they give for no element. For Softmax, with 0."""
    node, x = steps.node, operand(steps.node, 0)
    every = range(_rank(x))
    if x.dtype is None or not (axes := _uncertain(sizes_of(x), every)):
        return None
    reduced: Any = []
    filling: list[Any] = []
    if node.op_type != "Softmax":
        if (reduced := integers(node, "axes", 1, ())) is None:
            return None
        reduced = [axis % len(every) for axis in reduced or every]
        bounds = (x.dtype.min, x.dtype.max) if x.dtype.is_integer() else (-math.inf, math.inf)
        filling = [bounds[node.op_type == "ReduceMin"]]
    inputs = [_padded(steps, x, axes, *filling), *node.inputs[1:]]
    if not (kept := [axis for axis in axes if axis not in reduced]):
        return steps.repeat(inputs)
    dropped = [] if attribute(node, "keepdims", 1) else reduced
    places = [axis - sum(other < axis for other in dropped) for axis in kept]
    return _on_padded(steps, inputs, _sizes(steps, x, kept), [places])


def _pad_channels(steps: Steps) -> list[ir.Value] | None:
    x = operand(steps.node, 0)
    if not _uncertain(sizes_of(x), [1]) or len(steps.node.outputs) > 1:
        return None
    return _on_padded(steps, [_padded(steps, x, [1])], _sizes(steps, x, [1]), [[1]])


def pad_summed_axis(steps: Steps) -> list[ir.Value] | None:
    """A zero on either side adds nothing to the sum."""
    left, right, *zero_points = steps.node.inputs
    assert left is not None and right is not None
    inner = [_rank(left) - 1], [max(_rank(right) - 2, 0)]
    if not all(map(_uncertain, map(sizes_of, (left, right)), inner)):
        return None
    padded = [_padded(steps, x, axes) for x, axes in zip((left, right), inner, strict=True)]
    (product,) = steps.repeat([*padded, *zero_points])
    if not zero_points:
        return [product]
    has_terms = steps("Sub", 1, _are_empty(steps, left, inner[0]))
    return [steps("Mul", product, steps.cast(has_terms, product.dtype))]


def vector_as_column(steps: Steps) -> list[ir.Value] | None:
    """A product with a vector fails where the matrix has no rows. One with a column does not."""
    left, vector = (operand(steps.node, side) for side in (0, 1))
    if _rank(vector) != 1 or not _uncertain(sizes_of(left), range(_rank(left) - 1)):
        return None
    return [product_with_column(steps)]


def _splits_nothing(node: TypedNode) -> bool:
    is_even = node.attribute("num_outputs") is not None
    return is_even and bool(_uncertain(node.shape(), [node.attribute("axis", 0)]))


def _other_axes(node: ir.Node, default: int | None) -> list[int]:
    axis, rank = attribute(node, "axis", default), _rank(operand(node, 0))
    return [] if axis is None else [other for other in range(rank) if other != axis % rank]


def stop(
    what: str, choose_axes: Callable[[ir.Node], Iterable[int]], position: int = 0
) -> Callable[[Steps], list[ir.Value] | None]:
    """Make a workaround that fails, by an index out of range, if one of some axes is empty."""

    def workaround(steps: Steps) -> list[ir.Value] | None:
        node, x, inputs = steps.node, operand(steps.node, position), list(steps.node.inputs)
        if not (axes := _uncertain(sizes_of(x), choose_axes(node))):
            return None
        # One entry for each axis of x. Each is 0, which tells Reshape to keep that size.
        flags = _are_empty(steps, x, (axes * _rank(x))[: _rank(x)])
        zeros = steps("Gather", steps.editor.integers([0]), flags, like=flags)
        steps.drafts[-1].name = f"requires {what} for {node.op_type} ({zeros.name})"
        inputs[position] = steps("Reshape", x, zeros)
        return steps.repeat(inputs)

    return workaround


def _transformed_axis(node: ir.Node) -> list[int]:
    given = integers(node, "axis", 2, [-2]) if "axis" not in node.attributes else None
    return given or [attribute(node, "axis", 1)]


def _count_axes_from_the_start(steps: Steps) -> list[ir.Value] | None:
    node, rank = steps.node, _rank(operand(steps.node, 0))
    name = "axis" if node.op_type.startswith("Arg") else "axes"
    axes = [attribute(node, name, 0)] if name == "axis" else integers(node, name, 1)
    if not rank or not axes or min(axes) >= 0:
        return None
    axes = [axis % rank for axis in axes]
    if name not in node.attributes:
        return steps.repeat([node.inputs[0], steps.editor.integers(axes)])
    return steps.repeat(node.inputs, (), **{name: axes[0] if name == "axis" else axes})


def _spatial_axes(node: ir.Node) -> range:
    return range(2, _rank(operand(node, 0)))


def _is_copy(node: TypedNode) -> bool:
    given, _, wanted = node.attribute("equation", "").partition("->")
    return bool(given == wanted)


_ENDS = "ONNX Runtime's {node} ends the process on an empty input"
_LEAVES = "ONNX Runtime's {node} leaves its result unwritten when it sums over nothing"
_MULTI_HEAD = "com.microsoft::MultiHeadAttention"
_PIXELS, _STEPS = stop("pixels", _spatial_axes), stop("a time step", lambda node: [0])
EMPTY_SPLIT = Quirk(
    "Split", Effect.FAILS, "{node} cannot cut an empty axis into equal parts", when=_splits_nothing
)
QUIRKS = [
    Quirk(op_types, Effect.WRONG, reason, when=may_be_empty, fixed_in=fixed_in, workaround=mend)
    for op_types, reason, fixed_in, mend in [
        ("LSTM GRU", _ENDS, None, _pad_batch),
        ("GRU", _ENDS, None, _STEPS),
        ("RNN", _ENDS, (1, 26), _STEPS),
        ("TopK", _ENDS, (1, 31), pad_rows),
        ("ConvTranspose", _ENDS, None, _PIXELS),
        ("GridSample", _ENDS, (1, 29), _PIXELS),
        ("AveragePool", "ONNX Runtime's {node} needs a channel", None, _pad_channels),
        ("Conv", "ONNX Runtime's {node} can hang", None, stop("a channel", lambda node: [1])),
        (_MULTI_HEAD, _ENDS, (1, 32), stop("queries", lambda node: [0, 1])),
        (_MULTI_HEAD, _ENDS, (1, 32), stop("keys", lambda node: [-2], position=1)),
        ("DFT", _ENDS, (1, 31), stop("a sample", _transformed_axis)),
        ("Unique", _ENDS, None, stop("elements", lambda node: _other_axes(node, None))),
        ("MatMul", _LEAVES, (1, 20), pad_summed_axis),
        ("MatMul", "{node} of a vector needs rows", (1, 32), vector_as_column),
        ("MatMulInteger", _LEAVES, None, pad_summed_axis),
        (_REDUCTIONS, "{node} ignores a negative axis", (1, 32), _count_axes_from_the_start),
    ]
] + [
    Quirk(
        "MatMul",
        Effect.WRONG,
        _LEAVES,
        when=lambda node: any(len(shape or ()) != 2 for shape in node.shapes),
        fixed_in=(1, 32),
        workaround=pad_summed_axis,
    ),
    Quirk(
        "Gemm",
        Effect.WRONG,
        "ONNX Runtime's {node} does not scale its addend when it sums over nothing",
        when=lambda node: node.attribute("beta", 1) != 1 and may_be_empty(node),
        fixed_in=(1, 32),
    ),
    EMPTY_SPLIT._replace(fixed_in=(1, 32)),
    Quirk("Einsum", Effect.WRONG, _ENDS, when=lambda n: may_be_empty(n) and not _is_copy(n)),
    Quirk("InstanceNormalization", Effect.WRONG, _ENDS, ["float16"], may_be_empty),
]
