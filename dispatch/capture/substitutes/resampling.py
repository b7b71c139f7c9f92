"""Substitutes for resampling and signal functions whose own forms fix the sizes that they read."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from dispatch.overloads.vocabulary import is_static

_CUBIC, _SMALL_IMAGE = -0.75, 128
_IDLE_OPTIONS = {"stride", "dilation", "count_include_pad"}
_LINEAR = ("linear", "bilinear", "trilinear")


def _interpolate(
    input: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Any:
    """The operators take a scale only as a constant."""

    def original(size: Any, scale: Any, recompute: bool | None) -> Any:
        return functional.interpolate(input, size, scale, mode, align_corners, recompute, antialias)

    is_listed = isinstance(scale_factor, list | tuple)
    scales = [*scale_factor] if is_listed else [scale_factor] * (input.ndim - 2)
    scales = [scale.item() if torch.is_tensor(scale) else scale for scale in scales]
    if size is not None or not any(isinstance(s, torch.SymInt | torch.SymFloat) for s in scales):
        return original(size, scale_factor, recompute_scale_factor)
    scales = [*map(torch.sym_float, scales)]
    sizes = [math.floor(n * scale) for n, scale in zip(input.shape[2:], scales, strict=True)]
    if align_corners or recompute_scale_factor or mode == "area":
        return original(sizes, None, None)
    if antialias or not input.is_floating_point():
        return original(None, scale_factor, None)
    result = input.to(torch.promote_types(input.dtype, torch.float32))
    for axis in reversed(range(2, input.ndim)):
        result = _resampled(result, axis, sizes, scales[axis - 2], mode)
    return result.to(input.dtype)


def _resampled(x: Tensor, axis: int, sizes: list[Any], scale: Any, mode: str) -> Tensor:
    size = sizes[axis - 2]
    count = torch.scalar_tensor(size, dtype=torch.int64)
    length, places = x.shape[axis], torch.arange(size, dtype=x.dtype)
    step = torch.scalar_tensor(scale, dtype=torch.float64).reciprocal().to(x.dtype)

    def taken(positions: Tensor) -> Tensor:
        return x.index_select(axis, positions.long().clamp(0, length - 1))

    if mode == "nearest" and len(sizes) == 2:
        # Eager's kernel for small images ignores the scale of an axis that is kept or doubled.
        is_small = count + sizes[3 - axis] <= _SMALL_IMAGE
        step = torch.where(is_small & (count == length), 1, step)
        step = torch.where(is_small & (count == 2 * length), 0.5, step)
    if mode.startswith("nearest"):
        return taken((places + 0.5 * (mode != "nearest")) * step)
    positions = (places + 0.5) * step - 0.5
    if mode in _LINEAR:
        # Eager copies an axis whose size stays the same.
        positions = torch.where(count == length, places, positions.clamp(min=0))
    first = positions.floor()
    part = (positions - first).reshape(-1, *[1] * (x.ndim - axis - 1))
    if mode in _LINEAR:
        return taken(first) * (1 - part) + taken(first + 1) * part
    near = [((_CUBIC + 2) * d - (_CUBIC + 3)) * d * d + 1 for d in (part, 1 - part)]
    far = [(((d - 5) * d + 8) * d - 4) * _CUBIC for d in (part + 1, 2 - part)]
    terms = [taken(first + i) * weight for i, weight in enumerate([far[0], *near, far[1]], -1)]
    return sum(terms[1:], terms[0])


def _affine_grid(theta: Tensor, size: Any, align_corners: bool | None = None) -> Tensor:
    if is_static(*size):
        return functional.affine_grid(theta, size, align_corners)
    lines = []
    for length in size[2:]:
        span = torch.scalar_tensor(length - bool(align_corners), dtype=theta.dtype).clamp(min=1)
        lines.append((2 * torch.arange(length, dtype=theta.dtype) - (length - 1)) / span)
    coordinates = [*reversed(torch.meshgrid(lines, indexing="ij"))]
    points = torch.stack([*coordinates, torch.ones_like(coordinates[0])], -1)
    moved = points.reshape(-1, len(lines) + 1) @ theta.mT
    return moved.reshape(size[0], *size[2:], len(lines))


def _istft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: Any = None,
    return_complex: bool = False,
) -> Tensor:
    if return_complex or is_static(*input.shape, length or 0):
        options = center, normalized, onesided, length, return_complex
        return torch.istft(input, n_fft, hop_length, win_length, window, *options)
    hop, width = hop_length or n_fft // 4, win_length or n_fft
    spectra = input.mT if input.ndim == 3 else input.mT.unsqueeze(0)
    norm = "ortho" if normalized else "backward"
    frames = torch.fft.irfft(spectra[..., : n_fft // 2 + 1], n_fft, norm=norm)
    left = (n_fft - width) // 2
    window = frames.new_ones(width) if window is None else window
    window = functional.pad(window, (left, n_fft - width - left))
    signal = _overlapped(frames * window, hop)
    envelope = _overlapped(window.square().expand(1, frames.shape[1], n_fft), hop)
    start, total = n_fft // 2 * center, n_fft + hop * (frames.shape[1] - 1)
    places = torch.arange(total - 2 * start if length is None else length) + start
    inside = places.clamp(max=total - 1)
    ratio = signal.index_select(1, inside) / envelope.index_select(1, inside)
    result = torch.where(places < total, ratio, 0)
    return result if input.ndim == 3 else result[0]


def _overlapped(frames: Tensor, hop: int) -> Tensor:
    """Add up frames that start `hop` apart, by cutting each into pieces of that length."""
    count = -(-frames.shape[2] // hop)
    pieces = functional.pad(frames, (0, count * hop - frames.shape[2])).unflatten(2, (count, hop))
    shifted = [functional.pad(pieces[:, :, i], (0, 0, i, count - 1 - i)) for i in range(count)]
    return sum(shifted[1:], shifted[0]).flatten(1)


def _linspace(start: Any, end: Any, steps: Any, *, dtype: Any = None, **options: Any) -> Any:
    numbers = [item for item in (start, end, steps) if not torch.is_tensor(item)]
    if not any(isinstance(item, torch.SymInt | torch.SymFloat) for item in numbers):
        return torch.linspace(start, end, steps, dtype=dtype, **options)
    first, last, gaps = (
        item.double() if torch.is_tensor(item) else torch.scalar_tensor(item, dtype=torch.float64)
        for item in (start, end, steps - 1)
    )
    values = first + torch.arange(steps, dtype=torch.float64) * (last - first) / gaps.clamp(min=1)
    return values.to(dtype=dtype or torch.get_default_dtype(), device=options.get("device"))


def _pooling(pool: Any, rank: int, reduce: Any) -> Any:
    """A window is often the whole image. The operators take its size only as a constant."""

    def substitute(input: Tensor, kernel_size: Any, *args: Any, **kwargs: Any) -> Any:
        def listed(value: Any) -> list[Any]:
            return [*value] if isinstance(value, list | tuple) else [value] * rank

        kernel, stride = listed(kernel_size), args[0] if args else kwargs.get("stride")
        others = [*args[1:2], *args[3:], *(kwargs[key] for key in kwargs.keys() - _IDLE_OPTIONS)]
        is_plain = not any(any(listed(item)) for item in others) and args[2:3] in [(), (False,)]
        if is_static(*kernel) or not is_plain or kwargs.get("dilation", 1) != 1:
            return pool(input, kernel_size, *args, **kwargs)
        pairs = zip(kernel, listed(stride or kernel), input.shape[-rank:], strict=True)
        for axis, (window, step, size) in enumerate(pairs, input.ndim - rank):
            starts = torch.arange((size - window) // step + 1) * step
            places = (starts[:, None] + torch.arange(window)).flatten()
            windows = input.index_select(axis, places).unflatten(axis, (starts.shape[0], window))
            input = reduce(windows, axis + 1)
        return input

    return substitute


SUBSTITUTES: dict[Any, Any] = {
    functional.interpolate: _interpolate,
    functional.affine_grid: _affine_grid,
    torch.linspace: _linspace,
    **{
        (pool := getattr(functional, f"{kind}_pool{rank}d")): _pooling(pool, rank, reduce)
        for kind, reduce, ranks in [("avg", torch.mean, (1, 2, 3)), ("max", torch.amax, (2, 3))]
        for rank in ranks
    },
    torch.istft: _istft,
    Tensor.istft: _istft,
}
