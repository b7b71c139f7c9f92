"""The steps that programs are made of, and how much of each one's result PyTorch fixes.

A step is a function. Its parameters x, y and z are tensors; the others are drawn by their names
(see `drawing`). No step changes an operand: those that work in place do so on a copy.
"""

import dataclasses
import inspect
import math
from collections.abc import Callable

import torch
from torch.nn import functional

# How a float result may differ between two right implementations.
EXACT = "not at all: it is moved, or rounded as IEEE 754 prescribes"
TIED = "in the sign of a zero, which ties with the other zero"
ROUNDED = "by a few roundings of operands and result"
SATURATING = "as ROUNDED, and by a few roundings of 1, since it is computed from terms of that size"
SUMMED = "as ROUNDED, in any order of its terms"


@dataclasses.dataclass(frozen=True)
class Operator:
    """`jumps`: it is discontinuous. `undefined`: true of arguments that have no fixed result."""

    function: Callable
    accuracy: str
    jumps: bool
    undefined: Callable | None
    arity: int
    parameters: tuple[str, ...]


OPERATORS = {}


def define(accuracy, jumps=False, undefined=None, **functions):
    for name, function in functions.items():
        names = list(inspect.signature(function).parameters)
        arity = sum(item in ("x", "y", "z") for item in names)
        OPERATORS[name] = Operator(function, accuracy, jumps, undefined, arity, (*names[arity:],))


def _find(name):
    return getattr(torch, name, None) or getattr(functional, name)


def unary(names):
    return {name: (lambda f: lambda x: f(x))(_find(name)) for name in names.split()}


def binary(names):
    return {name: (lambda f: lambda x, y: f(x, y))(_find(name)) for name in names.split()}


def with_scalar(names):
    return {f"{name}_s": (lambda f: lambda x, s: f(x, s))(_find(name)) for name in names.split()}


def along(names):
    return {name: (lambda f: lambda x, dim: f(x, dim))(_find(name)) for name in names.split()}


def reducing(names):
    def wrap(f):
        return lambda x, dim, keep: f(x, dim=dim, keepdim=keep)

    return {name: wrap(_find(name)) for name in names.split()}


def weights(like, *shape):
    """Return a constant of small numbers in the dtype of `like`."""
    numbers = [(index * 7 % 11 - 5) / 4 for index in range(math.prod(shape))]
    numbers = numbers if like.is_floating_point() else [int(abs(item) * 4) for item in numbers]
    return torch.tensor(numbers, dtype=like.dtype).reshape(shape)


def changed(x, change):
    copy = x.clone()
    change(copy)
    return copy


def _out_of_range(x, dtype):
    if not x.is_floating_point() or dtype.is_floating_point or dtype is torch.bool:
        return False
    limits, whole = torch.iinfo(dtype), x.double().trunc()
    return not ((whole >= limits.min) & (whole < limits.max + 1.0)).all()


def _quotient_overflows(x, y=None, s=None):
    divisor, dtype = (
        torch.as_tensor(s if y is None else y),
        torch.result_type(x, s if y is None else y),
    )
    if dtype.is_floating_point or dtype is torch.bool or not dtype.is_signed:
        return False
    return (x.to(dtype) == torch.iinfo(dtype).min).any() and (divisor.to(dtype) == -1).any()


def _reads_sign_of_nan(x, y=None):
    return (x if y is None else y).isnan().any()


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
    shift_left=lambda x, n: x << n,
    shift_right=lambda x, n: x >> n,
    to_float=lambda x, float_type: x.to(float_type),
    branch=lambda x, y: torch.cond(y.any(), lambda t: t + t, lambda t: t * t, (x,)),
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
    where_positive=lambda x, y: torch.where(x > 0, x, y),
    threshold=lambda x, low, high: functional.threshold(x, low, high),
)
define(EXACT, True, _out_of_range, to=lambda x, dtype: x.to(dtype))
define(EXACT, True, _reads_sign_of_nan, **unary("signbit"), **binary("copysign"))
define(
    TIED,
    True,
    _quotient_overflows,
    **binary("remainder fmod floor_divide"),
    **with_scalar("remainder fmod floor_divide"),
    divide_trunc=lambda x, y: torch.div(x, y, rounding_mode="trunc"),
    one_over=lambda x: torch.div(torch.tensor(1, dtype=x.dtype), x, rounding_mode="trunc"),
    frac=lambda x: x.frac(),
)
define(
    ROUNDED,
    **unary("reciprocal sqrt rsqrt exp exp2 expm1 log log2 log1p tan atan asin sinh cosh asinh"),
    **unary("leaky_relu"),
    **binary("atan2 hypot pow xlogy"),
    **with_scalar("div pow"),
    add_scaled=lambda x, y, k: torch.add(x, y, alpha=k),
    addcmul=lambda x, y, z: torch.addcmul(x, y, z),
    var=lambda x, dim, keep: x.var(dim, keepdim=keep),
    std=lambda x, dim: x.std(dim, correction=0),
)
define(
    SATURATING,
    **unary("sin cos acos tanh erf sigmoid gelu silu elu softplus mish hardswish hardsigmoid"),
    **along("softmax log_softmax logsumexp logcumsumexp"),
    **binary("logaddexp"),
    layer_norm=lambda x, width: functional.layer_norm(x, (width,)),
    rms_norm=lambda x, width: functional.rms_norm(x, (width,), eps=1e-5),
    group_norm=lambda x: functional.group_norm(x, 1),
    normalize=lambda x, dim: functional.normalize(x, dim=dim),
    attention=lambda x, keep: functional.scaled_dot_product_attention(x, x, x, is_causal=keep),
)
define(
    SUMMED,
    **reducing("sum mean prod nansum"),
    **along("cumsum cumprod"),
    **binary("matmul"),
    sum_all=lambda x: x.sum(),
    norm=lambda x, dim, n: torch.linalg.vector_norm(x, n, dim),
    gram=lambda x: x @ x.mT,
    einsum=lambda x, y: torch.einsum("...i,...i->...", x, y),
    project=lambda x, width, n: x @ weights(x, width, n),
    linear=lambda x, width, n: functional.linear(x, weights(x, n, width), weights(x, n)),
    conv=lambda x, height, n: functional.conv1d(x, weights(x, 2, height, n), padding=n // 2),
    batch_norm=lambda x, channels: functional.batch_norm(
        x, weights(x, channels), weights(x, channels).abs() + 1, weights(x, channels)
    ),
    avg_pool=lambda x, n, keep: functional.avg_pool1d(x, n, 1, n // 2, count_include_pad=keep),
    resize=lambda x, n: functional.interpolate(x, scale_factor=n, mode="linear"),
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
        "gt eq logical_not logical_and where masked_fill to any all zeros_like ones_like branch",
    )
]
