"""Rounds a matrix to a few bits, with a scale for each block of a row."""

from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from dispatch.targets.narrow_kernels import Quantised

# With 4 bits, the level that a block's largest element gets. Beyond 8 it is clipped, which can be
# worth the finer steps for the others.
_REACHES = (7.0, 7.5, 8.0, 8.5, 9.0)
# Rows and columns are taken so many at a time, to stay within the processor's cache.
_ELEMENTS_AT_ONCE, _COLUMNS_AT_ONCE = 2**17, 64
_LEAST_DAMPING = 0.05


def quantise(
    matrix: NDArray[Any], bits: int, block_size: int, highest: int, inputs: Tensor | None = None
) -> Quantised:
    """Return the levels and scales of a finite matrix.

    Args:
        highest: The highest level. With 4 bits the lowest is one further from zero.
        inputs: Rows that the layer multiplies the matrix by. With them, 4-bit levels are chosen
            to keep those products, rather than each weight, close to the original.
    """
    blocks = torch.tensor(matrix).contiguous().view(len(matrix), -1, block_size)
    if bits == 8:
        scales = _storable(blocks.abs().amax(2) / highest)
        levels = _nearest(blocks, scales.float()[..., None], -highest, highest)
        return Quantised(levels.to(torch.int8).numpy(), scales.numpy(), bits)
    moments = None if inputs is None else _second_moments(inputs)
    importance = torch.ones(1) if moments is None else moments.diagonal().view(-1, block_size)
    parts = blocks.split(max(1, _ELEMENTS_AT_ONCE // matrix.shape[1]))
    scales = _storable(torch.cat([_best_scales(part, importance, highest) for part in parts]))
    if moments is None:
        levels = _nearest(blocks, scales.float()[..., None], -highest - 1, highest)
    else:
        levels = _compensated(blocks, scales.float(), moments, highest)
    return Quantised(levels.to(torch.int8).contiguous().numpy(), scales.numpy(), bits)


def balance(matrix: NDArray[Any], inputs: Tensor | None) -> NDArray[Any]:
    """Return a factor for each column of a matrix, by which its input is to be divided.

    One scale for a whole row is set by its largest element. So a column with outliers, among its
    weights or among its inputs, shares them out between both, as in SmoothQuant (Xiao and others,
    2023). Only inputs above the average count, so that a few rows are enough to go by.
    """
    weights, sizes = torch.tensor(matrix).abs().amax(0), torch.ones(1)
    if inputs is not None:
        sizes = inputs.square().mean(0).sqrt()
    sizes, weights = ((item / item.mean()).nan_to_num(1.0, 1.0) for item in (sizes, weights))
    return (sizes.clamp(min=1) / weights.clamp(min=0.25)).sqrt().numpy()


def _nearest(values: Tensor, scales: Tensor, lowest: int, highest: int) -> Tensor:
    # A block of zeros has the scale 0.
    return (values / scales).nan_to_num_(0.0).round_().clamp_(lowest, highest)


def _storable(scales: Tensor) -> Tensor:
    """Halve the room that the scales of blocks take, unless float16 cannot hold them."""
    half = scales.half()
    is_close = ((half - scales).abs() <= scales.abs().amax(1, keepdim=True) * 2**-9).all()
    return half if scales.shape[1] > 1 and is_close else scales


def _best_scales(blocks: Tensor, importance: Tensor, highest: int) -> Tensor:
    """A scale's sign gives the largest element the side that has one level more."""
    low, high = blocks.amin(2, keepdim=True), blocks.amax(2, keepdim=True)
    extreme = torch.where(high > -low, high, low)
    scales = torch.stack([-extreme / reach for reach in _REACHES])
    errors = _nearest(blocks, scales, -highest - 1, highest).mul_(scales).sub_(blocks)
    best = errors.square_().mul_(importance).sum(3, keepdim=True).min(0, keepdim=True).indices
    return scales.gather(0, best)[0, ..., 0]


def _second_moments(inputs: Tensor) -> Tensor | None:
    """The fewer rows there are for each column, the less their correlations are trusted."""
    rows, width = inputs.shape
    moments = inputs.T @ inputs
    typical = moments.diagonal().median().clamp(min=moments.diagonal().mean() / 100)
    if not (moments.isfinite().all() and typical > 0):
        return None
    moments /= typical
    moments.diagonal().mul_(1 + _LEAST_DAMPING).add_(_LEAST_DAMPING + width / rows / 2)
    return moments


def _compensated(blocks: Tensor, scales: Tensor, moments: Tensor, highest: int) -> Tensor:
    """Round one column at a time, and let the later columns make up for its error.

    This is GPTQ (Frantar and others, 2022), with the columns of the largest inputs first.
    """
    order = moments.diagonal().argsort(descending=True, stable=True)
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(moments[order][:, order].double()))
    spread = torch.linalg.cholesky(inverse, upper=True).float()
    spread = spread / spread.diagonal()[:, None]
    columns, steps = blocks.flatten(1).T[order].contiguous(), scales.T.contiguous()
    levels, places = torch.empty_like(columns), order.tolist()
    for start in range(0, len(columns), _COLUMNS_AT_ONCE):
        end = min(start + _COLUMNS_AT_ONCE, len(columns))
        # Each column that is done is overwritten with its error.
        for number in range(start, end):
            column, step = columns[number], steps[places[number] // blocks.shape[2]]
            column.addmv_(columns[start:number].T, spread[start:number, number], alpha=-1)
            levels[places[number]] = level = _nearest(column, step, -highest - 1, highest)
            column.addcmul_(level, step, value=-1)
        columns[end:].addmm_(spread[start:end, end:].T, columns[start:end], alpha=-1)
    return levels.T.reshape(blocks.shape)
