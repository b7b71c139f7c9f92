"""The pairs of nodes that some release of ONNX Runtime fuses into one with another answer.

Each function is given a node and the position of an operand. It says whether the node must be
kept apart from that operand's producer.
"""

import collections
import math
from collections.abc import Callable, Iterator

import onnx_ir as ir

from dispatch.graph import assumptions
from dispatch.graph.reading import constant, made_by, operand, optional, sizes_of

MustSeparate = Callable[[ir.Node, int], bool]
BAD_FUSIONS: dict[str, list[MustSeparate]] = collections.defaultdict(list)

# The runtime may find one of these idle and remove it, so that its neighbours meet.
_VANISHING = (
    "Identity Cast CastLike Dropout Expand Slice Reshape Squeeze Unsqueeze Transpose".split()
)
_MAX_DISTANCE = 8


def _bad_fusion(*op_types: str) -> Callable[[MustSeparate], MustSeparate]:
    def register(function: MustSeparate) -> MustSeparate:
        for op_type in op_types:
            BAD_FUSIONS[op_type].append(function)
        return function

    return register


def _sources(value: ir.Value | None) -> Iterator[ir.Value]:
    """Yield the values that may replace this one once the runtime has removed idle nodes."""
    for _ in range(_MAX_DISTANCE):
        if value is None:
            return
        yield value
        if (node := made_by(value, *_VANISHING)) is not None:
            value = node.inputs[0]
        elif (node := made_by(value, "Add", "Sub", "Mul", "Div")) is not None:
            others = [item for item in node.inputs if _stored_number(item) not in (0, 1)]
            value = others[0] if len(others) == 1 else None
        else:
            return


def producers(value: ir.Value | None, *op_types: str) -> list[ir.Node]:
    """Return the nodes of these operators that make the value once idle nodes are removed."""
    return [node for source in _sources(value) if (node := made_by(source, *op_types))]


def _stored_number(value: ir.Value | None) -> float | None:
    while (cast := made_by(value, "Cast", "CastLike", "Identity")) is not None:
        value = cast.inputs[0]
    array = constant(value)
    return float(array.item()) if array is not None and array.size == 1 else None


def number(value: ir.Value | None) -> float | None:
    """Return the one number that a value holds once the runtime has folded constants."""
    if not set(sizes_of(value) or ()) <= {1}:
        return None
    return next((n for n in map(_stored_number, _sources(value)) if n is not None), None)


@_bad_fusion("Clip")
def relu_before_clip(clip: ir.Node, position: int) -> bool:
    """The merged node fails to load, unless it is float32 with two ordinary bounds."""
    if position or not producers(clip.inputs[0], "Relu"):
        return False
    bounds = [number(optional(clip, place)) for place in (1, 2)]
    are_ordinary = all(bound is not None and not math.isnan(bound) for bound in bounds)
    return clip.outputs[0].dtype is not ir.DataType.FLOAT or not are_ordinary


@_bad_fusion("Cast")
def rounding_before_wrapping(cast: ir.Node, position: int) -> bool:
    """A float is cast straight to the narrower integer, and then no longer wraps around."""
    last = cast.outputs[0].dtype
    if last is None or not last.is_integer():
        return False
    for earlier in producers(cast.inputs[0], "Cast"):
        first, middle = operand(earlier, 0).dtype, earlier.outputs[0].dtype
        if first and middle and first.is_floating_point() and middle.is_integer():
            return bool(last.min > middle.min or last.max < middle.max)
    return False


@_bad_fusion("Where")
def negation_among_choices(choice: ir.Node, position: int) -> bool:
    """A Not that only Where reads is dropped, even if it gives a choice and no condition."""
    return position > 0 and bool(producers(choice.inputs[position], "Not"))


@_bad_fusion("Mul")
def reciprocal_before_product(product: ir.Node, position: int) -> bool:
    """(1 / x) * y becomes y / x, although an integer 1 / x is mostly 0."""
    dividends = [quotient.inputs[0] for quotient in producers(product.inputs[position], "Div")]
    return any(number(item) == 1 or producers(item, "ConstantOfShape") for item in dividends)


@_bad_fusion("Mul")
def float64_sigmoid_before_product(product: ir.Node, position: int) -> bool:
    """Up to 1.20 at least, x * sigmoid(x) becomes a node that has no float64 kernel."""
    is_double = product.outputs[0].dtype is ir.DataType.DOUBLE
    return is_double and bool(producers(product.inputs[position], "Sigmoid"))


@_bad_fusion("MatMul")
def scaling_before_product(product: ir.Node, position: int) -> bool:
    """The factor is applied after the sum, which by then may have overflowed.

    An overload that scales its own operand, as attention does, keeps the faster fused form.
    """
    for scaling in producers(product.inputs[position], "Mul", "Div"):
        factors = [factor for factor in map(number, scaling.inputs) if factor is not None]
        is_own = scaling.meta.get("node") is product.meta.get("node") is not None
        if any(map(_is_extreme, factors)) or (
            factors and not is_own and not assumptions.is_finite()
        ):
            return True
    return False


@_bad_fusion("MatMul", "Mul", "Div")
def float64_product_with_neighbour(node: ir.Node, position: int) -> bool:
    """Up to 1.24 at least, a transposed or scaled product becomes a node with no float64 kernel."""
    if node.outputs[0].dtype is not ir.DataType.DOUBLE:
        return False
    if node.op_type == "MatMul":
        return bool(producers(node.inputs[position], "Transpose", "Mul", "Div"))
    is_scaling = number(node.inputs[1 - position]) is not None
    return is_scaling and bool(producers(node.inputs[position], "MatMul"))


@_bad_fusion("Mul", "Div")
def product_before_extreme_scaling(scaling: ir.Node, position: int) -> bool:
    """The factor moves into the sum, or into an attribute that must be a finite float32."""
    factor = number(scaling.inputs[1 - position])
    if factor is None or not (_is_extreme(factor) or _adds_axes(scaling, position)):
        return False
    return bool(producers(scaling.inputs[position], "MatMul", "Conv"))


def _adds_axes(scaling: ir.Node, position: int) -> bool:
    """In 1.20 the axes that the factor adds by broadcasting are lost with it."""
    data, factor = (sizes_of(scaling.inputs[side]) or () for side in (position, 1 - position))
    return len(factor) > len(data)


def _is_extreme(factor: float) -> bool:
    return not 1e-30 < abs(factor) < 1e30


@_bad_fusion("BatchNormalization")
def product_before_batch_norm(norm: ir.Node, position: int) -> bool:
    """In 1.20 the statistics scale the product's columns, whichever axis has the channels."""
    x = norm.inputs[0]
    is_plain = made_by(x, "MatMul") and len(sizes_of(x) or ()) == 2
    return not position and not is_plain and bool(producers(x, "MatMul"))


@_bad_fusion("Gather")
def range_before_gather(gather: ir.Node, position: int) -> bool:
    """The range becomes a Slice, in which a negative bound counts from the end."""
    for steps in producers(gather.inputs[position], "Range") if position else ():
        start, limit, step = steps.inputs
        are_numbers = all(
            (found := number(item)) is not None and found >= 0 for item in (start, step)
        )
        if not are_numbers or not producers(limit, "Shape"):
            return True
    return False


@_bad_fusion("Reshape")
def view_before_shape(reshape: ir.Node, position: int) -> bool:
    """Views that end in a static shape become one, even if the first gives the last its shape."""
    is_static = all(isinstance(size, int) for size in sizes_of(reshape.outputs[0]) or ())
    views = producers(reshape.inputs[position], "Reshape", "Squeeze", "Unsqueeze")
    return position == 1 and is_static and bool(views)


@_bad_fusion("MaxPool", "AveragePool")
def padding_before_pooling(pool: ir.Node, position: int) -> bool:
    """In 1.20 the zeros become the pool's own padding, which it does not count."""
    return bool(producers(pool.inputs[position], "Pad"))
