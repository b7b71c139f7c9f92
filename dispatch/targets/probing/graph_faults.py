"""Faults that need several nodes together, each with a small model that shows it."""

import enum
from collections.abc import Callable, Mapping

import numpy as np
import onnx.parser

from dispatch.targets.probing.values import Array

Run = Callable[[bytes, Mapping[str, Array]], list[Array]]

_HEADER = '<ir_version: 7, opset_import: ["": 13]>'
_DRAW = """probe (float[4] x) => (float[4] drawn, float[4] rest) <float one = {1}> {
    drawn = RandomUniformLike(x)  rest = Sub(one, drawn) }"""
_SHRINKING_LOOP = """probe (float[3, 3] x) => (float[?, ?, ?] rows)
    <int64 count = {3}, bool go = {1}, int64[1] zero = {0}, int64[1] one = {1},
     int64[1] end = {9}> {
    left, rows = Loop(count, go, x) <body =
        step (int64 i, bool on, float[] block) => (bool still, float[] rest, float[] row) {
            still = Identity(on)
            first = Slice(block, zero, one, zero)
            below = Slice(block, one, end, zero)
            rest = Slice(below, one, end, one)
            indent = Unsqueeze(i, zero)
            pads = Concat<axis = 0>(zero, indent, zero, zero)
            row = Pad(first, pads) }> }"""
_NAN_TEST = """probe (float[16] x, float[16] y) => (float[16] larger) {
    a = Abs(x)  b = Abs(y)  wins = Greater(b, a)  is_nan = IsNaN(b)
    takes = Or(wins, is_nan)  larger = Where(takes, b, a) }"""


class GraphFault(enum.Enum):
    """The values are keys in caches and target files."""

    FOLDS_DRAWS = "takes random numbers of a fixed shape for constants"
    FIXES_LOOP_SHAPES = "keeps the first shape of a loop's state"
    SPOILS_TESTED_VALUES = "overwrites the operand of an IsNaN or IsInf that it fuses"


def is_shown(fault: GraphFault, run: Run) -> bool:
    """Say whether a runtime gives the wrong answer that marks a fault. What it raises is raised."""
    if fault is GraphFault.FOLDS_DRAWS:
        drawn, rest = run(_model(_DRAW), {"x": np.zeros(4, np.float32)})
        return not np.allclose(drawn + rest, 1, atol=0.02)
    if fault is GraphFault.SPOILS_TESTED_VALUES:
        rising = np.arange(16, dtype=np.float32)
        (larger,) = run(_model(_NAN_TEST), {"x": rising, "y": 15 - rising})
        return not np.array_equal(larger, np.maximum(rising, 15 - rising))
    square = np.arange(9, dtype=np.float32).reshape(3, 3)
    (rows,) = run(_model(_SHRINKING_LOOP), {"x": square})
    return not np.array_equal(rows, np.triu(square)[:, None])


def _model(text: str) -> bytes:
    return bytes(onnx.parser.parse_model(_HEADER + text).SerializeToString())
