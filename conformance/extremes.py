"""Samples that PyTorch's own lack: long axes, and the far tails of functions."""

import torch
from torch.nn import functional

from conformance import comparing, samples

_LONG = 2**18
# Each is called on three axes, with the long one as `dim`.
_ALONG = {
    name: getattr(torch, name)
    for name in """sum mean nansum nanmean var std var_mean logsumexp cumsum logcumsumexp softmax
    log_softmax amax argmax count_nonzero""".split()
} | {
    "sum of all": lambda x, dim: x.sum(),
    "mean of two axes": lambda x, dim: x.mean((dim, dim - 1)),
    "norm": lambda x, dim: torch.linalg.vector_norm(x, 2, dim),
    "sum of magnitudes": lambda x, dim: torch.linalg.vector_norm(x, 1, dim),
    "normalize": lambda x, dim: functional.normalize(x, dim=dim),
    "trapezoid": lambda x, dim: torch.trapezoid(x, dim=dim),
    "vecdot": lambda x, dim: torch.linalg.vecdot(x, x, dim=dim),
    "einsum": lambda x, dim: torch.einsum("abc->" + "abc".replace("abc"[dim], ""), x),
    "mse_loss": lambda x, dim: functional.mse_loss(x, x / 2),
    "cosine_similarity": lambda x, dim: functional.cosine_similarity(x, x + 1, dim),
    "global pool": lambda x, dim: functional.adaptive_avg_pool2d(x[None], 1),
    "large windows": lambda x, dim: functional.adaptive_avg_pool2d(x[None], 2),
    "cross_entropy": lambda x, dim: functional.cross_entropy(x[None], (x[:1] > 1e9).long()),
    "nll_loss": lambda x, dim: functional.nll_loss(x.reshape(-1, 2), x.flatten()[::2].lt(0).long()),
    "dot": lambda x, dim: x.movedim(dim, 0)[:, 0, 0] @ x.movedim(dim, 0)[:, 1, 1],
    "layer_norm": lambda x, dim: functional.layer_norm(x.movedim(dim, -1), [_LONG]),
    "rms_norm": lambda x, dim: functional.rms_norm(x.movedim(dim, -1), [_LONG]),
    "group_norm": lambda x, dim: functional.group_norm(x[None], 1),
    "instance_norm": lambda x, dim: functional.instance_norm(x[None]),
    "batch_norm": lambda x, dim: functional.batch_norm(x[None], None, None, training=True),
}
LONG_AXES = [
    (name, dtype, index)
    for name in _ALONG
    for dtype, count in (("float32", 6), ("float16", 2), ("bfloat16", 1))
    for index in range(count)
]


def long_axis(name, dtype, index):
    """Mostly equal terms, as in an image with a flat background, round the same way each time."""
    dim, is_dynamic = (0, 2, 1)[index % 3], index >= 3
    shape = [_LONG if axis == dim else 2 for axis in range(3)]
    generator = torch.Generator().manual_seed(index)
    level = 200.1 if dtype == "float32" else 0.1
    is_flat = torch.rand(shape, generator=generator) < 0.9
    x = torch.where(is_flat, level, torch.rand(shape, generator=generator) * level)
    model = samples.Sample(_ALONG[name], [x.to(getattr(torch, dtype)), dim], {}, name)
    model.is_dynamic = is_dynamic
    return model


def functions():
    """Return the names of OpInfo's functions of one float, element by element."""
    from torch.testing._internal.opinfo.core import UnaryUfuncInfo

    return [
        name
        for name, info in samples.operators().items()
        if isinstance(info, UnaryUfuncInfo) or name == "nn.functional.gelu"
        if samples.family(name) != "random"
    ]


def tails(name, dtype, seed):
    """Take the logarithm of the result's size, in which a tail that has lost its digits shows.

    Only the points count at which eager has those digits itself.
    """
    sizes = torch.cat([torch.logspace(-30, 30, 121), torch.linspace(0.26, 110, 200)])
    x = torch.cat([sizes, -sizes]).to(getattr(torch, dtype))
    (_, *rest), kwargs = samples.calls(name, dtype, seed)[0]
    function = samples.operators()[name].op

    def magnified(x):
        result = function(x, *rest, **kwargs)
        return result.abs().log() if torch.is_floating_point(result) else result

    points = x, x.double(), x.double() * (1 + 2**-52)
    try:
        own, exact, beside = (function(item, *rest, **kwargs).double() for item in points)
    except Exception:
        return None
    # Where a rounding of float64 changes the result, as in a wave at 1e20, nothing vouches for it.
    errors = torch.maximum((own - exact).abs(), (beside - exact).abs()) / exact.abs()
    is_sound = (errors < comparing.RELATIVE[x.dtype] / 10) | ~exact.isfinite()
    return samples.Sample(magnified, [x[is_sound]], {}, name)
