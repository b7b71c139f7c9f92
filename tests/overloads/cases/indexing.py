"""Indexing, ordering, shapes and strides."""

import torch
from torch.nn import functional

from tests.overloads.cases import DYNAMIC
from tests.overloads.cases.operands import (
    big,
    calls,
    cube,
    joined,
    mask,
    odd,
    places,
    rows,
    whole,
    wide,
    x,
    y,
    z,
)

ends = torch.tensor([True, False, False, True])
ascending = torch.tensor([-3.0, 0.0, 0.0, 4.0, 8.0])

CASES = joined(
    {"aten::cat": [(lambda x: torch.cat([x, x.new_zeros(0), x], 1), x)]},
    calls(("prims::broadcast_in_dim", x, [2, 3, 1, 4], [1, 3])),
    calls(
        ("index.Tensor", x, [rows[:2], ends]),
        ("index_put _unsafe_index_put", x, [rows[:2], ends], x[0, :2]),
        ("index_put _unsafe_index_put", x, [rows[:0, None], rows[None, :2]], x[0, 0]),
        ("_index_put_impl", x, [rows], x, True),
        ("masked_select", x, mask[0]),
        ("nonzero", wide * 1e-300),
        ("nonzero", x[0, 0]),
        ("nonzero_static", mask, {"size": 9}),
        ("take", x, rows[0]),
        ("put", x, rows, y[0, :3], True),
        ("scatter.src scatter_add", x, 0, places, y),
        ("scatter.reduce", x, 0, places, y, {"reduce": "multiply"}),
        ("scatter.value_reduce", x, 0, places, 2.0, {"reduce": "add"}),
        ("scatter.value", x[0, 0], 0, rows[1], 2.0),
        ("scatter_reduce.two", whole, 0, places, whole[:2, :3], "mean"),
        ("index_reduce", x, 0, rows, y, "amax", {"include_self": False}),
        ("slice_scatter", x, y[:, :2], 1, 1, -1),
        ("slice_scatter", x, y[:, :0], -1, 3, 1),
        ("diagonal_scatter", x, y[:, 0], 1),
        ("as_strided_scatter", x, y[:2, :2], [2, 2], [1, 5]),
        ("repeat_interleave.Tensor", rows, {"output_size": 4}),
        ("bincount", rows, x[:, 0]),
        ("sort.stable", odd, {"stable": True, "descending": True}),
        ("kthvalue", x, 2),
        ("median.dim nanmedian.dim", odd, 1),
        ("median nanmedian", odd),
        ("median", whole),
        ("isin.Tensor_Tensor", odd, odd.repeat(3, 3)[1:]),
        ("isin.Tensor_Tensor", whole, whole[0], {"invert": True}),
        ("mode", places),
        ("hash_tensor", odd),
        ("hash_tensor", big, [0], {"keepdim": True}),
        ("searchsorted.Tensor", x.sort().values, y),
        ("searchsorted.Tensor", ascending, x.round()),
        ("searchsorted.Scalar", ascending, 0.0),
        ("bucketize.Tensor", x[0, 0], ascending, {"right": True}),
        ("bucketize.Scalar", 0.0, ascending),
        ("unique_consecutive", mask, True, True),
        ("copy", x, whole[0]),
        ("prims::view_of prims::clone", x),
        ("diagonal diagonal_copy", odd, 1),
        ("diagonal", big.T.contiguous() * 3 + 2**60, -1),
        ("squeeze.dim unbind.int", x, 1),
        ("squeeze.dims", x[None], [0, -1]),
        ("cat concat concatenate", [x, x.new_zeros(0), y], 1),
        ("split_with_sizes unsafe_split_with_sizes", whole.to(torch.uint16), [1, 3], 1),
        ("split.Tensor unsafe_split.Tensor", whole.to(torch.uint16), 3, 1),
        ("pad", cube, [-7, 9, 1, 1], "replicate"),
        ("reflection_pad1d replication_pad1d", x, [-3, 2]),
        ("reflection_pad2d replication_pad2d", cube, [-6, 3, 1, 1]),
        ("reflection_pad3d replication_pad3d", cube, [-6, 3, 1, 1, 0, 1]),
    ),
    {
        "aten::_neg_view": [(lambda z: z.conj().imag, z)],
        "aten::as_strided": [
            (lambda x: x[1:2, 1:].as_strided((2, 3), (4, 1)), x),
            (lambda x: (x.T * 2).as_strided((2, 2), (1, 3)), x),
            (lambda x: x.T.as_strided((2, 2), (1, 3)), x),
            (lambda x: x[1:2, 1:].as_strided((2, 3), (4, 1)), x, DYNAMIC),
            (lambda x: x.chunk(2, 1)[1].as_strided((5,), (2,), 1), x),
        ],
        "aten::roll": [
            (lambda x: x.roll((-7, x.shape[0]), (0, 1)).roll(5), x, DYNAMIC),
        ],
        "aten::repeat_interleave.self_int": [(lambda x: x.repeat_interleave(2, -2), x, DYNAMIC)],
        "aten::split.Tensor": [
            (lambda x: x.chunk(2, 0), x, DYNAMIC),
            (lambda x: x.chunk(4, 1), x, DYNAMIC),
        ],
        "aten::pad": [
            (lambda x: functional.pad(x, (-6, 3), "reflect"), cube[0]),
            (lambda x: functional.pad(x, (-2, 3, 1, 0), "circular"), cube[0]),
        ],
        "aten::pixel_shuffle": [
            (lambda x: functional.pixel_shuffle(x.T[..., None], 2), x, DYNAMIC)
        ],
        "aten::pixel_unshuffle": [
            (lambda x: functional.pixel_unshuffle(x, 2), cube[..., :4, :6], DYNAMIC)
        ],
    },
)
REFUSALS = {
    "aten::as_strided": (
        "as_strided_beyond_the_tensor",
        lambda x: x.as_strided((3,), (2,)),
        x[0, ::2],
    )
}
# Later versions of torch get `take` and `bucketize` right. `unbind` only has fewer nodes.
# `roll` and others fail only at the size 0, which tests/sizes/test_other_sizes.py tries.
RIGHT_WITHOUT = {
    "aten::slice_scatter",
    "aten::squeeze.dims",
    "prims::broadcast_in_dim",
    "aten::roll",
    "aten::repeat_interleave.self_int",
    "aten::pixel_shuffle",
    "aten::pixel_unshuffle",
    "aten::take",
    "aten::bucketize.Tensor",
    "aten::unbind.int",
}
