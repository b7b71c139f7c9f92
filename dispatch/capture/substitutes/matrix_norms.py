"""Substitutes for the matrix norms, whose C++ forms fix every size that they read."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, linalg
from torch.export import ExportedProgram

from dispatch.capture.substitutes.size_readers import where_sizes_vary


def occur_in(program: ExportedProgram) -> bool:
    """Say whether a program takes a matrix norm. A size that one has fixed leaves no trace."""
    return any(map(_is_matrix_norm, program.graph.nodes))


def _is_matrix_norm(node: Any) -> bool:
    if node.target is torch.ops.aten.linalg_norm.default:
        operand = node.args[0]
        order, dim = (*node.args[1:], None, None)[:2]
        return order is not None and (len(dim) if dim else operand.meta["val"].ndim) == 2
    return str(node.target).startswith(("aten.linalg_matrix_norm.default", "aten.linalg_cond."))


def _matrix_norm(
    input: Tensor,
    ord: Any = "fro",
    dim: Sequence[int] = (-2, -1),
    keepdim: bool = False,
    **more: Any,
) -> Tensor:
    if ord not in (1, -1, 2, -2, torch.inf, -torch.inf) or more.get("out") is not None:
        return linalg.matrix_norm(input, ord, dim, keepdim, **more)  # type: ignore[no-any-return]
    matrices = input.to(more.get("dtype") or input.dtype).movedim(tuple(dim), (-2, -1))
    if abs(ord) == 2:
        candidates = linalg.svdvals(matrices)
    else:
        candidates = matrices.abs().sum(-2 if abs(ord) == 1 else -1)
    if ord > 0:
        # The norm of an empty matrix is 0, which no other candidate is below.
        candidates = torch.nn.functional.pad(candidates, (0, 1))
    result: Tensor = candidates.amax(-1) if ord > 0 else candidates.amin(-1)
    for axis in sorted(axis % input.ndim for axis in dim) if keepdim else ():
        result = result.unsqueeze(axis)
    return result


def _norm(
    input: Tensor, ord: Any = None, dim: Any = None, keepdim: bool = False, **more: Any
) -> Any:
    axes = tuple(range(input.ndim)) if dim is None else dim
    if ord is not None and isinstance(axes, Sequence) and len(axes) == 2:
        return _matrix_norm(input, ord, axes, keepdim, **more)
    return linalg.norm(input, ord, dim, keepdim, **more)


def _condition_number(input: Tensor, p: Any = None, **more: Any) -> Any:
    if p in (None, 2, -2) or more.get("out") is not None:
        return linalg.cond(input, p, **more)
    inverse, info = linalg.inv_ex(input)
    product = _matrix_norm(input, p) * _matrix_norm(inverse, p)
    return torch.where((info > 0) | product.isnan(), torch.inf, product)


SUBSTITUTES = {
    linalg.matrix_norm: where_sizes_vary(linalg.matrix_norm, _matrix_norm),
    linalg.norm: where_sizes_vary(linalg.norm, _norm),
    linalg.cond: where_sizes_vary(linalg.cond, _condition_number),
}
