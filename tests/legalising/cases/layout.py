"""Nodes that move, gather and scatter elements."""

import numpy as np
import onnx_ir as ir

from tests.legalising.cases import Case, edges, normal

X, EMPTY = normal(3, 4, 5), normal(3, 0, 5)
SPECIAL = edges()[-20:].reshape(4, 5)
INDICES = np.array([[0, -1, 3, 3], [4, 4, -1, 0], [1, 1, 1, 1]])
ROWS = np.array([[0], [2], [-1], [0], [2], [0], [0]])
REDUCTIONS = ("none", "add", "mul", "max", "min")


def scatters(reduction):
    if reduction == "none":
        return [Case("ScatterND", X, ROWS[:2], normal(2, 4, 5))]
    options = {"reduction": reduction, "opset": 11}
    return [
        Case("ScatterND", X, ROWS, normal(7, 4, 5), **options),
        Case("ScatterND", X > 0, ROWS, normal(7, 4, 5) > 3, truth="reference", **options),
    ]


CASES = {
    "copy_by_reshaping": [Case("Identity", item) for item in (SPECIAL, EMPTY, normal())],
    "split_by_slices": [
        Case("Split", X, axis=-1, num_outputs=3, outputs=3),
        Case("Split", X, np.array([1, 3]), axis=1, outputs=2, opset=11),
        Case("Split", X, [0, 3], outputs=2),
    ],
    "flattening_by_reshaping": [
        Case("Flatten", item, axis=axis) for item in (X, EMPTY) for axis in (0, -1, 3)
    ],
    "squeezing_by_reshaping": [
        Case("Squeeze", normal(1, 0, 1, 3), [-2]),
        Case("Squeeze", normal(1, 1)),
    ],
    "unsqueezing_by_reshaping": [Case("Unsqueeze", item, [-1, 0]) for item in (EMPTY, X, normal())],
    "expansion_by_choice": [
        Case("Expand", SPECIAL[:, None], [2, 1, 3, 1]),
        Case("Expand", normal(1, 3), np.array([0, 1])),
    ],
    "filling_by_expansion": [
        Case("ConstantOfShape", np.array([2, 3]), value=ir.tensor(np.array([7]))),
        Case("ConstantOfShape", [0, 3]),
    ],
    "tiling_by_expansion": [Case("Tile", X, [2, 1, 3]), Case("Tile", X, [2, 0, 1])],
    "size_by_product": [Case("Size", X), Case("Size", normal())],
    "triangle_by_mask": [
        Case("Trilu", SPECIAL, opset=11),
        Case("Trilu", X, np.array(-1), upper=0, opset=13),
    ],
    "identity_matrix_by_positions": [Case("EyeLike", SPECIAL, k=1, dtype=7)],
    "padding_by_index": [
        *(
            Case("Pad", X, [0, 2, 3, 1, 3, 0], mode=mode, written=19)
            for mode in ("wrap", "edge", "reflect")
        ),
        Case("Pad", SPECIAL, [-1, 2, 2, -3], 7.0),
        Case("Pad", X, np.array([2, -1]), None, [-1], mode="edge"),
    ],
    "depth_to_space": [
        Case("DepthToSpace", normal(2, 12, 3, 4), blocksize=2, mode=mode) for mode in ("DCR", "CRD")
    ],
    "space_to_depth": [
        Case("SpaceToDepth", normal(2, 3, 4, 6), blocksize=2),
        Case(
            "SpaceToDepth",
            normal(2, 3, 4, 6),
            blocksize=2,
            mode="CRD",
            written=28,
            truth="reference",
        ),
    ],
    "range_by_counting": [
        Case("Range", *map(np.array, bounds)) for bounds in ((1, 9, 3), (9, 0, -3), (4, 1, 1))
    ],
    "elements_by_flat_index": [Case("GatherElements", SPECIAL, INDICES, axis=-1)],
    "slices_by_flat_index": [
        Case("GatherND", X, np.array([[0, -1], [2, 1]])),
        Case("GatherND", X, INDICES[:, :, None] % 4 - 1, batch_dims=1, opset=11),
    ],
    "scattering_of_slices": [
        Case("ScatterElements", SPECIAL, INDICES, normal(3, 4), axis=1, reduction="add", opset=13),
        Case("ScatterElements", SPECIAL, np.array([[1, -1]]), normal(1, 2)),
    ],
    "scattering_of_elements": [
        *(case for reduction in REDUCTIONS for case in scatters(reduction)),
        Case("ScatterND", X, ROWS[:0], normal(0, 4, 5), reduction="add", opset=11),
        Case("ScatterND", normal(3, 5), ROWS[:4], SPECIAL, reduction="add", opset=15),
    ],
    "cumulative_sum_by_doubling": [
        Case("CumSum", X, -1, exclusive=exclusive, reverse=reverse)
        for exclusive in (0, 1)
        for reverse in (0, 1)
    ],
    "folding_by_scattering": [
        Case("Col2Im", normal(2, 12, 12), [4, 5], [2, 2], opset=11),
        Case(
            "Col2Im",
            normal(1, 6, 15),
            [5, 6],
            [2, 3],
            dilations=[2, 1],
            pads=[1, 0, 1, 2],
            strides=[1, 2],
            opset=17,
        ),
    ],
}
