"""Reduces a node to the few small ones that stand for it, so that many nodes share one probe."""

import json
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from dispatch.targets.protocol import TypedNode

Shape = tuple[int | str | None, ...]

# In place of a constant's value: the input is a constant, and any fitting value will do.
ANY_CONSTANT = "any"

ELEMENTWISE = frozenset(
    """Abs Acos Acosh Add And Asin Asinh Atan Atanh BitShift BitwiseAnd BitwiseNot BitwiseOr
    BitwiseXor Cast CastLike Ceil Celu Clip Cos Cosh Div Elu Equal Erf Exp Floor Gelu Greater
    GreaterOrEqual HardSigmoid HardSwish Identity IsInf IsNaN LeakyRelu Less LessOrEqual Log Max
    Mean Min Mish Mod Mul Neg Not Or Pow PRelu Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin
    Sinh Softplus Softsign Sqrt Sub Sum Swish Tan Tanh ThresholdedRelu Where Xor""".split()
)
# An elementwise node of this length is run on every pair of a list of values.
GRID = 19 * 19

_LARGEST_KEPT = 4096
_SMALL_SIZE = 8
_OPEN_END = 2**31 - 1
# Runtimes have special paths for the values of these operators' constants.
_READS_ITS_CONSTANTS = frozenset("BitShift Clip Mod OneHot Pow Resize Upsample".split())
_MAKES_SIZES = frozenset("ConstantOfShape Expand OneHot Pad Range Reshape Resize Tile".split())
# These do not care how long an axis is, if it is longer than 1.
_ANY_SIZE = frozenset(
    "Flatten RandomUniformLike Reshape Shape Size Squeeze Transpose Unsqueeze".split()
)
_SIZE_ATTRIBUTES = frozenset({"group", "hidden_size", "kernel_shape"})
_SHAPE_INPUT = {"ConstantOfShape": 0, "Expand": 1, "Reshape": 1}


def questions(node: TypedNode) -> list[TypedNode]:
    """Return the nodes whose probes decide this one."""
    if node.op_type in ("If", "Loop", "Scan", "SequenceMap") and not node.domain:
        # The nodes of a body are judged by themselves, which leaves only the operator to ask about.
        return [TypedNode("", node.op_type, node.opset, (), ())]
    plain = at_own_size(node)
    if node.op_type == "Identity" and plain.constants[0] is not None and 0 in (plain.shape() or ()):
        return [plain._replace(shapes=(_reduced(plain.shape()),), constants=(ANY_CONSTANT,))]
    if node.op_type in _ANY_SIZE and not node.domain:
        return [_for_ranks(plain)]
    if node.op_type in ELEMENTWISE and not node.domain:
        # Values and shapes get separate probes, as a small tensor cannot hold every value.
        return [_for_values(plain), _for_shapes(plain)]
    return [_shrunk(plain) if _is_large(node) else plain]


def key(question: TypedNode) -> str:
    """Spell a question for caches and target files. The spelling is part of the file format."""
    fields = "domain op_type opset inputs outputs attributes shapes constants".split()
    return json.dumps(
        [getattr(question, name) for name in fields], separators=(",", ":"), default=repr
    )


def at_own_size(node: TypedNode) -> TypedNode:
    """Drop what differs between nodes that a runtime treats alike: names of sizes, and weights."""
    count = len(node.inputs)
    given = (*node.constants, *[None] * count)[:count]
    shapes = list((*node.shapes, *[None] * count)[:count])
    for position, constant in enumerate(given):
        if constant is not None and shapes[position] is None:
            shapes[position] = np.shape(constant)
    position = _SHAPE_INPUT.get(node.op_type, count)
    if position < count and given[position] is None and node.output_shapes:
        if (result := node.output_shapes[0]) is not None and shapes[position] in (None, (None,)):
            shapes[position] = (len(result),)
    constants = [
        ANY_CONSTANT if _is_weight(node, kind, constant) else constant
        for kind, constant in zip(node.inputs, given, strict=True)
    ]
    unnamed = [
        None if shape is None else tuple("n" if isinstance(size, str) else size for size in shape)
        for shape in shapes
    ]
    return node._replace(shapes=tuple(unnamed), output_shapes=(), constants=tuple(constants))


def _is_weight(node: TypedNode, kind: str | None, constant: Any) -> bool:
    if constant is None or node.op_type in _READS_ITS_CONSTANTS:
        return False
    return "int" not in str(kind) and np.size(constant) > 1


def _numbers(constant: Any) -> Iterator[Any]:
    if isinstance(constant, tuple):
        for item in constant:
            yield from _numbers(item)
    elif isinstance(constant, int | float):
        yield constant


def _for_values(node: TypedNode) -> TypedNode:
    shapes: list[Shape] = []
    constants = []
    for position, constant in enumerate(node.constants):
        numbers = list(_numbers(constant))
        is_kept = len(numbers) == 1 and _is_telling(node, numbers[0])
        is_bound = node.op_type == "Clip" and position > 0
        shapes.append(() if is_kept or is_bound else (GRID,))
        constants.append(numbers[0] if is_kept else None)
    if (GRID,) not in shapes:
        shapes[0], constants[0] = (GRID,), None
    return node._replace(shapes=tuple(shapes), constants=tuple(constants))


def _is_telling(node: TypedNode, number: float) -> bool:
    """Say whether a constant operand may get other treatment than the values that are fed."""
    is_ordinary = 2**-14 < abs(number) < 2**15
    return node.op_type in _READS_ITS_CONSTANTS or not is_ordinary


def _reduced(shape: Shape | None) -> Shape | None:
    if shape is None:
        return None
    # Broadcasting aligns the last axes, so sizes are chosen by their distance from the end.
    usual = [2 + (len(shape) - axis) % 2 for axis in range(len(shape))]
    return tuple(
        "n" if isinstance(size, str) else size if size in (0, 1) else other
        for size, other in zip(shape, usual, strict=True)
    )


def _for_ranks(node: TypedNode) -> TypedNode:
    shape, constants = _reduced(node.shape()), [None, *node.constants[1:]]
    if node.op_type == "Reshape":
        if 0 in (*(node.shape() or ()), *_numbers(node.constants[1])):
            return _shrunk(node) if _is_large(node) else node
        if node.constants[1]:
            constants[1] = ANY_CONSTANT
    return node._replace(shapes=(shape, *node.shapes[1:]), constants=tuple(constants))


def _for_shapes(node: TypedNode) -> TypedNode:
    # Constants stay constants, but one operand is an input, or the runtime would fold the node.
    constants = [None if constant is None else ANY_CONSTANT for constant in node.constants]
    if None not in [item for item, kind in zip(constants, node.inputs, strict=True) if kind]:
        constants[0] = None
    return node._replace(shapes=tuple(map(_reduced, node.shapes)), constants=tuple(constants))


def _is_large(node: TypedNode) -> bool:
    for shape in (*node.shapes, *node.output_shapes):
        if math.prod(size or 1 for size in shape or () if isinstance(size, int)) > _LARGEST_KEPT:
            return True
    sizes = [abs(number) or 1 for number in _numbers(node.constants) if abs(number) < _OPEN_END]
    return node.op_type in _MAKES_SIZES and math.prod(sizes) > _LARGEST_KEPT**1.5


def _shrunk(node: TypedNode) -> TypedNode:
    """Make each long axis short. Equal sizes stay equal, and their order is kept."""
    sizes = {size for shape in node.shapes for size in shape or () if isinstance(size, int)}
    if node.op_type == "Resize":
        sizes.update(_numbers(node.constant(3)))
    long = sorted(size for size in sizes if size > _SMALL_SIZE)
    # Multiples of 4 suit strides and groups, but many of them would make a large tensor again.
    step = 4 if len(long) <= 4 else 1
    smaller: dict[Any, int] = {
        size: min(size, _SMALL_SIZE + step * (place + 1)) for place, size in enumerate(long)
    }

    def reduced(value: Any) -> Any:
        return tuple(map(reduced, value)) if isinstance(value, tuple) else smaller.get(value, value)

    attributes = {
        name: reduced(value) if name in _SIZE_ATTRIBUTES else value
        for name, value in node.attributes
    }
    shapes, constants = list(reduced(node.shapes)), list(node.constants)
    for position, constant in enumerate(node.constants):
        if constant is None:
            continue
        if node.op_type == "Resize" and position == 3:
            constants[position] = reduced(constant)  # Shrinking must not turn into enlarging.
        elif node.op_type in ("Reshape", "Split") or _holds_a_size(node, position):
            constants[position] = ANY_CONSTANT
        # The length of a list of axes or pads follows a rank, which stays as it is.
        is_list = len(node.shapes[position] or ()) == 1 and "int" in str(node.inputs[position])
        if is_list or constants[position] != ANY_CONSTANT:
            shapes[position] = node.shapes[position]
    if node.op_type in ("Conv", "ConvTranspose") and shapes[0] and shapes[1]:
        _fit_channels(node, shapes, attributes)
    elif node.op_type in ("LSTM", "GRU", "RNN") and None not in shapes[:3]:
        _fit_gates(node, shapes, attributes)
    return node._replace(
        shapes=tuple(shapes), constants=tuple(constants), attributes=tuple(attributes.items())
    )


def _holds_a_size(node: TypedNode, position: int) -> bool:
    if "int" not in str(node.inputs[position]) and node.op_type != "Range":
        return False
    return any(_SMALL_SIZE < abs(item) < _OPEN_END for item in _numbers(node.constants[position]))


def _fit_channels(node: TypedNode, shapes: list[Any], attributes: dict[str, Any]) -> None:
    """A convolution's channels are its groups times the channels of each."""
    groups = min(attributes.get("group", 1), 4)
    leading, each = shapes[1][:2]
    if not isinstance(leading, int) or not isinstance(each, int):
        return
    if groups > 1:
        own: Any = node.shapes[1]
        leading = groups * min(own[0] // dict(node.attributes)["group"], 4)
        attributes["group"] = groups
    channels = (groups * each, leading) if node.op_type == "Conv" else (leading, groups * each)
    shapes[0] = (shapes[0][0], channels[0], *shapes[0][2:])
    shapes[1] = (leading, *shapes[1][1:])
    shapes[2:] = [(channels[1],) for _ in shapes[2:]]


def _fit_gates(node: TypedNode, shapes: list[Any], attributes: dict[str, Any]) -> None:
    """A recurrent layer's weights have one block of the hidden size for each gate."""
    directions, _, hidden = shapes[2]
    if not isinstance(hidden, int):
        return
    rows = hidden * {"LSTM": 4, "GRU": 3, "RNN": 1}[node.op_type]
    attributes["hidden_size"] = hidden
    shapes[1], shapes[2] = (directions, rows, shapes[1][2]), (directions, rows, hidden)
    if len(shapes) > 3:
        shapes[3] = (directions, 2 * rows)
