"""Substitutes for torch functions that read a tensor's values in C++, or have no fake kernel.

torch.export cannot capture them. Checks that would only raise are left out: a model cannot raise.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.fx import Node

from dispatch._torch.internals import depends_on_data
from dispatch.matching.arguments import example_of
from dispatch.overloads import alignments, histograms
from dispatch.overloads.vocabulary import aten, in_the_example, is_static


def _equal(input: Tensor, other: Tensor) -> Any:
    return input.shape == other.shape and (input == other).all().item()


def _allclose(input: Tensor, other: Tensor, *args: Any, **kwargs: Any) -> Any:
    return torch.isclose(input, other, *args, **kwargs).all().item()


def _cov(
    input: Tensor,
    *,
    correction: int = 1,
    fweights: Tensor | None = None,
    aweights: Tensor | None = None,
) -> Tensor:
    rows = input if input.ndim == 2 else input.reshape(1, -1)
    weights = rows.new_ones(rows.shape[1], dtype=torch.int64) if fweights is None else fweights
    if aweights is not None:
        weights = weights * aweights
    total = weights.sum()
    centred = rows - (rows * weights).sum(1, keepdim=True) / total
    lost = correction if aweights is None else correction * (weights * aweights).sum() / total
    matrix = centred @ (centred * weights).mT.conj() / (total - lost).clamp_min(0)
    return _squeezing(torch.squeeze)(matrix)


def _corrcoef(input: Tensor) -> Tensor:
    matrix = _cov(input)
    if not matrix.ndim:
        return matrix / matrix
    deviations = matrix.diagonal().sqrt()
    return (matrix / deviations[:, None] / deviations).clamp(-1, 1)


def _combinations(input: Tensor, r: int = 2, with_replacement: bool = False) -> Tensor:
    if not r:
        return input.new_empty(0)
    index = torch.arange(input.shape[0], device=input.device)
    ascends = index[:, None] <= index if with_replacement else index[:, None] < index
    is_chosen = torch.ones_like(index, dtype=torch.bool)
    for _ in range(r - 1):
        is_chosen = is_chosen[..., None] & ascends
    if is_static(input.shape[0]):
        count = math.comb(max(input.shape[0] + (r - 1) * with_replacement, 0), r)
        return input[is_chosen.nonzero_static(size=count)]
    return input[is_chosen.nonzero()]


def _gaussian_nll_loss(
    input: Tensor,
    target: Tensor,
    var: Tensor | float,
    full: bool = False,
    eps: float = 1e-6,
    reduction: str = "mean",
) -> Tensor:
    if not isinstance(var, Tensor):
        var = torch.full_like(input, var)
    var = (var if var.ndim == input.ndim else var.unsqueeze(-1)).clamp_min(eps)
    losses: Tensor = (var.log() + (input - target) ** 2 / var) / 2
    if full:
        losses = losses + math.log(2 * math.pi) / 2
    if reduction == "none":
        return losses
    return losses.sum() if reduction == "sum" else losses.mean()


def _ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Any,
    target_lengths: Any,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    frames, counts = (
        torch.as_tensor(item).long().reshape(-1) for item in (input_lengths, target_lengths)
    )
    if targets.ndim == 1:
        # The batch's labels follow one another.
        places = (counts.cumsum(0) - counts)[:, None] + torch.arange(targets.shape[0])
        targets = targets[places.clamp_max(targets.shape[0] - 1)]
    batched = log_probs if log_probs.ndim == 3 else log_probs.unsqueeze(1)
    losses: Tensor = alignments.ctc_losses(batched, targets.long(), frames, counts, blank)
    if zero_infinity:
        losses = losses.masked_fill(losses == math.inf, 0)
    if reduction == "none":
        return losses.reshape(log_probs.shape[1:-1])
    return losses.sum() if reduction == "sum" else (losses / counts.clamp_min(1)).mean()


def _histogram(
    input: Tensor, bins: Any = 100, *, range: Any = None, weight: Any = None, density: bool = False
) -> Any:
    options = {"weight": weight, "density": density}
    if isinstance(bins, Tensor):
        return torch.return_types.histogram(
            histograms.histogram_between_edges(input, bins, **options)
        )
    return torch.return_types.histogram(histograms.histogram(input, bins, range=range, **options))


def _histogramdd(
    input: Tensor, bins: Any, range: Any = None, weight: Any = None, density: bool = False
) -> Any:
    edges = list(bins) if isinstance(bins, Sequence) else [bins] * input.shape[-1]
    if not isinstance(edges[0], Tensor):
        edges = histograms.edges_of_grid(input, edges, range=range)
    counts = histograms.histogram_between_planes(input, edges, weight=weight, density=density)
    return torch.return_types.histogramdd((counts, tuple(edge.clone() for edge in edges)))


def _squeezing(squeeze: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """torch's fake kernel keeps every dynamic axis, even where the example loses it."""

    def substitute(input: Tensor, *dims: Any, **kwargs: Any) -> Tensor:
        named = dims or tuple(kwargs.values()) or range(input.ndim)
        listed = named[0] if named and isinstance(named[0], Sequence) else named
        sizes: list[Any] = list(input.shape)
        chosen = {dim % input.ndim for dim in listed if input.ndim}
        lost = {dim for dim in chosen if in_the_example(sizes[dim]) == 1}
        # Comparing a dynamic size records the answer as a condition of the program.
        dynamic = [sizes[dim] for dim in lost if not is_static(sizes[dim])]
        if dynamic and all(size == 1 for size in dynamic):
            kept = [dim for dim in range(input.ndim) if dim not in lost]
            result = input.reshape([sizes[dim] for dim in kept])
            # This drops nothing, and shows that the other chosen axes are taken not to be 1.
            return result.squeeze([place for place, dim in enumerate(kept) if dim in chosen])
        return squeeze(input, *dims, **kwargs)

    return substitute


def _unique_consecutive(input: Tensor, *args: Any, dim: int | None = None, **kwargs: Any) -> Any:
    """torch's fake kernel has the wrong shape for a dimension that is counted from the end."""
    if dim is not None and input.ndim:
        kwargs["dim"] = dim % input.ndim
    return torch.unique_consecutive(input, *args, **kwargs)


def _multilabel_margin_loss(input: Tensor, target: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """torch's fake kernel gives the loss of a single row an axis."""
    if input.ndim > 1:
        return torch.nn.functional.multilabel_margin_loss(input, target, *args, **kwargs)
    rows = input.reshape(1, -1), target.reshape(1, -1)
    return torch.nn.functional.multilabel_margin_loss(*rows, *args, **kwargs).reshape(())


def _diff(input: Tensor, n: int = 1, dim: int = -1, prepend: Any = None, append: Any = None) -> Any:
    """torch asks, again and again, about a length that only the data gives."""
    parts = [item for item in (prepend, input, append) if item is not None]
    if n < 1 or not any(item.ndim and depends_on_data(item.shape[dim]) for item in parts):
        return torch.diff(input, n, dim, prepend, append)
    x = torch.cat(parts, dim)
    for _ in range(n):
        places = torch.arange(torch.sym_max(x.shape[dim] - 1, 0), device=x.device)
        later, earlier = x.index_select(dim, places + 1), x.index_select(dim, places)
        x = later ^ earlier if x.dtype is torch.bool else later - earlier
    return x


def _narrow(input: Tensor, dim: int, start: Any, length: Any) -> Tensor:
    if not isinstance(start, Tensor):
        return input.narrow(dim, start, length)
    first = torch.where(start < 0, start + input.shape[dim], start)
    return input.index_select(dim, first + torch.arange(length, device=input.device))


def _tensor_split(input: Tensor, *args: Any, **kwargs: Any) -> Any:
    indices = args[0] if args else kwargs.get("sections")
    dim = args[1] if len(args) > 1 else kwargs.get("dim", 0)
    size = input.shape[dim]
    if type(indices) is int and indices > 0 and not is_static(size):
        # torch asks which pieces get the remainder, which would hold the model to one answer.
        least, spare = size // indices, size % indices
        ends = [piece * least + torch.sym_min(piece, spare) for piece in range(indices + 1)]
        return tuple(
            input.index_select(dim, torch.arange(start, end, device=input.device))
            for start, end in itertools.pairwise(ends)
        )
    if not isinstance(indices, Tensor) or not indices.ndim:
        return input.tensor_split(*args, **kwargs)
    bounds = [0, *torch.where(indices < 0, indices + size, indices), size]
    places = torch.arange(size, device=input.device)
    return tuple(
        input.index_select(dim, places[(places >= start) & (places < end)])
        for start, end in itertools.pairwise(bounds)
    )


def _unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    """torch's fake kernel leaves each piece with the axis, if that is dynamic."""
    return tuple(input.select(dim, index) for index in range(input.shape[dim]))


def _has_wrong_shape(node: Node) -> bool:
    packet = getattr(node.target, "overloadpacket", None)
    if packet is aten.unique_consecutive:
        dim: Any = node.args[3] if len(node.args) > 3 else node.kwargs.get("dim")
        return dim is not None and bool(dim < 0)
    if packet is aten.multilabel_margin_loss:
        scores: Any = node.args[0]
        return bool(example_of(scores).ndim < 2 and example_of(node).ndim)
    if packet in (aten.unbind, aten.unbind_copy):
        whole: Any = node.args[0]
        return any(piece.ndim == example_of(whole).ndim for piece in example_of(node))
    if node.target is aten.tensor_split.sections:
        arguments: Any = (*node.args, 0)
        return not is_static(example_of(arguments[0]).shape[arguments[2]])
    return packet in (aten.squeeze, aten.squeeze_copy) and any(
        not is_static(size) and in_the_example(size) == 1 for size in node.meta["val"].shape
    )


def has_wrong_shapes(program: ExportedProgram) -> bool:
    """Say whether a capture succeeded with a shape that only a substitute gets right."""
    return any(map(_has_wrong_shape, program.graph.nodes))


def _linear_cross_entropy(input: Tensor, *args: Any, options: Any = None, **kwargs: Any) -> Any:
    """The size of a chunk must be a Python int. Chunks only save memory, so they can be dropped."""
    options = None if isinstance(input.shape[0], torch.SymInt) else options
    return torch.nn.functional.linear_cross_entropy(input, *args, options=options, **kwargs)


_SQUEEZES = (
    *(torch.squeeze, torch.squeeze_copy, Tensor.squeeze),
    *(aten.squeeze, aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims),
)
_FUNCTIONS_AND_METHODS: dict[str, Callable[..., Any]] = {
    "equal": _equal,
    "allclose": _allclose,
    "cov": _cov,
    "corrcoef": _corrcoef,
    "diff": _diff,
    "histogram": _histogram,
    "narrow": _narrow,
    "tensor_split": _tensor_split,
    "unique_consecutive": _unique_consecutive,
}
SUBSTITUTES: dict[Any, Callable[..., Any]] = {
    **dict.fromkeys([torch.unbind, torch.unbind_copy, Tensor.unbind, aten.unbind.int], _unbind),
    torch.combinations: _combinations,
    torch.nn.functional.ctc_loss: _ctc_loss,
    torch.nn.functional.multilabel_margin_loss: _multilabel_margin_loss,
    torch.histogramdd: _histogramdd,
    aten.histogram.bin_ct: _histogram,
    aten.histogram.bins_tensor: _histogram,
    aten._histogramdd_bin_edges.default: partial(histograms.edges_of_grid, range=None),
    aten._histogramdd_from_bin_cts.default: partial(
        histograms.histogram_on_grid, range=None, weight=None, density=False
    ),
    aten._histogramdd_from_bin_tensors.default: partial(
        histograms.histogram_between_planes, weight=None, density=False
    ),
    torch.nn.functional.gaussian_nll_loss: _gaussian_nll_loss,
    **{item: _squeezing(item) for item in _SQUEEZES},
    **{
        getattr(owner, name): substitute
        for owner in (torch, Tensor)
        for name, substitute in _FUNCTIONS_AND_METHODS.items()
    },
}
if hasattr(torch.nn.functional, "linear_cross_entropy"):  # Older releases of torch lack it.
    SUBSTITUTES[torch.nn.functional.linear_cross_entropy] = _linear_cross_entropy
