"""Calls of realistic size, for the operators that we translate otherwise than torch does.

Linear algebra and attention have benchmarks of their own.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch.nn import functional


class Case(NamedTuple):
    """`inputs` are functions, so that a case takes no memory until it is run."""

    function: Callable
    inputs: tuple[Callable, ...]
    is_dynamic: bool = False


def normal(*shape, dtype=torch.float32):
    return lambda: torch.randn(shape, dtype=dtype)


def between(low, high, *shape):
    return lambda: torch.empty(shape).uniform_(low, high)


def whole(low, high, *shape, dtype=torch.int64):
    return lambda: torch.randint(low, high, shape, dtype=dtype)


def case(function, *inputs):
    return Case(function, inputs)


def dynamic(function, *inputs):
    return Case(function, inputs, True)


def method(name, *args, **kwargs):
    return lambda x: getattr(x, name)(*args, **kwargs)


def layer(name, *args, **kwargs):
    return lambda x: getattr(functional, name)(x, *args, **kwargs)


def bags(mode):
    def function(table, indices, offsets):
        return functional.embedding_bag(indices, table, offsets, mode=mode)

    def offsets():
        return functional.pad(torch.randint(1, 16384, (511,)).sort().values, (1, 0))

    return case(function, normal(20000, 64), whole(0, 20000, 16384), offsets)


def scatter(name, *args, **kwargs):
    def function(x, index, source):
        return getattr(x, name)(0, index, source, *args, **kwargs)

    return case(function, normal(512, 128), whole(0, 512, 4096, 128), normal(4096, 128))


def spectrogram(x):
    return torch.stft(x, 400, 160, window=torch.hann_window(400), return_complex=True)


matrix = normal(1024, 1024)
positive, unit = between(0.5, 8, 1024, 1024), between(-0.95, 0.95, 1024, 1024)
integers, divisors = whole(-999, 999, 1024, 1024), whole(1, 9, 1024, 1024)
flags = whole(0, 2, 1024, 1024, dtype=torch.bool)
maps, logits, points = normal(4, 64, 64, 64), normal(32, 32000), normal(1024, 64)
spectra, channels = normal(512, 1024, dtype=torch.complex64), normal(64)

POINTWISE = {
    **{name: case(method(name), matrix) for name in "sign expm1 erfc signbit angle".split()},
    **{name: case(method(name), positive) for name in "log1p lgamma digamma i0 sinc".split()},
    "erfinv": case(torch.erfinv, unit),
    "logit": case(method("logit", 1e-6), between(0, 1, 1024, 1024)),
    "log_sigmoid": case(functional.logsigmoid, matrix),
    "clamp": case(method("clamp", min=0.1), matrix),
    **{
        name: case(getattr(torch, name), matrix, positive)
        for name in "atan2 hypot logaddexp logaddexp2 copysign fmax xlogy".split()
    },
    "remainder": case(torch.remainder, matrix, positive),
    "floor_divide": case(torch.floor_divide, matrix, positive),
    "trunc divide": case(lambda x, y: x.div(y, rounding_mode="trunc"), matrix, positive),
    "integer floor divide": case(lambda x, y: x.div(y, rounding_mode="floor"), integers, divisors),
    "integer square": case(method("pow", 2), integers),
    "integer power": case(torch.pow, divisors, divisors),
    "shift left": case(lambda x: x << 3, integers),
    "shift right": case(lambda x: x >> 3, integers),
    "complex abs": case(torch.abs, spectra),
    "complex divide": case(torch.div, spectra, spectra),
}
REDUCTIONS = {
    "max": case(torch.max, matrix),
    "amax": case(method("amax", -1), matrix),
    "amax of columns": case(method("amax", 0), matrix),
    "amax of images": case(method("amax", (2, 3)), maps),
    "argmax": case(method("argmax", -1), logits),
    "argmax of channels": case(method("argmax", 1), maps),
    "max with indices": case(lambda x: tuple(x.max(-1)), matrix),
    "integer sum": case(method("sum", -1), integers),
    "integer sum of columns": case(method("sum", 0), integers),
    "count": case(method("sum", -1), flags),
    "integer prod": case(method("prod", -1), whole(-1, 2, 1024, 1024)),
    "any": dynamic(method("any", -1), flags),
    "mean": dynamic(method("mean", -1), matrix),
    "var": case(method("var", -1), matrix),
    "histc": case(method("histc", 64, -4, 4), normal(2**16)),
    "median": case(lambda x: x.median(-1).values, normal(256, 1024)),
    "stable sort": case(lambda x: tuple(x.sort(stable=True)), normal(256, 1024)),
    "bucketize": case(lambda x: torch.bucketize(x, torch.arange(-16, 16) / 8), normal(512, 512)),
}
LAYERS = {
    "max pool": case(layer("max_pool2d", 3, 2, 1), maps),
    "max pool with indices": case(layer("max_pool2d", 2, return_indices=True), maps),
    "global max pool": case(layer("adaptive_max_pool2d", 1), maps),
    "adaptive max pool": case(layer("adaptive_max_pool2d", 7), maps),
    "adaptive average pool": case(layer("adaptive_avg_pool2d", 7), maps),
    "nearest resize": dynamic(layer("interpolate", scale_factor=2), maps),
    "nearest resize to a size": dynamic(layer("interpolate", (96, 96)), maps),
    "nearest resize by 1.7": case(layer("interpolate", scale_factor=1.7), maps),
    "group norm": case(lambda x, w, b: functional.group_norm(x, 8, w, b), maps, channels, channels),
    "instance norm": case(functional.instance_norm, maps),
    "embedding bag sum": bags("sum"),
    "embedding bag max": bags("max"),
    "circular pad": dynamic(layer("pad", (1, 1, 1, 1), "circular"), maps),
    "pixel unshuffle": dynamic(layer("pixel_unshuffle", 2), maps),
    "einsum": case(lambda x: torch.einsum("...id,...jd->...ij", x, x), maps),
    "rfft": case(torch.fft.rfft, normal(256, 1024)),
    "rfft of 1000": case(torch.fft.rfft, normal(64, 1000)),
    "irfft": case(torch.fft.irfft, normal(256, 513, dtype=torch.complex64)),
    "stft": case(spectrogram, between(-0.1, 0.1, 1, 32000)),
}
MOVES = {
    "split": case(method("chunk", 4, -1), matrix),
    "unbind": case(method("unbind"), maps),
    "roll": dynamic(method("roll", (3, 3), (2, 3)), maps),
    "diagonal": case(torch.diagonal, matrix),
    "masked assignment": case(lambda x, m: x.index_put((m,), x.new_zeros(())), matrix, flags),
    "masked_select": case(torch.masked_select, matrix, flags),
    "scatter mean": scatter("scatter_reduce", "mean"),
    "scatter amax": scatter("scatter_reduce", "amax", include_self=False),
    "repeat_interleave": case(torch.repeat_interleave, whole(0, 8, 2048)),
}
# These have a million elements, and are held against eager.
SCANS = {
    f"{name} {label}": make(method(name, dim), source(*shape))
    for name, source in [
        ("cumprod", lambda *shape: between(0.999, 1.001, *shape)),
        ("cummax", normal),
        ("logcumsumexp", normal),
    ]
    for label, make, shape, dim in [
        ("of rows", case, (1024, 1024), 1),
        ("of columns", case, (1024, 1024), 0),
        ("of a vector", dynamic, (2**20,), 0),
    ]
} | {
    "cdist": case(lambda x, y: torch.cdist(x, y, 1), points, points),
    "cdist of order 3": case(lambda x, y: torch.cdist(x, y, 3), normal(1024, 8), normal(1024, 8)),
    "pdist": case(torch.pdist, normal(1448, 64)),
}
CASES = POINTWISE | REDUCTIONS | LAYERS | MOVES | SCANS
