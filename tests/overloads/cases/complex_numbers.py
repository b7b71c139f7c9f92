"""Complex operators."""

import torch

from tests.helpers import tensor
from tests.overloads.cases import DYNAMIC
from tests.overloads.cases.operands import call, calls, joined, mask, odd, places, rows, whole, x, z

COMPLEX = {"dtype": torch.complex64}
volume = tensor(torch.complex64, 1, 3, 3, 4)

KINDS = "fft ifft rfft irfft hfft ihfft".split()
LENGTHS = {"": 6, "2": (2, 6), "n": (4, 3)}
TRANSFORMS = {
    f"aten::fft_{kind}{rank}": [
        (*call(f"aten::fft_{kind}{rank}", x, lengths), DYNAMIC),
        # The transforms of real signals take no complex one.
        *([] if kind in ("rfft", "ihfft") else [call(f"aten::fft_{kind}{rank}", z, lengths)]),
    ]
    for kind in KINDS
    for rank, lengths in LENGTHS.items()
}

CASES = joined(
    TRANSFORMS,
    calls(
        ("as_strided", z, [2, 2], [1, 3]),
        ("alias detach diagonal diagonal_copy tril triu zeros_like ones_like lift_fresh_copy", z),
        ("_neg_view prims::view_of _conj_physical prims::conj prims::conj_physical", z),
        ("exp log sqrt", z),
        ("constant_pad_nd", z, [1, 2], 3.0),
        ("pad", z, [1, 2], "constant", 3.0),
        ("copy", z, z[0]),
        ("cumsum unsqueeze unbind.int", z, 1),
        ("expand", z, [2, 3, 4]),
        ("fill.Scalar full_like mul.Scalar eq.Scalar ne.Scalar", z, 2j),
        ("fill.Tensor", z, z[0, 0]),
        ("gather", z, 1, places),
        ("index.Tensor _unsafe_index.Tensor", z, [rows]),
        ("index_put", z, [rows[:2]], z[1]),
        ("index_select", z, 0, rows),
        ("masked_fill.Scalar", z, mask, 1 + 2j),
        ("masked_fill.Tensor", z, mask, z[0, 0]),
        ("new_full", z, [2], 1j),
        ("new_zeros new_ones repeat tile", z, [2, 2]),
        ("reflection_pad1d replication_pad1d", z, [1, 2]),
        ("reflection_pad2d replication_pad2d", volume, [1, 2, 1, 0]),
        ("reflection_pad3d replication_pad3d", volume, [1, 2, 1, 0, 1, 1]),
        ("repeat_interleave.self_int select.int split.Tensor", z, 1, 1),
        ("scatter.src scatter_add", z, 0, places[:1], z[:1, :3]),
        ("select_scatter", z, z[0], 0, 1),
        ("slice_scatter", z, z[:1], 0, 1, 2),
        ("split_with_sizes", z, [1, 2]),
        ("squeeze", volume),
        ("squeeze.dim", volume, 1),
        ("prims::squeeze", volume, [0]),
        ("take", z, rows),
        ("unfold", z, 1, 2, 1),
        ("view_copy prims::reshape", z, [4, 3]),
        ("prims::transpose", z, [1, 0]),
        ("prims::broadcast_in_dim", z, [2, 3, 4], [1, 2]),
        ("where.self", mask, z, z.flip(0)),
        ("where.ScalarOther", mask, z, 2j),
        ("where.ScalarSelf", mask, 2j, z),
        ("zeros ones", [2], COMPLEX),
        ("full", [2], 1j, COMPLEX),
        ("scalar_tensor", 1j, COMPLEX),
        ("mm", z, z.T),
        ("bmm", z[None], z.T[None]),
        ("mv", z, z[0]),
        ("dot", z[0], z[1]),
        ("einsum", "ij,kj->ik", [z, z.flip(0)]),
        ("_to_copy", z, {"dtype": torch.complex128}),
        ("_to_copy", whole, COMPLEX),
        ("prims::convert_element_type", z, torch.complex128),
        ("isnan isinf", torch.complex(x, odd)),
        ("eq.Tensor ne.Tensor", z, z.flip(0)),
        ("angle", torch.tensor([-1 + 0j, 0j, 1j])),
        ("pow.Tensor_Scalar", z, 3),
        ("abs", z * 1e30),
        ("div.Tensor true_divide.Tensor", z * 1e30, z.flip(0) * 1e30),
        ("div.Tensor", z, torch.complex(odd, torch.zeros_like(odd))),
        ("div.Tensor", z.cdouble() * 1e-30, z.flip(0) * 1e-30),
        ("div.Tensor", z * 1e-30, z.abs() * 1e-30),
        ("div.Scalar true_divide.Scalar", z * 1e30, 1e30 + 2e30j),
        ("reciprocal", z * 1e-30),
    ),
    {
        "aten::sym_size.int": [(lambda z: z.real * z.shape[1], z, DYNAMIC)],
        "aten::empty_like": [(torch.empty_like, z)],
        "aten::new_empty": [(lambda z: z.new_empty(2), z)],
        "aten::empty.memory_format": [(lambda z: torch.empty(2, dtype=z.dtype), z)],
        "aten::_fft_r2c": [
            (torch.fft.rfft2, x),
            (lambda x: torch.fft.fftn(x, norm="ortho"), x.double(), DYNAMIC),
        ],
        "aten::_fft_c2c": [
            (lambda z: torch.fft.ifft2(z, norm="forward"), z),
            (lambda z: torch.fft.fftn(z, dim=()) + torch.fft.fft(z, norm="forward"), z),
        ],
        "aten::_fft_c2r": [
            (lambda z: torch.fft.irfft2(z, (3, 7), norm="ortho"), z),
            (torch.fft.hfft, x[0], DYNAMIC),
            (lambda x: torch.fft.hfft2(x, dim=(0, -1)), volume[0].real, DYNAMIC),
        ],
    },
)
ONLY_RUN = {"aten::empty_like", "aten::new_empty", "aten::empty.memory_format"}
# The built-in functions fail only at other sizes, or on other runtimes.
RIGHT_WITHOUT = {"aten::_fft_r2c", "aten::_fft_c2c", "aten::_fft_c2r", *TRANSFORMS}
