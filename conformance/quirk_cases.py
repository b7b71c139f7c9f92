"""The quirk suite: small programs that meet what some release of ONNX Runtime gets wrong."""

import math
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import nn

INF, NAN = math.inf, math.nan


class Case(NamedTuple):
    """A model is exported on `example`, and run on it and on `others`.

    Each axis whose size differs in one of the others is dynamic.
    """

    model: Any
    example: tuple
    others: tuple = ()
    options: dict | None = None

    def dynamic_shapes(self):
        return tuple(
            {
                axis: torch.export.Dim.DYNAMIC
                for axis, size in enumerate(tensor.shape)
                if any(other[position].shape[axis] != size for other in self.others)
            }
            for position, tensor in enumerate(self.example)
        )


def _at_sizes(model, *sizes, dtype=torch.float32, **options):
    """Each entry of `sizes` has a shape for each input. The first entry is the example's."""
    example, *others = (tuple((torch.randn(s) * 3).to(dtype) for s in entry) for entry in sizes)
    return Case(model, example, tuple(others), options)


def _with(value, *shape):
    return torch.randn(shape).masked_fill(torch.rand(shape) < 0.2, value)


def _empty_inputs():
    def recurrent(layer):
        def forward(x):
            h = x.sum(0)[:, :1].expand(2, -1, 5).contiguous()
            return layer(x, (h, -h) if isinstance(layer, nn.LSTM) else h)

        sizes = [[(steps, n, 4)] for steps, n in ((3, 6), (3, 0), (0, 6), (1, 1))]
        return _at_sizes(_holding(forward, layer), *sizes)

    def of_one(model, *shapes, **options):
        return _at_sizes(model, *([shape] for shape in shapes), **options)

    def product(model, left, right, **options):
        sizes = [[[n if size < 0 else size for size in s] for s in (left, right)] for n in (7, 0)]
        return _at_sizes(model, *sizes, **options)

    def einsum(equation):
        return lambda *operands: torch.einsum(equation, *operands)

    def sample(x):
        return F.grid_sample(x, torch.zeros(2, 3, 3, 2), "bilinear", "border", False)

    images, rows = [(2, 3, 4, 5), (0, 3, 4, 5), (2, 3, 0, 5)], [(3, 6), (0, 6)]
    return {
        "LSTM": recurrent(nn.LSTM(4, 5, bidirectional=True)),
        "GRU": recurrent(nn.GRU(4, 5, num_layers=2)),
        "RNN": recurrent(nn.RNN(4, 5, num_layers=2)),
        "LSTM without a state": of_one(nn.LSTM(4, 5, batch_first=True), (2, 3, 4), (0, 3, 4)),
        "einsum, batch": product(einsum("bqd,bkd->bqk"), (-1, 3, 4), (-1, 5, 4)),
        "einsum, sum": product(einsum("bqd,bkd->bqk"), (2, 3, -1), (2, 5, -1)),
        "einsum, transpose": of_one(einsum("ij->ji"), (3, 4), (3, 0), (0, 4)),
        "matmul, batch": product(torch.matmul, (6, 30, -1), (6, -1, 20)),
        "matmul, broadcast": product(torch.matmul, (3, 1, 3, -1), (1, 2, -1, 2)),
        "matmul, vector": product(torch.matmul, (2, 40, -1), (-1,)),
        "matmul, no rows": of_one(lambda x: x @ x.sum(0), *rows),
        "halves": of_one(F.glu, *rows, (3, 0)),
        "matmul, matrices": product(torch.matmul, (40, -1), (-1, 20)),
        "matmul, int8": product(torch._int_mm, (40, -1), (-1, 24), dtype=torch.int8),
        "addmm": product(lambda a, b: torch.addmm(b.sum(0) + 1, a, b), (40, -1), (-1, 20)),
        "addmm, scaled": product(
            lambda a, b: torch.addmm(b.sum(0) + 1, a, b, beta=0.5), (4, -1), (-1, 2)
        ),
        "topk": of_one(lambda x: x.topk(2), *rows),
        "sort": of_one(torch.sort, *rows, (3, 0)),
        "reductions": of_one(lambda x: (x.sum(-1), x.amax(-1), x.argmin(-1), x.mean(-1)), *rows),
        "integer reductions": of_one(lambda x: (x.amin(-1), x.any(-1)), *rows, dtype=torch.int64),
        "softmax": of_one(lambda x: (x.softmax(-1), x.logsumexp(-1)), *rows, (3, 0)),
        "layer norm": of_one(nn.LayerNorm(6), *rows),
        "transposed convolution": of_one(nn.ConvTranspose2d(3, 2, 3), *images),
        "convolution": product(F.conv1d, (2, -1, 5), (3, -1, 2)),
        "grid sample": of_one(sample, images[0], images[2]),
        "instance norm": of_one(F.instance_norm, *images, dtype=torch.float16),
        "group norm": of_one(nn.GroupNorm(3, 3), *images),
        "Fourier transform": of_one(torch.fft.fft, (3, 8), (0, 8), (3, 0), dtype=torch.float64),
        "unique rows": of_one(lambda x: x.unique(dim=0), *rows, (3, 0)),
        "attention": of_one(_attend, (2, 4, 6, 8), (0, 4, 6, 8), (2, 4, 0, 8), contrib=True),
        "rotary embedding": of_one(_rotate, (2, 4, 6, 8), (0, 4, 6, 8), contrib=True),
        "residual RMS norm": of_one(_normalise_sum, (2, 3, 8), (0, 3, 8), (2, 0, 8), contrib=True),
    }


def _holding(forward, *layers):
    module = nn.ModuleList(layers).eval()
    module.forward = forward
    return module


def _attend(q, mask=None):
    return F.scaled_dot_product_attention(q, q * 2, q + 1, mask)


def _rotate(x):
    angles = torch.arange(x.shape[2])[:, None] * torch.linspace(1, 0.1, 4)
    angles = torch.cat([angles, angles], -1)
    return x * angles.cos() + torch.cat([-x[..., 4:], x[..., :4]], -1) * angles.sin()


def _normalise_sum(x):
    total = x + x.sin()
    return total * (total.pow(2).mean(-1, keepdim=True) + 1e-6).rsqrt() * torch.arange(8.0)


def _spelled_layer_norm(x):
    centred = x - x.mean(-1, keepdim=True)
    scaled = centred / (centred.pow(2).mean(-1, keepdim=True) + 1e-5).sqrt()
    return scaled * torch.arange(8.0) + torch.ones(8)


def _large_integers():
    choices = torch.tensor([2**31 + 5, -(2**31) - 7, 2**32 + 3, 3 * 2**31, 2**62 + 1, 0, 2, -9])
    x, y = (choices[torch.randint(8, (5, 19))] for _ in range(2))
    programs = {
        "clamp": lambda x, y: (x.clamp(min=0), x.clamp(-7, 2**33), x.relu()),
        "maximum": lambda x, y: (x.maximum(y), x.minimum(y)),
        "amax": lambda x, y: (x.amax(1), y.amin(0), x.max(), y.min()),
        "max with indices": lambda x, y: (*x.max(1), *y.min(0), *x.cummax(1)),
        "sign": lambda x, y: (x.sign(), x.abs(), x < y),
        "remainder": lambda x, y: (x.fmod(7), x % 7),
        "sum": lambda x, y: (x.sum(1), x.prod(0), x.cumsum(1)),
        "int32 sum": lambda x, y: (x.sum(1, dtype=torch.int32), x.prod(0, dtype=torch.int32)),
    }
    return {name: Case(program, (x, y)) for name, program in programs.items()}


def _not_finite():
    programs = {
        "maximum": lambda x: (x.maximum(x.flip(-1)), x.minimum(x.flip(-1)), x.clamp(-1, 1)),
        "erf": lambda x: x.erf(),
        "sqrt": lambda x: (x.sqrt(), x.rsqrt()),
        "prelu": lambda x: F.prelu(x, torch.full([1], 0.25, dtype=x.dtype)),
        "sort": lambda x: (x.sort().values, x.topk(3).values, x.topk(3, largest=False).values),
        "stable sort": lambda x: x.sort(stable=True, descending=True),
        "max": lambda x: (x.amax(-1), x.argmax(-1), *x.min(-1)),
        "max pool": lambda x: (F.max_pool2d(x, 2), F.max_pool2d(x, 3, 1, 1, dilation=1)),
        "max pool with indices": lambda x: F.max_pool2d(x, 2, return_indices=True),
        "unique": lambda x: x[0, 0, 0].unique(),
    }
    x, others = _with(NAN, 2, 2, 6, 18), [_with(INF, 2, 2, 6, 18), _with(-INF, 2, 2, 6, 18)]
    return {
        f"{name}, {str(dtype)[6:]}": Case(program, (x.to(dtype),), [[y.to(dtype)] for y in others])
        for name, program in programs.items()
        for dtype in (torch.float32, torch.float16)[: 2 if name in ("maximum", "max pool") else 1]
    }


def _layers():
    def grouped(q):
        return F.scaled_dot_product_attention(
            q, q[:, :2], q[:, 2:], is_causal=True, enable_gqa=True
        )

    def ceiling(x):
        window = {"kernel_size": 2, "stride": 3, "padding": 1, "ceil_mode": True}
        return F.max_pool2d(x, **window), F.avg_pool2d(x, **window)

    q, far = torch.randn(2, 4, 6, 8), torch.randint(-4, 5, (3, 5, 8)) + 2.0**13
    padding = (torch.arange(6) < torch.tensor([[6], [3]]))[:, None, None]
    masks = {
        "plain": (q,),
        "padded": (q, padding),
        "query without keys": (q, torch.ones(6, 6).tril(-1).bool()),
        "shared bias": (q, torch.randn(1, 1, 6, 6)),
        "float16": (q.half() * 3, padding),
    }
    kernels = {"opset 23": {"opset_version": 23}, "contrib": {"contrib": True}}
    cases = {
        f"attention, {name}, {kernel}": Case(_attend, inputs, options=options)
        for name, inputs in masks.items()
        for kernel, options in kernels.items()
    }
    for kernel, options in kernels.items():
        cases[f"attention, grouped, {kernel}"] = Case(grouped, (q,), options=options)
        cases[f"rotary embedding, {kernel}"] = Case(_rotate, (q,), options=options)
    return cases | {
        "large mean, layer norm": Case(lambda x: F.layer_norm(x, (8,)), (far,)),
        "large mean, spelled out": Case(_spelled_layer_norm, (far,), options={"opset_version": 16}),
        "large mean, residual": Case(lambda x: F.layer_norm(x + x.flip(1), (8,)), (far,)),
        "pooling with a ceiling": Case(ceiling, (torch.randn(1, 2, 5, 7),)),
        "padding before pooling": Case(lambda x: F.avg_pool2d(F.pad(x, [1] * 4), 3), (q,)),
        "cropping by padding": Case(lambda x: F.pad(x, [-2, 3, 1, -5], value=2), (q,)),
        "casts in a row": Case(lambda x: (x.long().int(), x.long().char()), (q.double() * 2**40,)),
        "RMS norm without a weight": Case(
            lambda x: F.rms_norm(x, [8]), (q,), options=kernels["opset 23"]
        ),
        "float64 silu": Case(lambda x: x * x.sigmoid(), (q.double(),)),
        "float64 product": Case(lambda x: (x.mT @ x) * 3, (q.double(),)),
    }


def cases():
    """Return each case by its name."""
    torch.manual_seed(0)
    groups = {
        "empty": _empty_inputs(),
        "int64": _large_integers(),
        "not finite": _not_finite(),
        "layers": _layers(),
    }
    return {f"{group}: {name}": case for group in groups for name, case in groups[group].items()}
