"""Nodes in the form of another opset."""

import numpy as np

from dispatch.legalising.patterns.older_forms import REDUCTIONS, SOFTMAXES
from tests.legalising.cases import Case, normal

X, IMAGE, GRID = normal(3, 4, 5), normal(2, 3, 4, 5), normal(2, 3, 3, 2) / 3
ALL_REDUCTIONS = ["ReduceSum", *REDUCTIONS]
REGIONS = IMAGE, np.array([[0, 0, 3, 2.5]], np.float32), np.array([1])
TIES = np.array([[1, 3, 3, 1], [2, 2, 2, 2], [0, 5, 0, 1]], np.float32)


def reshape(x, shape, **options):
    return Case("Reshape", x, shape, allowzero=1, opset=13, **options)


CASES = {
    "reduction_with_axes_attribute": [
        *(Case(name, abs(X), [0, -1], keepdims=0, opset=11) for name in ALL_REDUCTIONS),
        Case("ReduceMean", X, [], opset=17),
        Case("ReduceL1", X, [], noop_with_empty_axes=1, opset=17, truth=lambda x, _: abs(x)),
        Case("ReduceMean", X, np.array([1]), opset=17, declines=True),
    ],
    "reduction_with_axes_input": [
        Case(name, abs(X), axes=[1], written=11) for name in ALL_REDUCTIONS
    ],
    "unit_axes_as_attribute": [
        Case("Squeeze", normal(1, 3, 1), [-1], opset=11),
        Case("Unsqueeze", X, [0, -1], opset=12),
    ],
    "unit_axes_as_input": [
        Case("Squeeze", normal(1, 3, 1), axes=[-1], written=11),
        Case("Unsqueeze", X, axes=[0, -1], written=11),
    ],
    "split_with_stated_lengths": [
        Case("Split", X, axis=-1, num_outputs=3, outputs=3, opset=13),
        Case("Split", X, axis=-1, num_outputs=2, outputs=2, opset=11),
        Case("Split", X, [1, 0, 3], axis=1, outputs=3, opset=12),
    ],
    "split_with_lengths_input": [
        Case("Split", X, axis=1, split=[1, 3], outputs=2, written=11),
        Case("Split", X, axis=1, outputs=2, written=13),
    ],
    "sliced_shape": [
        Case("Shape", X, start=1, opset=14),
        Case("Shape", X, start=-2, end=-1, opset=11),
    ],
    "reshape_without_allowzero": [
        reshape(X, [12, 5]),
        reshape(X, [-1, 5]),
        reshape(X, np.array([5, 12])),
        reshape(normal(3, 0), [0, 7]),
        reshape(normal(3, 0), np.array([0, 7])),
        reshape(normal(3, 0), np.array([0, 0])),
        reshape(normal(0), [0, 4, 0]),
    ],
    "softmax_along_last_axis": [Case(name, X, axis=0, opset=12) for name in SOFTMAXES],
    "softmax_of_flattened_axes": [Case(name, X, written=11) for name in SOFTMAXES],
    "last_index_by_reversal": [
        Case("ArgMax", TIES, axis=1, select_last_index=1, opset=11),
        Case("ArgMin", TIES, axis=-1, keepdims=0, select_last_index=1, opset=11),
    ],
    "batch_position_in_index": [
        Case("GatherND", X, np.arange(12).reshape(3, 4, 1) % 4, batch_dims=dims, opset=11)
        for dims in (1, 2)
    ],
    "power_in_one_dtype": [Case("Pow", X, np.arange(5), opset=11)],
    "padding_of_every_axis": [Case("Pad", X, [1, 0, 2, 3], 7.0, [-1, 0], opset=11)],
    "resizing_of_every_axis": [
        Case("Resize", IMAGE, None, None, [7, 3], axes=[3, 2], mode="linear", opset=11),
        Case("Resize", IMAGE, None, [2.0], axes=[2], opset=17),
    ],
    "resizing_with_empty_inputs": [
        Case("Resize", IMAGE, None, None, [2, 3, 7, 3], mode="cubic", opset=11),
        Case("Resize", IMAGE, None, [1.0, 1.0, 2.0, 1.5], opset=12),
    ],
    "sampling_with_old_mode_names": [Case("GridSample", IMAGE, GRID, mode="cubic", written=20)],
    "sampling_with_new_mode_names": [Case("GridSample", IMAGE, GRID, mode="bicubic", opset=20)],
    "transform_with_axis_attribute": [Case("DFT", normal(2, 3, 4, 2), written=20)],
    "transform_with_axis_input": [Case("DFT", normal(2, 4, 3, 2), opset=20)],
    "regions_without_coordinate_mode": [
        Case("RoiAlign", *REGIONS, coordinate_transformation_mode="output_half_pixel", opset=11),
        Case("RoiAlign", *REGIONS, opset=11, declines=True),
    ],
    "regions_with_coordinate_mode": [Case("RoiAlign", *REGIONS, written=11)],
    "constant_as_tensor": [
        Case("Constant", value_ints=[1, 2], opset=11),
        Case("Constant", value_float=0.5, opset=11),
    ],
}
