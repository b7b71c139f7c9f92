"""Substitutes for calls whose C++ forms fix every size that they read, which leaves no trace."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.nn import functional

from dispatch.overloads.vocabulary import aten, is_static

_OPERATORS = (aten.max_pool1d.default, aten.take_along_dim.default)


def occur_in(program: ExportedProgram) -> bool:
    """Say whether a program makes one of these calls."""
    return any(node.target in _OPERATORS for node in program.graph.nodes)


def where_sizes_vary(original: Callable[..., Any], substitute: Callable[..., Any]) -> Any:
    """torch's own form serves static sizes, and with them its checks and its empty tensors."""

    def call(*args: Any, **kwargs: Any) -> Any:
        varies = bool(args) and not is_static(*args[0].shape)
        return (substitute if varies else original)(*args, **kwargs)

    return call


def _max_pool(input: Tensor, *args: Any, return_indices: bool = False, **kwargs: Any) -> Any:
    results = functional.max_pool1d_with_indices(input, *args, **kwargs)
    return results if return_indices else results[0]


def _take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    if dim is None:
        return input.reshape(-1)[indices.reshape(-1)]
    # All other axes are broadcast.
    others = torch.broadcast_shapes(
        *([*item.shape[:dim], 1, *item.shape[dim:][1:]] for item in (input, indices))
    )
    shape = [*others[:dim], -1, *others[dim:][1:]]
    places = indices % torch.sym_max(input.shape[dim], 1)
    return input.expand(shape).gather(dim, places.expand(shape))


SUBSTITUTES = {
    functional.max_pool1d: where_sizes_vary(functional.max_pool1d, _max_pool),
    torch.max_pool1d: where_sizes_vary(torch.max_pool1d, _max_pool),
    torch.take_along_dim: where_sizes_vary(torch.take_along_dim, _take_along_dim),
    Tensor.take_along_dim: where_sizes_vary(Tensor.take_along_dim, _take_along_dim),
}
