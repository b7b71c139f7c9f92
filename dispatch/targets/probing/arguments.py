"""Makes up the inputs that are not data: axes, sizes and indices, which must fit the data."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from dispatch.targets.protocol import TypedNode

Sizes = tuple[int, ...]

# An exporter always knows these, even if a node does not show them yet, and runtimes rely on it.
ALWAYS_CONSTANT = frozenset({"axes", "axis"})

_SCALARS = frozenset(
    """axis constant_value delta depth dft_length frame_length frame_step k limit max min position
    ratio start training_mode""".split()
)
_LISTS = frozenset(
    "K axes ends pads repeats roi scales shape size sizes split starts steps values".split()
)


def usual_shape(node: TypedNode, name: str, rank: int) -> tuple[int | None, ...] | None:
    """Return the shape of an input that is not data, given the data's rank, or else None."""
    if name in _SCALARS:
        return ()
    if name in _LISTS or node.op_type == "ConstantOfShape":
        lengths = {"pads": 2 * rank, "roi": 2 * rank, "split": len(node.outputs), "values": 2}
        whole = name in ("repeats", "scales", "shape", "size", "sizes", "input")
        return (lengths.get(name, rank if whole else 1),)
    return None


def made_up(node: TypedNode, name: str, shape: Sizes, shapes: Sequence[Sizes]) -> Any:
    """Return numbers for the input called `name`, or None if it holds data."""
    data, count = shapes[0], math.prod(shape)
    attributes: dict[str, Any] = dict(node.attributes)
    match node.op_type, name:
        case "Squeeze", "axes":
            return [axis for axis, size in enumerate(data) if size == 1][:count]
        case _, "axes":
            return list(range(count))
        case "DFT", "axis":
            return 1
        case "Reshape", "shape":
            return _factors(math.prod(data), count)
        case "Expand", "shape":
            return [2 if size == 1 else size for size in (*[1] * count, *data)[len(data) :]]
        case "Slice", "starts":
            return [min(data, default=0) > 2] * count
        case "Slice", "ends":
            return [max(*data, 4) - 1] * count
        case "Split", "split":
            size = data[attributes.get("axis", 0)]
            return [size // count + (part < size % count) for part in range(count)]
        case "Pad", "pads":
            return [axis % (count // 2) == count // 2 - 1 for axis in range(count)]
        case "TopK", "K":
            return min(data[attributes.get("axis", -1)], 3)
        case "Resize", "sizes":
            return [
                math.ceil(size * scale)
                for size, scale in zip(data, _scales(node, data), strict=True)
            ][-count:]
        case "Resize" | "Upsample", "scales":
            return _scales(node, data)[len(data) - count :]
        case "Resize", "roi":
            return [index >= count // 2 for index in range(count)]
        case "AffineGrid", "size":
            return [data[0], *[3] * (count - 1)]
        case "Col2Im", "image_shape":
            return [1] * (count - 1) + [data[-1]]
        case "LSTM" | "GRU" | "RNN" | "ReverseSequence", "sequence_lens":
            return np.maximum(data[0] - np.arange(count), 1)
        case "OneHot", "values":
            return [0, 1]
        case "OneHot", "indices":
            return np.arange(count) % 3
        case "NegativeLogLikelihoodLoss" | "SoftmaxCrossEntropyLoss", "target" | "labels":
            return np.arange(count) % data[1]
        case "Gather" | "GatherElements" | "ScatterElements", "indices":
            return _along_axis(node, shape, data, attributes.get("axis", 0))
        case "GatherND" | "ScatterND", "indices":
            return _coordinates(node, shape, data[attributes.get("batch_dims", 0) :])
        case ("ConstantOfShape", _) | ("Tile", "repeats") | ("Range", "delta"):
            return 2
        case _, "limit" | "depth" | "dft_length" | "frame_length":
            return 8
        case _, "steps" | "start" | "k" | "frame_step" | "block_shape" | "constant_value":
            return 1
        case _, "axis" | "position" | "batch_indices" | "position_ids" | "training_mode" | "ratio":
            return 0
    return None


def _scales(node: TypedNode, data: Sizes) -> list[float]:
    """Enlarge an image. With antialiasing, shrink its last axis so that the filter is used."""
    scales: list[float] = [1 if axis < 2 else 1.75 for axis in range(len(data))]
    return [*scales[:-1], 0.5] if node.attribute("antialias") else scales


def _factors(total: int, count: int) -> list[int]:
    """Split a number into so many factors, of which as few as may be are 1."""
    factors = []
    for _ in range(count - 1):
        factors.append(next((item for item in range(2, 8) if total % item == 0), 1))
        total //= factors[-1]
    return [*factors, total][:count]


def _may_repeat(node: TypedNode) -> bool:
    """Say whether indices may repeat: a scatter defines that only if it has a reduction."""
    return "Gather" in node.op_type or dict(node.attributes).get("reduction", "none") != "none"


def _along_axis(node: TypedNode, shape: Sizes, data: Sizes, axis: int) -> Any:
    generator, size = np.random.default_rng(0), max(data[axis], 1)
    if _may_repeat(node):
        return generator.integers(-size, size, shape)
    if shape[axis] > size:
        raise ValueError("the indices cannot be distinct")
    distinct = generator.random(shape).argsort(axis)
    return distinct - size * generator.integers(2, size=shape)


def _coordinates(node: TypedNode, shape: Sizes, data: Sizes) -> Any:
    generator = np.random.default_rng(0)
    sizes, count = data[: shape[-1]], math.prod(shape[:-1])
    places = generator.choice(math.prod(sizes), count, replace=_may_repeat(node))
    coordinates = np.stack(np.unravel_index(places, sizes), -1)
    return coordinates - np.array(sizes) * generator.integers(2, size=coordinates.shape)
