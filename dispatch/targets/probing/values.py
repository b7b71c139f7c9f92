"""Makes up the data that a probe feeds: ordinary values, and extreme ones."""

import math
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from dispatch.targets.probing.questions import ELEMENTWISE, GRID
from dispatch.targets.protocol import TypedNode

Array = NDArray[Any]

# Halves show how ties are rounded, and the larger values where an approximation gives out.
_MAGNITUDES = (0.1, 0.5, 0.9, 1.0, 1.5, 2.0, 2.5, 7.3, 20.7)
_FLOATS = (0.0, *_MAGNITUDES, *(-value for value in _MAGNITUDES))
_INTEGERS = tuple(range(-9, 10))
_WITH_TIES = frozenset("ArgMax ArgMin Hardmax NonZero Unique".split())
_MEETS_INFINITY = frozenset(
    """ArgMax ArgMin CumSum MaxPool ReduceLogSumExp ReduceMax ReduceMin ReduceSum ScatterElements
    ScatterND""".split()
)
# These operators usually meet infinities and NaN, so such values count as ordinary.
_CLASSIFYING = frozenset("Equal IsInf IsNaN Where".split())
_POSITIVE = {
    "BatchNormalization": (4,),
    "DequantizeLinear": (1,),
    "QuantizeLinear": (1,),
    "ReduceLogSum": (0,),
}


def is_float(dtype: np.dtype[Any]) -> bool:
    """Say whether a dtype is floating, which NumPy cannot tell of those from ml_dtypes."""
    return "float" in dtype.name


def finite(array: Array) -> Array:
    """Say which elements are neither NaN nor infinite, in any dtype."""
    return np.isfinite(array.astype(np.float64) if is_float(array.dtype) else np.zeros(array.shape))


def ordinary(node: TypedNode, position: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """Return values on which a runtime that differs from the specification is plainly wrong."""
    generator = np.random.default_rng(position)
    if dtype.kind == "O":
        return np.full(shape, "text", dtype)
    if node.op_type in ELEMENTWISE:
        if node.op_type == "Clip" and position:
            return np.full(shape, (1, 5)[position - 1]).astype(dtype)
        choices = _usable(node, position, _ordinary_choices(node, dtype), dtype)
        if shape == (GRID,):
            return _grid(choices, position)
        return np.asarray(choices[generator.integers(len(choices), size=shape)])
    if dtype.kind == "b":
        return np.asarray(generator.random(shape) < 0.6)
    if node.op_type == "TopK":
        # Few programs depend on the order among equal elements, so ties count as extreme values.
        return generator.random(shape).argsort(node.attribute("axis", -1)).astype(dtype)
    if not is_float(dtype):
        lowest = 0 if "uint" in dtype.name else -3
        return np.asarray(generator.integers(lowest, 4, shape)).astype(dtype)
    values = np.asarray(generator.standard_normal(shape) * 0.7)
    if node.op_type in _WITH_TIES:
        values = np.round(values * 3) / 3 + 0.0
    elif position in _POSITIVE.get(node.op_type, ()):
        values = np.abs(values) + 0.25
    elif node.op_type in ("Softmax", "LogSoftmax") and values.size > max(shape, default=1) > 2:
        values.flat[1] = -math.inf  # As an attention mask would make it.
    return np.asarray(values).astype(dtype)


def extreme(node: TypedNode, position: int, usual: Array) -> Array | None:
    """Return the input with NaN, infinities and the dtype's limits in it, where they mean much."""
    dtype = usual.dtype
    if dtype.kind in "bO" or not usual.size or (dtype.itemsize == 1 and dtype.kind not in "iu"):
        return None
    if node.op_type in ELEMENTWISE:
        if usual.shape != (GRID,):
            return None
        return _grid(_usable(node, position, _extreme_choices(dtype), dtype), position)
    if position or node.op_type in ("Range", "Shape", "Size", "OneHot", "ConstantOfShape"):
        return None
    changed = usual.copy()
    # A short list of integers is nearly always one of sizes, which are never that large.
    if dtype.kind in "iu" and dtype.itemsize >= 4 and (usual.ndim > 1 or usual.size > 5):
        changed.flat[:: max(usual.size // 4, 1)] = 2 ** (5 * dtype.itemsize + 5) + 1
    elif node.op_type == "TopK":
        changed.flat[::2] = usual.flat[0]
    elif is_float(dtype) and node.op_type in _MEETS_INFINITY:
        # A reduction that starts from the dtype's limit is wrong only if all values are infinite.
        is_least = node.op_type.endswith("Min") or node.attribute("reduction") == "min"
        losing = math.inf if is_least else -math.inf
        changed[...] = losing
        if _reduces_everything(node, usual):
            return changed
        changed.flat[usual.size // 2 + 1 :] = usual.flat[usual.size // 2 + 1 :]
        changed.flat[-1] = -losing
    else:
        return None
    return changed


def _reduces_everything(node: TypedNode, usual: Array) -> bool:
    axes = node.constant(1) or node.attribute("axes") or range(usual.ndim)
    return node.op_type in ("ReduceMax", "ReduceMin") and len(axes) == usual.ndim


def _grid(choices: Array, position: int) -> Array:
    """Lay values out so that two neighbouring operands meet in every pair."""
    side = math.isqrt(GRID)
    places = np.arange(GRID) // side ** (position % 2) + position // 2
    return np.array(np.resize(choices, side)[places % side])


def _ordinary_choices(node: TypedNode, dtype: np.dtype[Any]) -> Array:
    if dtype.kind == "b":
        return np.array([False, True])
    if node.op_type == "Cast" and dtype.kind == "i" and "float16" in str(node.outputs[0]):
        return np.array([539, -4099, *_INTEGERS]).astype(dtype)  # The first two must be rounded.
    if not is_float(dtype):
        return np.array([abs(item) if "uint" in dtype.name else item for item in _INTEGERS]).astype(
            dtype
        )
    special = [math.nan, math.inf, -math.inf] if node.op_type in _CLASSIFYING else []
    return np.array([*special, *_FLOATS]).astype(dtype)


def _extreme_choices(dtype: np.dtype[Any]) -> Array:
    if not is_float(dtype):
        limits = ml_dtypes.iinfo(dtype)
        large = [limits.max, limits.max // 3, limits.max // 2 + 2, 2 ** (limits.bits // 2) + 1]
        negative = [-1, -7, limits.min + 1, limits.min // 3] if limits.min else []
        return np.array([0, 1, 2, 7, *large, *negative], dtype)
    largest = float(ml_dtypes.finfo(dtype).max)
    finite = [0.0, 1.0, 2.0, 1e-3, 100.0, 1000.0, largest**0.75]
    signed = [sign * value for value in (*finite, math.inf) for sign in (1, -1)]
    return np.array([math.nan, *signed]).astype(dtype)


def _usable(node: TypedNode, position: int, choices: Array, dtype: np.dtype[Any]) -> Array:
    """Leave out the values for which the specification defines no result."""
    if dtype.kind == "b":
        return choices
    numbers = choices.astype(np.float64)
    keep = np.ones(len(choices), bool)
    result = str(node.outputs[0])
    if node.op_type in ("Cast", "CastLike") and is_float(dtype) and "int" in result:
        keep = (np.abs(numbers) < 127) & ((numbers >= 0) | ("uint" not in result))
    elif node.op_type in ("Div", "Mod") and position == 1 and not is_float(dtype):
        keep = numbers != 0
    elif node.op_type == "BitShift" and position == 1:
        keep = (numbers >= 0) & (numbers < 8)
    elif node.op_type == "Pow" and "int" in result:
        keep = np.isin(numbers, (0, 1, 2, 3) if position else (-3, -2, -1, 0, 1, 2, 3, 4, 5))
    elif node.op_type in ("Sin", "Cos", "Tan"):
        keep = ~np.isfinite(numbers) | (np.abs(numbers) <= 1000)
    return np.asarray(choices[keep])
