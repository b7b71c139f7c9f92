"""The steps that programs are made of.

A step is a function. Its parameters x, y and z are tensors; the others are drawn by their names
(see `drawing`). No step changes an operand: those that work in place do so on a copy.
"""

import torch
from torch.nn import functional

from conformance.fuzz import exemptions
from conformance.fuzz.defining import (
    EXACT,
    OPERATORS,
    ROUNDED,
    SATURATING,
    SUMMED,
    TIED,
    along,
    binary,
    changed,
    define,
    reducing,
    unary,
    weights,
    with_scalar,
)

__all__ = ["CHAINS", "OPERATORS"]


def _divide_trunc(x, y):
    """Eager's kernel ends the process where the quotient of integers overflows."""
    dtype = torch.result_type(x, y)
    if type(x) is torch.Tensor and dtype in (torch.int32, torch.int64):
        if ((x.to(dtype) == torch.iinfo(dtype).min) & (y.to(dtype) == -1)).any():
            raise OverflowError
    return torch.div(x, y, rounding_mode="trunc")


def _positions(x, dim):
    return torch.arange(x.shape[dim])


def _scattered(x, dim):
    return torch.zeros_like(x, dtype=torch.int64).narrow(dim, 0, 1)


# Moving and viewing.
define(
    EXACT,
    **unary("clone flatten zeros_like ones_like"),
    **along("unsqueeze"),
    transpose=lambda x, dim, other: x.transpose(dim, other),
    permute=lambda x, order: x.permute(order),
    squeeze=lambda x, dim: x.squeeze(dim),
    flatten_from=lambda x, dim: x.flatten(dim),
    reshape_like=lambda x, y: x.reshape(y.shape),
    reshape_rows=lambda x: x.reshape(x.shape[0], -1),
    reshape_reversed=lambda x: x.reshape(x.shape[::-1]),
    unflatten=lambda x, dim, n: x.unflatten(dim, (n, -1)),
    expand=lambda x, n: x.unsqueeze(0).expand(n, *x.shape),
    expand_as=lambda x, y: x.expand_as(y),
    repeat=lambda x, n: x.repeat(*[1] * (x.ndim - 1), n),
    repeat_interleave=lambda x, dim, n: x.repeat_interleave(n, dim),
    slice=lambda x, dim, start, stop, n: x.movedim(dim, 0)[start:stop:n].movedim(0, dim),
    slice_last=lambda x, start, stop: x[..., start:stop],
    slice_to_size=lambda x, y: x[: y.shape[0]],
    first_half=lambda x: x[: x.shape[0] // 2],
    select=lambda x, dim, k: x.select(dim, k),
    flip=lambda x, dim: x.flip(dim),
    roll=lambda x, dim, k: x.roll(k, dim),
    cat=lambda x, y, dim: torch.cat([x, y], dim),
    stack=lambda x, y, dim: torch.stack([x, y], dim),
    chunk=lambda x, dim, n: x.chunk(n, dim)[-1],
    split=lambda x, dim, n: x.split(n, dim)[0],
    unbind=lambda x, dim, k: x.unbind(dim)[k],
    diagonal=lambda x, k: x.diagonal(k),
    unfold=lambda x, dim, n: x.unfold(dim, n, 1),
    tril=lambda x, k: x.tril(k),
    triu=lambda x, k: x.triu(k),
    pad=lambda x, k, n, s: functional.pad(x, (k, n), value=s),
    tensor_split=lambda x, dim, n: x.tensor_split(n, dim)[0],
    narrow=lambda x, dim, k, n: x.narrow(dim, k, n),
    diag_embed=lambda x, k: x.diag_embed(k),
    resize_nearest=lambda x, n: functional.interpolate(x, scale_factor=n + 0.5),
    pad_plane=lambda x, n: functional.pad(x, (1, 1, n // 2, n // 2)),
    pad_zeros=lambda x, n: functional.pad(x, (n, n)),
    pad_edge=lambda x, n, edge: functional.pad(x, (n, 1), edge),
    full_like=lambda x, s: torch.full_like(x, s),
    index=lambda x, k: x[torch.tensor([k, 0])],
    index_select=lambda x, dim: x.index_select(dim, _positions(x, dim).flip(0)),
    gather=lambda x, dim: x.gather(dim, _scattered(x, dim)),
    scatter=lambda x, dim, s: x.scatter(dim, _scattered(x, dim), s),
    index_copy=lambda x, y: x.index_copy(0, _positions(x, 0), y),
    where=lambda x, y, z: torch.where(x, y, z),
    masked_fill=lambda x, y, s: x.masked_fill(y, s),
    masked_select=lambda x, y: x[y],
    positions=lambda x, dim: _positions(x, dim),
    times_size=lambda x, dim: x * x.shape[dim],
    assign_slice=lambda x, start, stop, s: changed(x, lambda c: c[..., start:stop].fill_(s)),
    assign_row=lambda x, k: changed(x, lambda c: c[k].copy_(x[0])),
    assign_diagonal=lambda x: changed(x, lambda c: c.diagonal().zero_()),
    scale_view=lambda x, dim, k: changed(x, lambda c: c.transpose(0, dim)[k].mul_(2)),
    add_in_place=lambda x, y: changed(x, lambda c: c.add_(y)),
    add_to_strides=lambda x, k: changed(x, lambda c: c[::2].add_(k)),
)
# Arithmetic.
define(
    EXACT,
    **unary("neg abs square bitwise_not nan_to_num"),
    **binary("add sub mul div bitwise_and bitwise_or bitwise_xor"),
    **with_scalar("add sub mul rsub"),
    add_constant=lambda x, s: x + torch.tensor(s),
    add_bias=lambda x, width: x + weights(x, width),
    index_add=lambda x, y: x.index_add(0, _positions(x, 0), y),
    diff=lambda x, dim: x.diff(dim=dim),
    scatter_add=lambda x, dim: x.scatter_add(dim, _scattered(x, dim), x),
    to_float=lambda x, float_type: x.to(float_type),
    branch=lambda x, y: torch.cond(y.any(), lambda t: t + t, lambda t: t * t, (x,)),
    put_accumulating=lambda x, k: x.index_put((torch.tensor([k]),), x[:1], accumulate=True),
    shift_left=lambda x, n: x << n,
    shift_right=lambda x, n: x >> n,
)
define(
    TIED,
    **unary("relu relu6 hardtanh"),
    **binary("maximum minimum fmax fmin"),
    **with_scalar("clamp_min clamp_max"),
    **reducing("amax amin"),
    clamp=lambda x, low, high: x.clamp(low, high),
    clamp_tensors=lambda x, y, z: x.clamp(y, z),
    at_least=lambda x, low: x.maximum(torch.tensor(low)),
    at_most=lambda x, high: x.minimum(torch.tensor(high)),
    max_all=lambda x: x.max(),
    min_values=lambda x, dim: x.min(dim).values,
    cummax=lambda x, dim: x.cummax(dim).values,
    sort=lambda x, dim, keep: x.sort(dim, descending=keep).values,
    topk=lambda x, dim, n: x.topk(n, dim).values,
    median=lambda x, dim: x.median(dim).values,
    max_pool=lambda x, n, keep: functional.max_pool1d(x, n, ceil_mode=keep),
    max_pool_plane=lambda x, n, keep: functional.max_pool2d(x, n, 2, n // 2, ceil_mode=keep),
    scatter_max=lambda x, dim: x.scatter_reduce(dim, _scattered(x, dim), x.flip(dim), "amax"),
)
# Discontinuous steps.
define(
    EXACT,
    jumps=True,
    **unary("floor ceil round trunc sign isnan isinf isfinite logical_not nonzero"),
    **binary("eq ne lt le gt ge logical_and logical_or logical_xor"),
    **with_scalar("eq lt ge"),
    **reducing("argmax argmin any all"),
    argsort=lambda x, dim: x.argsort(dim=dim, stable=True),
    count_nonzero=lambda x, dim: x.count_nonzero(dim),
    bucketize=lambda x, keep: torch.bucketize(x, torch.tensor([-1, 0, 2]), right=keep),
    where_positive=lambda x, y: torch.where(x > 0, x, y),
    threshold=lambda x, low, high: functional.threshold(x, low, high),
)
define(EXACT, True, exemptions.out_of_range, to=lambda x, dtype: x.to(dtype))
define(EXACT, True, exemptions.negative_nan, **unary("signbit"), **binary("copysign"))
define(
    TIED,
    True,
    exemptions.quotient_overflows,
    **binary("remainder fmod floor_divide"),
    **with_scalar("remainder fmod floor_divide"),
    divide_trunc=_divide_trunc,
)
define(
    TIED,
    True,
    one_over=lambda x: torch.div(torch.tensor(1, dtype=x.dtype), x, rounding_mode="trunc"),
    frac=lambda x: x.frac(),
)
define(
    ROUNDED,
    **unary("reciprocal sqrt rsqrt exp exp2 expm1 log log2 log1p tan atan asin sinh cosh asinh"),
    **unary("leaky_relu log10 acosh atanh softsign sin cos acos tanh erf erfc sigmoid elu selu"),
    **unary("softplus logsigmoid"),
    **binary("atan2 hypot pow xlogy"),
    **with_scalar("div"),
    add_scaled=lambda x, y, k: torch.add(x, y, alpha=k),
    addcmul=lambda x, y, z: torch.addcmul(x, y, z),
    var=lambda x, dim, keep: x.var(dim, keepdim=keep),
    std=lambda x, dim: x.std(dim, correction=0),
)
define(
    SATURATING,
    **unary("gelu silu mish hardsigmoid tanhshrink"),
    **along("softmax log_softmax logsumexp logcumsumexp"),
    **binary("logaddexp"),
    rms_norm=lambda x, width: functional.rms_norm(x, (width,), eps=1e-5),
    normalize=lambda x, dim: functional.normalize(x, dim=dim),
)
define(
    SUMMED,
    **reducing("sum mean prod nansum"),
    **along("cumsum cumprod"),
    **binary("matmul"),
    sum_all=lambda x: x.sum(),
    mean_all=lambda x: x.mean(),
    norm=lambda x, dim, n: torch.linalg.vector_norm(x, n, dim),
    gram=lambda x: x @ x.mT,
    einsum=lambda x, y: torch.einsum("...i,...i->...", x, y),
    project=lambda x, width, n: x @ weights(x, width, n),
    linear=lambda x, width, n: functional.linear(x, weights(x, n, width), weights(x, n)),
    conv=lambda x, height, n: functional.conv1d(x, weights(x, 2, height, n), padding=n // 2),
    batch_norm=lambda x, channels: functional.batch_norm(
        x, weights(x, channels), weights(x, channels).abs() + 1, weights(x, channels)
    ),
    conv_plane=lambda x, depth, n: functional.conv2d(x, weights(x, 8, depth, n, n), padding=n // 2),
    avg_pool_plane=lambda x, n, keep: functional.avg_pool2d(x, n, 2, n // 2, keep),
    adaptive_pool=lambda x, n: functional.adaptive_avg_pool1d(x, n),
    avg_pool=lambda x, n, keep: functional.avg_pool1d(x, n, 1, n // 2, count_include_pad=keep),
    resize=lambda x, n: functional.interpolate(x, scale_factor=n, mode="linear"),
)
define(SATURATING, False, exemptions.sixfold_overflows, **unary("hardswish"))
define(
    SATURATING,
    False,
    exemptions.variance_overflows,
    group_norm=lambda x: functional.group_norm(x, 1),
    layer_norm=lambda x, width: functional.layer_norm(x, (width,)),
)
define(ROUNDED, False, exemptions.rounded_exponent, **with_scalar("pow"))

# Layers that models spell out, and that the exporter or the runtime may fuse.
define(
    SATURATING,
    spelled_rms_norm=lambda x, width: (
        weights(x, width) * (x * torch.rsqrt(x.pow(2).mean(-1, True) + 1e-6))
    ),
    spelled_gelu=lambda x: x * 0.5 * (1 + torch.erf(x / 2**0.5)),
    quick_gelu=lambda x: x * torch.sigmoid(1.702 * x),
)
define(
    SATURATING,
    False,
    exemptions.scores_are_not_finite,
    attention=lambda x, keep: functional.scaled_dot_product_attention(x, x, x, is_causal=keep),
    masked_attention=lambda x, y: functional.scaled_dot_product_attention(x, x, x, y),
    padded_attention=lambda x: functional.scaled_dot_product_attention(x, x, x, x[..., :1].mT > 0),
)

# Neighbours that an optimiser, ours or the runtime's, is tempted to merge.
CHAINS = [
    names.split()
    for names in (
        "clamp relu relu6 hardtanh clamp_min_s clamp_max_s at_least at_most neg clone to_float",
        "to to_float to to_float mul_s add_s floor eq_s lt neg",
        "add_s sub_s mul_s div_s rsub_s pow_s reciprocal one_over mul div add_constant neg",
        """transpose permute unsqueeze squeeze flatten flatten_from reshape_like reshape_rows
        reshape_reversed unflatten expand expand_as sum amax add argmax softmax pad""",
        """slice slice_last slice_to_size first_half select cat stack chunk split unbind flip
        index index_add index_copy gather positions times_size assign_slice repeat""",
        "project linear matmul gram transpose add_bias mul_s div_s add relu gelu sigmoid",
        "pad_zeros conv batch_norm max_pool avg_pool add_bias mul_s add_s relu clamp add",
        "pad_plane conv_plane batch_norm max_pool_plane avg_pool_plane mul_s add relu clamp",
        """linear add add_bias layer_norm rms_norm spelled_rms_norm spelled_gelu quick_gelu gelu
        attention padded_attention gram softmax div_s transpose unsqueeze""",
        "gt eq logical_not logical_and where masked_fill to any all zeros_like ones_like branch",
    )
]
