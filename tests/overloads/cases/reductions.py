"""Extremes, other reductions, histograms and scans."""

import torch

from tests.overloads.cases import DYNAMIC
from tests.overloads.cases.operands import (
    aten,
    big,
    calls,
    inf,
    joined,
    mask,
    odd,
    single,
    spoilt,
    whole,
    wide,
    x,
    y,
)

many = spoilt(4096, 4)
long = torch.linspace(0, 9, 70000)
edges = torch.tensor([-5.0, -1.0, 0.5, 7.0])
# No running product of these overflows, but the product of a stretch does.
steep = torch.tensor([[1e-30, 1e30, 1e30, -2.0], [0.0, 1e30, 1e30, 1e30]])

CASES = joined(
    calls(
        ("max min amax amin argmax argmin", odd),
        ("amax amin", odd, [0]),
        ("amax amin", many, [1]),
        ("amax", whole[0, 0], [0]),
        ("argmax argmin max.dim min.dim", odd, 1),
        ("argmax argmin max.dim", many, 1),
        ("argmin", whole, None, True),
        ("topk", single, 1),
        ("all.dim any.dim prod.dim_int", single, 0),
        ("all.dims any.dims logsumexp mean.dim", single, [0]),
        ("linalg_vector_norm", x, 2, None, True),
        ("linalg_vector_norm", single, 2, [0]),
        ("linalg_vector_norm", x[:1] * 1e30, 2, [0]),
        ("linalg_vector_norm", odd, -inf, [1]),
        ("linalg_vector_norm", odd, inf, None, True),
        ("sum prod", torch.full([2, 3], 2**30 + 1).int(), {"dtype": torch.int32}),
        ("sum.dim_IntList", big.int() + 2**30 * 3 // 2, [1], {"dtype": torch.int32}),
        ("prod.dim_int", whole * 11, 1, {"dtype": torch.int8}),
        ("sum", mask),
        ("sum.dim_IntList", mask, [0], True),
        ("linalg_vector_norm", (x + 1000).half(), 3),
        ("std.correction std_mean.correction", x * 1e30, [1]),
        ("var.correction var_mean.correction", torch.randn(2, 500) * 1e19 / 2, [1]),
        ("diff", torch.tensor([0.4, 129, 258]).bfloat16(), 2),
        ("logsumexp", torch.zeros(2, 70000).half() - torch.tensor([[0], [1]]) * long.half(), [1]),
        ("prims::var", x, [0], 4),
        ("prims::var", single, [0], 0),
        ("histc", x, 5),
        ("histogram.bin_ct", x, 5, {"weight": y, "density": True}),
        ("histogram.bin_ct", odd, 3, {"range": [-1.0, 3.0]}),
        ("histogram.bins_tensor", odd, edges),
        ("_histogramdd_bin_edges _histogramdd_from_bin_cts", x.view(6, 2), [2, 3]),
        ("_histogramdd_from_bin_tensors", x.view(6, 2), [edges, edges * 2], {"density": True}),
        ("segment_reduce", x, "mean", {"lengths": torch.tensor([1, 0, 2]), "unsafe": True}),
        ("segment_reduce", x, "max", {"offsets": torch.tensor([[1, 1, 3]] * 3), "axis": 1}),
        ("cumprod", x, 1),
        ("cumprod", big, 0),
        ("cumprod logcumsumexp", many, 1),
        ("cumprod logcumsumexp", torch.rand(2, 8192) / 500 + 0.999, 1),
        ("logcumsumexp", torch.randn(4096, 4) * 100, 1),
        ("histc", torch.randn(3000).bfloat16(), 10),
        ("cumprod", wide, 0),
        ("cumprod", steep, 1),
        ("cumprod", steep.double() ** 7, 1),
        ("cumprod cummax cummin logcumsumexp", odd, 0),
        ("cummax cummin logcumsumexp", odd, -1),
        ("cummax cummin", mask, 0),
        ("cummax cummin", big, 1),
        ("logcumsumexp", x * 100, 1),
    ),
    {
        "aten::any": [(lambda x: x[x > 99].any(), x)],
        "aten::any.dim": [
            (lambda x: x[x[:, 0] > 99].any(0), x),
            (lambda x: x.any(1), mask, DYNAMIC),
        ],
        "aten::any.dims": [(lambda x: aten.any.dims(x[x[:, 0] > 99], [0, 1], True), x)],
        "aten::trapezoid.dx": [(lambda x: torch.trapezoid(x[x[:, 0] > 99], dx=2, dim=0), x)],
        "aten::trapz.dx": [(lambda x: torch.trapz(x), x, DYNAMIC)],
        "aten::mean": [(lambda x: x[x > 99].mean(), x)],
        "aten::mean.dim": [(lambda x: x[x[:, 0] > 99].mean(0), x)],
    },
)
