"""`grid_sample` of volumes, and in half floats.

Eager computes pixel positions and cubic weights in the half float itself, which moves them by much
of a pixel. So the steps here are in float32, each rounded where eager rounds it.
"""

from collections.abc import Callable
from typing import Any

import torch
from onnxscript.function_libs.torch_lib.ops import core

from dispatch import dtypes
from dispatch.matching.overload import Decomposition
from dispatch.overloads.registering import register
from dispatch.overloads.types import Float, FloatTensor
from dispatch.overloads.vocabulary import Tensor, Value

_LINEAR, _NEAREST, _CUBIC = range(3)
_ZEROS, _BORDER, _REFLECTION = range(3)
# The parameter of Keys's cubic kernel.
_SHARPNESS = -0.75

Rounding = Callable[[Tensor], Tensor]


@register("aten::grid_sampler_3d")
def grid_sampler_3d(
    input: Float, grid: Float, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> Value:
    """torchlib's function serves volumes too, but is not registered for them."""
    return core.aten_grid_sampler(input, grid, interpolation_mode, padding_mode, align_corners)


class _Axes:
    """The spatial axes of an image or volume, in the grid's order. Eager has a kernel for each."""

    def __init__(self, input: Tensor, padding_mode: int, align_corners: bool) -> None:
        self.dtype, self.is_image = input.dtype, input.ndim == 4
        self.padding_mode, self.align_corners = padding_mode, align_corners
        sizes = [input.new_full((), size, dtype=torch.float32) for size in input.shape[:1:-1]]
        self.sizes = torch.stack(sizes)
        self.span = self.rounded(self.sizes - 1 if align_corners else self.sizes)

    def rounded(self, value: Tensor) -> Tensor:
        return value.to(self.dtype).float()

    def positions(self, grid: Tensor) -> Tensor:
        places = self.rounded(self.rounded(grid.float() + 1) * (self.span / 2))
        return places if self.align_corners else self.rounded(places - 0.5)

    def padded(self, places: Tensor) -> Tensor:
        """Bring positions inside, as the padding mode says."""
        if self.padding_mode == _ZEROS:
            return places
        if self.padding_mode == _REFLECTION:
            low = 0 if self.align_corners else -0.5
            places = self.rounded(self._reflected(self.rounded(places - low).abs()) + low)
        return places.clamp_min(0).minimum(self.rounded(self.sizes - 1))

    def _reflected(self, distances: Tensor) -> Tensor:
        rounded, span = self.rounded, self.span.clamp_min(1)
        if self.is_image:
            turns = rounded(distances / (2 * span)).floor()
            rest = rounded(distances - rounded(turns * (2 * span)))
            return rest.minimum(rounded(2 * span - rest))
        rest, flips = distances.fmod(span), rounded(distances / span).floor()
        return torch.where(flips.fmod(2) == 0, rest, rounded(span - rest))

    def sample(self, input: Tensor, places: Tensor, mode: int) -> Tensor:
        return torch.grid_sampler(input, (places * 2 + 1) / self.sizes - 1, mode, _ZEROS, False)


@register(
    ["aten::grid_sampler", "aten::grid_sampler_2d", "aten::grid_sampler_3d"], dtypes=dtypes.HALVES
)
@Decomposition
def sample_halves(
    input: FloatTensor,
    grid: FloatTensor,
    interpolation_mode: int,
    padding_mode: int,
    align_corners: bool,
) -> Tensor:
    """GridSample finds its positions in full precision, and so reads other pixels than eager."""
    axes = _Axes(input, padding_mode, align_corners)
    places = axes.positions(grid)
    if interpolation_mode == _CUBIC:
        return _cubic(axes, input.float(), places).to(input.dtype)
    places = axes.padded(places)
    # Many positions lie halfway between two pixels, and float32 must not move them.
    places = places.round() if interpolation_mode == _NEAREST else places
    return axes.sample(input.float(), places, interpolation_mode).to(input.dtype)


def _cubic(axes: _Axes, image: Tensor, places: Tensor) -> Tensor:
    """Weigh the 4 by 4 pixels around each position, first along the rows."""
    rounded, corner = axes.rounded, places.floor()
    taps = [axes.padded(rounded(corner + step)).trunc() for step in (-1, 0, 1, 2)]
    weights = _cubic_weights(rounded(places - corner)[:, None], rounded)

    def weighed(values: list[Tensor], axis: int) -> Tensor:
        total, *terms = (rounded(x * w[..., axis]) for x, w in zip(values, weights, strict=True))
        for term in terms:
            total = rounded(total + term)
        return total

    def pixel(column: Tensor, row: Tensor) -> Tensor:
        return axes.sample(image, torch.cat([column[..., :1], row[..., 1:]], -1), _NEAREST)

    return weighed([weighed([pixel(column, row) for column in taps], 0) for row in taps], 1)


def _cubic_weights(fraction: Tensor, rounded: Rounding) -> list[Tensor]:
    """Evaluate the kernel by Horner's rule, at the distance of each of the four pixels."""

    def horner(distance: Tensor, first: float, *coefficients: float) -> Tensor:
        total: Any = first
        for coefficient in coefficients:
            total = rounded(total * distance)
            total = rounded(total + coefficient) if coefficient else total
        return total  # type: ignore[no-any-return]

    near = _SHARPNESS + 2, -(_SHARPNESS + 3), 0, 1
    far = _SHARPNESS, -5 * _SHARPNESS, 8 * _SHARPNESS, -4 * _SHARPNESS
    return [
        horner(rounded(fraction + 1), *far),
        horner(fraction, *near),
        horner(rounded(1 - fraction), *near),
        horner(rounded(2 - fraction), *far),
    ]
